from types import SimpleNamespace

import numpy as np
from odc.geo.roi import roi_shape

from fieldlink.cube.core.tiling import get_full_window, plan_blocks
from fieldlink.pipeline.execution import worker_checks


def test_block_size_decreases_with_memory_per_thread(monkeypatch):
    worker = SimpleNamespace(memory_manager=SimpleNamespace(), state=SimpleNamespace())
    monkeypatch.setattr(worker_checks, "get_worker", lambda: worker)
    pixel_counts = []
    for memory_limit, thread_count in ((None, 1), (8e9, 1), (2e9, 4), (1e9, 4)):
        worker.memory_manager.memory_limit = memory_limit and int(memory_limit)
        worker.state.nthreads = thread_count
        max_block_bytes = worker_checks.get_max_block_bytes()
        blocks = plan_blocks(get_full_window((4000, 4000)), (256, 256), 1460, max_block_bytes)
        pixel_counts.append(np.prod(roi_shape(blocks[0])))
    assert pixel_counts[0] == pixel_counts[1] > pixel_counts[2] > pixel_counts[3]

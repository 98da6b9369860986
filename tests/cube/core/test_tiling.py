import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from odc.geo.roi import roi_shape

from fieldlink.cube.core.tiling import MAX_BLOCK_BYTES, plan_blocks, plan_label_tiles

SENTINEL_SHAPE = 10_980, 10_980


@given(st.integers(1, 1500), st.integers(1, 1500), st.booleans(), st.integers(1, 400))
def test_blocks_cover_each_pixel_once_within_max_bytes(height, width, is_striped, date_count):
    chunk_shape, bytes_per_pixel = (1, width) if is_striped else (256, 256), 20 * date_count
    coverage = np.zeros((height, width), np.uint8)
    for tile in plan_label_tiles((height, width), chunk_shape):
        assert tile[0].start % 256 == tile[1].start % 256 == 0
        for block in plan_blocks(tile, chunk_shape, bytes_per_pixel, MAX_BLOCK_BYTES):
            coverage[block] += 1
            assert np.prod(roi_shape(block)) * bytes_per_pixel <= 5e8
    assert (coverage == 1).all()


def test_blocks_span_full_strips():
    chunk_shape = 1, 10_980
    tile = plan_label_tiles(SENTINEL_SHAPE, chunk_shape)[0]
    blocks = plan_blocks(tile, chunk_shape, 92, MAX_BLOCK_BYTES)
    assert {roi_shape(block)[1] for block in blocks} == {10_980}


@pytest.mark.parametrize("bytes_per_pixel", [92, 1460])
@pytest.mark.parametrize("side", [256, 512])
def test_blocks_are_aligned_with_chunks(side, bytes_per_pixel):
    tile = plan_label_tiles(SENTINEL_SHAPE, (side, side))[12]
    for rows, cols in plan_blocks(tile, (side, side), bytes_per_pixel, MAX_BLOCK_BYTES):
        assert rows.start % side == cols.start % side == 0

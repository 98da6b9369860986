import os
import subprocess
import sys

import numpy as np
import pytest

from fieldlink._jit import compile_kernel

SCRIPT = """
import sys
from fieldlink._jit import compile_kernel

@compile_kernel
def double(x):
    return 2 * x

print(*(double(eval(argument)) for argument in sys.argv[1:]))
"""


@pytest.fixture
def start_process(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    return lambda *arguments: subprocess.Popen(
        [sys.executable, script, *arguments], env=environment, stdout=subprocess.PIPE, text=True
    )


def test_concurrent_signatures_have_separate_cache_files_that_are_reused(start_process, tmp_path):
    processes = [start_process("21"), start_process("0.25")]
    assert [process.communicate()[0] for process in processes] == ["42\n", "0.5\n"]
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    assert start_process("0.25", "21").communicate()[0] == "0.5 42\n"
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")} == modification_times


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_cache_file_does_not_fail_the_call(start_process, tmp_path, suffix):
    start_process("1").communicate()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:40])
    assert start_process("21").communicate()[0] == "42\n"


@compile_kernel
def get_corner(values):
    return values[0, -1]


def test_each_dtype_and_layout_is_dispatched_to_its_own_specialization():
    values = np.arange(12).reshape(3, 4)
    for view in (values, values.T, values[:, ::2], values + 0.5, np.broadcast_to(values, (3, 4))):
        assert get_corner(view) == view[0, -1]

"""The undocumented numba names that the vector kernels need. Each has a test of its own."""

from typing import Any

import numba
from llvmlite import binding


def get_target_features() -> set[str]:
    """Return the CPU features that numba compiles for, such as ``avx``, and keys its cache by.

    numba documents ``NUMBA_CPU_FEATURES`` and ``NUMBA_ENABLE_AVX``, but not the attributes that
    hold their effective values, which also depend on the CPU model and on ``NUMBA_CPU_NAME``.
    """
    config: Any = numba.config
    if config.CPU_FEATURES is not None:
        return {flag[1:] for flag in config.CPU_FEATURES.split(",") if flag.startswith("+")}
    return {
        name
        for name, is_supported in binding.get_host_cpu_features().items()
        if is_supported and (config.ENABLE_AVX or not name.startswith("avx"))
    }


def get_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Return the LLVM pointer to the first item of ``array``, for use inside an intrinsic.

    The public ``array.ctypes.data`` is an integer, which hides the array from alias analysis.
    """
    return context.make_array(array_type)(context, builder, array).data

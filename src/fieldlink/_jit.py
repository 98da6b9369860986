"""Compilation and disk caching of the numba kernels."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import binding

logger = logging.getLogger("fieldlink")


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a serial function that Python calls positionally and that releases the GIL."""
    specializations: dict[object, Callable[..., Any]] = {}

    @wraps(function)
    def call_kernel(*args: Any) -> Any:
        key = tuple(map(_get_type_key, args))
        if key not in specializations:
            specializations[key] = _compile_signature(function, tuple(map(numba.typeof, args)))
        return specializations[key](*args)

    return call_kernel


def compile_subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that only kernels call. It is cached as part of each caller."""
    return numba.njit(function)


def _get_type_key(value: Any) -> object:
    """Return a key that determines `numba.typeof(value)` at a fraction of its cost."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.behaved
    return tuple(map(_get_type_key, value)) if isinstance(value, tuple) else type(value)


@cache
def _compile_signature(function: FunctionType, signature: tuple[Any, ...]) -> Callable[..., Any]:
    """Compile through numba's disk cache or, if that is unwritable or corrupt, without it."""
    try:
        return numba.njit([signature], nogil=True, cache=True)(_copy_function(function, signature))
    except Exception as error:  # an error in `function` itself is raised again below
        logger.debug("Cannot use numba's cache for %s: %r", function.__name__, error)
    return numba.njit([signature], nogil=True)(function)


def _copy_function(function: FunctionType, signature: tuple[Any, ...]) -> FunctionType:
    """Return `function` under a name that is unique to the machine code for `signature`.

    numba names cache files after the function and does not lock them, so concurrent processes
    could otherwise overwrite the code of one signature, version or processor with another's.
    """
    source_paths = Path(function.__code__.co_filename), Path(__file__).with_name("_vectors.py")
    target = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    digest = hashlib.sha256(repr((signature, target, numba.__version__)).encode())
    for path in source_paths:
        digest.update(path.read_bytes())
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
    return copy

"""The one way that functions are compiled.

Numba keys its cache by the caller's file alone, so a kernel's callees live in the same file.
Kernels check no bounds: the Python function beside each one validates what it is given, and
passes one dtype and layout so that the kernel compiles once.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# No fastmath: it would reorder or fuse float32 operations, and rounding decides IoU ties.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile on first call, run without the GIL, and cache on disk where a folder is writable."""
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        return cast(F, numba.njit(**_OPTIONS)(function))


def subkernel(function: F) -> F:
    """A function that only kernels call, and that is cached as a part of them. Hot loops go here.

    It cannot allocate or return arrays. In exchange its slices count no references, which takes an
    atomic instruction each and stalls on every store that is still on its way to memory.
    """
    return cast(F, numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))

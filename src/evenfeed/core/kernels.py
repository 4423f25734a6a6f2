"""The one way that functions are compiled.

A kernel may use subkernels, intrinsics and constants from any evenfeed module that is imported at
the top of its file. Numba renews a cached kernel only when that one file changes, so `kernel` adds
the imported modules and the compile options to the cache's key.

Kernels check no bounds: the Python function beside each one validates what it is given, and
passes one dtype and layout so that the kernel compiles once.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

as_int: Any = np.int64
"""Numba compiles a subkernel again for each constant that it is given, unless that passes here."""

# fastmath is off, because it would reorder or fuse float32 operations,
# and rounding decides which of two equal IoUs wins.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}

# Python takes about a tenth of a second for this many items, and loading Numba several times that.
_COMPILED_FROM = 20_000
_INT64_MAX = 2**63 - 1
_threshold_factor = ContextVar("threshold_factor", default=1)


def kernel(function: F, *, nogil: bool = True) -> F:
    """Compile on first call, run without the GIL, and cache on disk where a folder is writable."""
    import numba

    from evenfeed.core.kernel_cache import KernelCache, dependency_checksum

    options = _OPTIONS | {"nogil": nogil}
    key = dependency_checksum(function.__module__), options, bool(numba.config.BOUNDSCHECK)
    # Numba names the cache's files after the function, so a new key gives new files.
    function.__qualname__ += f"_{zlib.crc32(repr(key).encode()):08x}"
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError):  # No folder is writable, or the function has no source file.
        compiled._cache = KernelCache(function)
    return cast(F, compiled)


def brief_kernel(function: F) -> F:
    """A kernel that keeps the GIL, because getting it back would take longer than the work."""
    return kernel(function, nogil=False)


def subkernel(function: F, *, inline: bool = False) -> F:
    """A function that only kernels call, and that is cached as a part of them. Hot loops go here.

    It cannot allocate or return arrays. In exchange, slicing an array in it counts no references.
    Each count would take an atomic instruction, which waits for all pending stores to memory.
    """
    import numba

    options = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False, "forceinline": inline}
    return cast(F, numba.njit(**options)(function))


def inlined(function: F) -> F:
    """A subkernel that is called for each line, where passing its arrays would cost a tenth."""
    return subkernel(function, inline=True)


def kernel_when_large(
    *callees: Callable[..., Any],
    compiled_as: Mapping[Callable[..., Any], Callable[..., Any]] | None = None,
) -> Callable[[Any], Callable[..., None]]:
    """Run as plain Python for little work, so that small jobs never wait for Numba.

    The result takes the number of items to work on, and then the function's own arguments. The
    function writes to 1-D arrays that it is given, and calls only `wrapping_product` and the
    functions named here.

    Args:
        callees: Plain functions, which are compiled along with it.
        compiled_as: Plain functions that are written for Python alone, each with an equivalent
            that is compiled in its place.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @cache
        def compiled() -> Callable[..., None]:
            bodies = {callee: callee for callee in callees} | dict(compiled_as or {})
            for callee, body in (wrapping_product, _unsigned_product), *bodies.items():
                _let_kernels_call(callee, body)
            return kernel(function)

        @wraps(function)
        def run(work: int, *arguments: Any) -> None:
            if work >= _COMPILED_FROM * _threshold_factor.get():
                compiled()(*arguments)
            else:
                # A memoryview gives Python's own integers, which are faster and never overflow.
                function(
                    *(each.data if isinstance(each, np.ndarray) else each for each in arguments)
                )

        return run

    return decorate


@contextmanager
def raised_compile_threshold(factor: int) -> Iterator[None]:
    """Run `factor` times as much work as plain Python, in a job too short to repay compiling."""
    token = _threshold_factor.set(factor)
    try:
        yield
    finally:
        _threshold_factor.reset(token)


def wrapping_product(a: int, b: int) -> int:
    """The low 63 bits of a product. In a kernel, a plain `*` that overflows is undefined."""
    return a * b & _INT64_MAX


def _unsigned_product(a: int, b: int) -> Any:
    """What kernels run for `wrapping_product`. Unsigned integers may overflow."""
    return np.int64(np.uint64(a) * np.uint64(b)) & _INT64_MAX


@cache
def _let_kernels_call(function: Callable[..., Any], body: Callable[..., Any]) -> None:
    """Have Numba compile `body` wherever a kernel calls `function`."""
    from numba.extending import overload

    overload(function, jit_options={"error_model": "numpy"}, strict=False)(lambda *_: body)

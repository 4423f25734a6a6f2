"""Reusing a batch's memory once nobody can see it any more.

Fresh memory costs a page fault per page, which for a float32 image is as much as resizing it.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evenfeed.frameworks.delivery import new_block

_SMALLEST_POOLED_BYTES = 2**17
_ALIGNMENT = 64


class _Lease:
    """The base of one array and of all its views. When the last one dies, so does the lease."""

    def __init__(self, block: NDArray[np.uint8], size: int, home: deque[NDArray[np.uint8]]) -> None:
        self._block, self._home = block, home
        address = block.__array_interface__["data"][0]
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address + -address % _ALIGNMENT, False),
        }

    def __del__(self) -> None:
        self._home.append(self._block)


class BufferPool:
    """Uninitialised arrays, with up to `spares` idle blocks kept for each name.

    Each array has its own block, so keeping a batch's `index` does not keep its images. There
    are no locks, only atomic deque operations: a lease can end on any thread, at any moment.

    A block that is too small is replaced by one of `growth` times the size that is needed.
    """

    def __init__(
        self,
        spares: int,
        allocate: Callable[[int], NDArray[np.uint8]] = new_block,
        growth: float = 2,
    ) -> None:
        self._spares, self._allocate, self._growth = spares, allocate, growth
        self._idle: dict[str, deque[NDArray[np.uint8]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spares, self._allocate, self._growth)

    def empty(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _SMALLEST_POOLED_BYTES:
            return np.empty(shape, dtype)
        idle = self._idle.get(name) or self._idle.setdefault(name, deque(maxlen=self._spares))
        try:
            block = idle.pop()
        except IndexError:
            block = None
        if block is None or len(block) < size + _ALIGNMENT:
            # Where sizes vary, spare room saves growing again.
            room = size if block is None else int(self._growth * size)
            block = self._allocate(room + _ALIGNMENT)
        return np.asarray(_Lease(block, size, idle)).view(dtype).reshape(shape)

    def clear(self) -> None:
        """Free the idle blocks. Those in use are freed when their arrays die."""
        retired, self._idle = self._idle, {}
        for idle in retired.values():
            idle.clear()

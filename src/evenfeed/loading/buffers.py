"""Reusing a batch's memory once nobody can see it any more.

Fresh memory costs a page fault per page, which for a float32 image is as much as resizing it.
"""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evenfeed.frameworks.delivery import new_block

_SMALLEST_POOLED_BYTES = 2**17
_ALIGNMENT = 64


class _Shelf:
    """The idle blocks for one kind of array.

    There are no locks, only atomic dict operations: a block can return on any thread, at any time.
    """

    def __init__(self) -> None:
        self.idle: dict[int, NDArray[np.uint8]] = {}
        self.names: set[str] = set()
        self.limit = 0
        self._lent: dict[int, weakref.ref[Any]] = {}

    def take(self, size: int) -> NDArray[np.uint8] | None:
        """The smallest block that is large enough."""
        for block in sorted(self.idle.copy().values(), key=len):
            if len(block) >= size and self.idle.pop(id(block), None) is not None:
                return block
        return None

    def lend(self, block: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
        """An aligned part of it. The block comes back when that and all its views have died."""
        array = np.frombuffer(block.data, np.uint8, size, -block.ctypes.data % _ALIGNMENT)
        self._lent[id(block)] = weakref.ref(array.base, lambda _: self._put(block))
        return array

    def _put(self, block: NDArray[np.uint8]) -> None:
        del self._lent[id(block)]
        self.idle[id(block)] = block
        if len(idle := self.idle.copy()) > self.limit:
            self.idle.pop(id(min(idle.values(), key=len)), None)


class BufferPool:
    """Uninitialised arrays, with up to `spares` idle blocks kept for each name.

    Each array has its own block, so keeping a batch's `index` does not keep its images. Names
    that differ only in a last number, as "masks 0" and "masks 1" do, share their blocks. So the
    few rows with many objects find a large one, and pinned blocks are seldom made or freed.

    Where no idle block is large enough, the new one has `growth` times the size that is needed.
    """

    def __init__(
        self,
        spares: int,
        allocate: Callable[[int], NDArray[np.uint8]] = new_block,
        growth: float = 2,
    ) -> None:
        self._spares, self._allocate, self._growth = spares, allocate, growth
        self._shelves: dict[str, _Shelf] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spares, self._allocate, self._growth)

    def empty(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _SMALLEST_POOLED_BYTES:
            return np.empty(shape, dtype)
        kind = name.rstrip("0123456789") if " " in name else name
        shelf = self._shelves.get(kind) or self._shelves.setdefault(kind, _Shelf())
        shelf.names.add(name)
        shelf.limit = self._spares * len(shelf.names)
        if (block := shelf.take(size + _ALIGNMENT)) is None:
            block = self._allocate(int(self._growth * size if shelf.idle else size) + _ALIGNMENT)
        return shelf.lend(block, size).view(dtype).reshape(shape)

    def clear(self) -> None:
        """Free the idle blocks. Those in use are freed when their arrays die."""
        retired, self._shelves = self._shelves, {}
        for shelf in retired.values():
            shelf.limit = 0
            shelf.idle.clear()

"""The one store of what a Loader has decoded: pictures, label maps and drawn masks.

It has two parts. What is *kept* fills its allowance and then stays. An epoch visits the items in a
new order, so evicting the least recently used would throw out each shortly before it is needed.
What cannot be kept passes through the *window*, if the next few batches will need it too: as a
partner, or as the whole image of their tiles.
"""

import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import limits
from evenfeed.core.errors import warn
from evenfeed.core.storage import local_stamp
from evenfeed.images.allowance import Allowance
from evenfeed.images.decoding import Picture
from evenfeed.images.disk_cache import DiskCache
from evenfeed.images.stores import ImageStore

T = TypeVar("T")

_SLAB_BYTES = 2**25
_ALIGNMENT = 64
_OBJECT_BYTES = 400
"""What Python needs for an entry, and for each of its arrays."""
_USEFUL_PART, _JUDGED_PICTURES = 0.2, 16
# Shares of the memory that are free: a cache grows above the first, and empties below the second.
_AMPLE, _SHORT = 0.2, 0.1
_SHORT_WINDOW_BYTES = 2**29
_WATCH_SECONDS = 0.5
_WASTE_TO_TELL_BYTES = 2**24
_YIELDING: weakref.WeakSet["ImageCache"] = weakref.WeakSet()


@dataclass(eq=False)
class _Slab:
    """The memory of many kept entries. One large block gets huge pages, which are four times as
    fast to fill, and surely goes back to the system when it is freed."""

    room: NDArray[np.uint8]
    size: int = 0
    keys: list[Hashable] = field(default_factory=list)


@dataclass(slots=True)
class _Entry:
    """`value` was made when the local file at `path` had `stamp`, as it still had in `round`."""

    value: Any
    path: str | None
    stamp: str | None
    round: int
    picture_of: int | None
    size: int = 0
    slab: _Slab | None = None


class ImageCache:
    """A value is an array, a tuple that begins with one, or a list of those and of None.

    A copy in another process starts empty.

    Attributes:
        mode: "memory" keeps all that is read. "auto" leaves users' own sequences alone, and gives
            up if little of the dataset fits. None keeps nothing.
        disk: The folder that stands between this cache and the decoder.
        sharers: The processes that have a copy for one rank, and divide `cache_bytes` among them.
    """

    def __init__(
        self,
        mode: str | None,
        disk: DiskCache | None,
        cache_bytes: int | None,
        window_bytes: int | None,
        item_count: int,
        sharers: int = 1,
    ) -> None:
        self.mode, self.disk, self.sharers = mode, disk, sharers
        self._limits, self._item_count = (cache_bytes, window_bytes), item_count
        self._window_batches, self._has_partners, self._ranks = 0, False, 1
        self._epoch, self._round, self._batch, self._watch_at = -1, 0, 0, 0.0
        self._start()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.mode, self.disk, *self._limits, self._item_count, self.sharers)

    def begin_pass(self, ranks: int, window_batches: int, *, has_partners: bool) -> None:
        """`ranks` are on this machine. The window holds what that many batches have read."""
        if self._process != os.getpid():  # A fork copies locks that are held, and no claims.
            self._start()
        self._ranks = self._kept.ranks = self._passing.ranks = ranks
        self._window_batches, self._has_partners, self._epoch = window_batches, has_partners, -1

    def end_pass(self) -> None:
        """Empty the window. The garbage collector may call this on a thread that has the lock."""
        if self._process == os.getpid() and self._lock.acquire(blocking=False):
            self._trim_window(0)
            self._lock.release()

    def begin_epoch(self, epoch: int) -> None:
        """In a new epoch or pass, each file is looked at again, and there may be new room."""
        if epoch != self._epoch:
            self._epoch, self._round = epoch, self._round + 1
            self._is_growing = self._is_useful

    def begin_batch(self) -> None:
        """The window moves on, and what is kept makes way if memory is short."""
        if (now := time.monotonic()) > self._watch_at:
            self._watch_at, self._is_short = now + _WATCH_SECONDS, limits.free_share() < _SHORT
            for cache in [*_YIELDING] if self._is_short else ():
                cache.clear()
        if self.mode == "auto" and self._kept.is_shared and self.share_that_fits() < _USEFUL_PART:
            self._is_useful = False
            self.clear()
        with self._lock:
            self._batch += 1
            self._trim_window(self._window_batches)

    def find(self, key: Hashable, renews: bool = False) -> Any:
        """None unless it is held and its file is unchanged. `renews` makes it new in the window."""
        if (entry := self._entries.get(key)) is None:
            return None
        if entry.round != self._round:
            if entry.path and entry.stamp and entry.stamp != local_stamp(entry.path):
                with self._lock:
                    if self._entries.get(key) is entry:
                        self._drop_slab(entry.slab) if entry.slab else self._drop(key)
                return None
            entry.round = self._round
        if renews and entry.slab is None:
            with self._lock:
                if key in self._window:
                    self._window[key] = self._batch
                    self._window.move_to_end(key)
        return entry.value

    def find_picture(self, item: int) -> Picture | None:
        """Any that was given to `hold` as the `picture_of` this item."""
        picture: Picture | None = self.find(self._pictures.get(item))
        return picture

    def get(
        self,
        key: Hashable,
        files: ImageStore,
        item: int,
        make: Callable[[], T],
        renews: bool = True,
    ) -> T | None:
        """`find`, or else `hold` if it `wants` that file."""
        value: T | None = self.find(key, renews)
        if value is None and self.wants(files, item):
            return self.hold(key, files, item, make)
        return value

    def wants(self, files: ImageStore, item: int) -> bool:
        """Whether it is worth holding what is read from there."""
        return self._has_partners or (self._is_growing and files.may_keep(item, self.mode))

    def hold(
        self,
        key: Hashable,
        files: ImageStore,
        item: int,
        make: Callable[[], T],
        stamp: str | None = None,
        picture_of: int | None = None,
    ) -> T:
        """What is held, or else what `make` reads from `files[item]`. No two threads both make it.

        Give the `stamp` that the file had, if it has been fetched already.
        """
        try:
            with self._making.setdefault(key, threading.Lock()):
                value: T | None = self.find(key, True)
                if value is None:
                    if (path := files.holder(item)) and stamp is None:
                        stamp = local_stamp(path)
                    entry = _Entry(value := make(), path, stamp, self._round, picture_of)
                    self._add(key, entry, self._is_growing and files.may_keep(item, self.mode))
                return value
        finally:
            self._making.pop(key, None)

    def whole(
        self, files: ImageStore, item: int, make: Callable[[], NDArray[Any]], coding: bytes = b""
    ) -> NDArray[Any]:
        """An array from which tiles are cut. It warns if such are made over and over.

        A label map has a `coding`, since joined datasets may read one file in different ways.
        """
        key = files, item, coding

        def counted() -> Any:
            array, earlier = make(), self._waste
            self._waste += array.nbytes if self._wholes.get(key) == self._round else 0
            self._wholes[key] = self._round
            if earlier < _WASTE_TO_TELL_BYTES <= self._waste:
                lacks_room = self.mode and files.may_keep(item, self.mode)
                remedy = "pass a larger cache_bytes" if lacks_room else "pass cache='memory'"
                warn(
                    f"{files.name(item) or 'An image'} is decoded again for many of its tiles, "
                    f"since the cache does not keep its {array.nbytes / 1e6:,.1f} MB. For speed, "
                    f"{remedy}, save the images as tiled TIFFs, or cut them once with "
                    "`evenfeed export --tile`."
                )
            return array

        array: NDArray[Any] | None = self.find(key, True)
        return self.hold(key, files, item, counted) if array is None else array

    def share_that_fits(self) -> float:
        """How much of the dataset it can keep, as judged by the first pictures."""
        count = len(self._pictures)
        if count >= _JUDGED_PICTURES and self._kept_bytes and not self._wholes:
            room = self._kept.limit / (self._ranks * self.sharers if self._kept.is_shared else 1)
            return min(room * count / self._kept_bytes / self._item_count, 1.0)
        return float(self._is_useful)

    def clear(self) -> None:
        """Free all that is kept, and keep no more in this epoch."""
        if self._process == os.getpid():
            with self._lock:
                self._is_growing = False
                while self._slabs:
                    self._drop_slab(self._slabs[-1])

    def _start(self) -> None:
        cache_bytes, window_bytes = self._limits
        self._process = os.getpid()
        self._kept = Allowance(cache_bytes and cache_bytes // self.sharers)
        self._passing = Allowance(window_bytes, is_window=True)
        self._lock, self._making = threading.Lock(), dict[Hashable, threading.Lock]()
        self._entries, self._pictures = dict[Hashable, _Entry](), dict[int, Hashable]()
        self._slabs, self._window = list[_Slab](), OrderedDict[Hashable, int]()
        self._kept_bytes = self._window_bytes = self._waste = 0
        self._wholes, self._is_short = dict[Hashable, int](), False
        self._is_useful = self._is_growing = self.mode is not None
        self._yields = self.mode == "auto" or self._kept.is_shared
        if self._yields:
            _YIELDING.add(self)

    def _add(self, key: Hashable, entry: _Entry, keeps: bool) -> None:
        arrays: list[NDArray[Any]] = []
        _mapped(entry.value, arrays.append)
        starts = [0]
        for array in arrays:
            starts.append(starts[-1] + array.nbytes + -array.nbytes % _ALIGNMENT)
        entry.size = starts[-1] + len(starts) * _OBJECT_BYTES
        with self._lock:
            room = self._reserve(entry, starts[-1]) if keeps else None
        if room is not None:
            for n, array in enumerate(arrays):
                arrays[n] = np.ndarray(array.shape, array.dtype, room[starts[n] :])
                arrays[n][...] = array
            entry.value = _mapped(entry.value, partial(next, iter(arrays)))
        with self._lock:
            if key in self._entries or (entry.slab and not entry.slab.size):
                return
            self._entries[key] = entry
            if entry.picture_of is not None:
                self._pictures[entry.picture_of] = key
            if entry.slab:
                entry.slab.keys.append(key)
            else:
                self._window[key] = self._batch
                self._window_bytes += entry.size
                self._trim_window(self._window_batches)

    def _reserve(self, entry: _Entry, needed: int) -> NDArray[np.uint8] | None:
        """Room in a slab for its arrays. The first refusal ends the growth for this epoch."""
        is_full = not self._slabs or len(self._slabs[-1].room) < needed
        is_tight = is_full and self._yields and limits.free_share() < _AMPLE
        if is_tight or not self._kept.cover(self._kept_bytes + entry.size):
            self._is_growing = False
            self._kept.cover(self._kept_bytes)
            return None
        if is_full:
            size = max(needed, min(_SLAB_BYTES, self._kept.limit // 16))
            self._slabs.append(_Slab(np.empty(size, np.uint8)))
        entry.slab = slab = self._slabs[-1]
        room, slab.room = slab.room[:needed], slab.room[needed:]
        slab.size += entry.size
        self._kept_bytes += entry.size
        return room

    def _trim_window(self, batches: int) -> None:
        """The window saves more decoding for its bytes, so what is kept makes way for it."""
        is_shared, oldest = self._passing.is_shared, self._batch - batches
        while self._window:
            key, batch = next(iter(self._window.items()))
            is_greedy = is_shared and self._is_short and self._window_bytes > _SHORT_WINDOW_BYTES
            if batch > oldest and not is_greedy:
                if self._passing.cover(self._window_bytes):
                    return
                if is_shared and self._kept.is_shared and self._has_partners and self._slabs:
                    self._is_growing = False
                    self._drop_slab(self._slabs[-1])
                    continue
            self._drop(key)
        self._passing.cover(0)

    def _drop_slab(self, slab: _Slab) -> None:
        self._slabs.remove(slab)
        for key in slab.keys:
            self._drop(key)
        self._kept_bytes, slab.size = self._kept_bytes - slab.size, 0
        self._kept.cover(self._kept_bytes)

    def _drop(self, key: Hashable) -> None:
        entry = self._entries.pop(key)
        if entry.picture_of is not None and self._pictures.get(entry.picture_of) == key:
            del self._pictures[entry.picture_of]
        if self._window.pop(key, None) is not None:
            self._window_bytes -= entry.size


def _mapped(value: Any, function: Callable[[NDArray[Any]], Any]) -> Any:
    """A cache's value, with what `function` makes of each array in it."""
    if isinstance(value, list):
        return [part if part is None else _mapped(part, function) for part in value]
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([function(value[0]), *value[1:]])
    return function(value)

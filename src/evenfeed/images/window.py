"""The latest decoded images, which the next few batches borrow as partners."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from evenfeed.images.decoding import Picture, Size
from evenfeed.images.stores import ImageChain, ImageStore, Stored


@dataclass
class _Entry:
    """Whoever holds `decoding` decodes the item, so that no two threads both do."""

    decoding: threading.Lock = field(default_factory=threading.Lock)
    pictures: dict[int, Picture] = field(default_factory=dict)
    size: Size | None = None
    held_bytes: int = 0


class WindowStore(ImageChain):
    """Keeps at most `max_items` images and `max_bytes`, and lets the oldest go first.

    It belongs to the threads of one pass, and so is never pickled or taken through a fork.
    """

    is_cached = True

    def __init__(self, images: ImageStore, max_items: int, max_bytes: int) -> None:
        super().__init__([images])
        self._images, self._max_items, self._max_bytes = images, max_items, max_bytes
        self._entries: OrderedDict[int, _Entry] = OrderedDict()
        self._lock, self._used = threading.Lock(), 0

    def holds(self, item: int) -> bool:
        entry = self._entries.get(item)
        return bool(entry and entry.size) or self._images.holds(item)

    def measure(self, item: int) -> Size:
        entry = self._entries.get(item)
        return (entry and entry.size) or self._images.measure(item)

    def renew(self, item: int) -> None:
        """Count it as new, since it is a row's own image and the next steps will borrow it."""
        with self._lock:
            if item in self._entries:
                self._entries.move_to_end(item)

    def picture(
        self, item: int, stored: Callable[[], Stored], annotated: Size | None, factor: int
    ) -> Picture:
        entry = self._entries.get(item)
        if entry and (picture := entry.pictures.get(factor)):
            return picture
        if self._images.holds(item):
            return self._images.picture(item, stored, annotated, factor)
        with self._lock:
            entry = self._entries.setdefault(item, _Entry())
        with entry.decoding:
            if factor not in entry.pictures:
                picture = self._images.picture(item, stored, annotated, factor)
                entry.pictures[factor], entry.size = picture, picture[1]
                self._count(item, entry, picture[0])
            return entry.pictures[factor]

    def _count(self, item: int, entry: _Entry, pixels: np.ndarray) -> None:
        with self._lock:
            if self._entries.get(item) is entry:
                entry.held_bytes += pixels.nbytes
                self._used += pixels.nbytes
            while self._used > self._max_bytes or len(self._entries) > self._max_items:
                self._used -= self._entries.popitem(last=False)[1].held_bytes

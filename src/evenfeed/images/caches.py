"""Keeping decoded images, so that later epochs need not decode them again.

A cache fills and then stays as it is. An epoch visits the items in a new order, so evicting the
least recently used would throw out each image shortly before it is needed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from evenfeed.images.decoding import Picture, Size
from evenfeed.images.disk_cache import DiskCache, entry_name
from evenfeed.images.stores import ImageChain, ImageStore, Stored


class MemoryCachedStore(ImageChain):
    """Keeps pictures by item. A copy in another process starts empty.

    `limit` is in bytes, or is a function that gives them in the process that fills the cache.

    Attributes:
        sharers: The processes that have a copy, and divide the limit among them.
    """

    is_cached = True

    def __init__(
        self, images: ImageStore, limit: int | Callable[[], int], sharers: int = 1
    ) -> None:
        super().__init__([images])
        self.sharers = sharers
        self._limit = limit
        self._used = 0
        self._sizes: dict[int, Size] = {}
        self._pictures: dict[tuple[int, int], Picture] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._stores[0], self._limit, self.sharers)

    def holds(self, item: int) -> bool:
        return item in self._sizes

    def measure(self, item: int) -> Size:
        return self._sizes.get(item) or super().measure(item)

    def picture(
        self, item: int, stored: Callable[[], Stored], annotated: Size | None, factor: int
    ) -> Picture:
        picture = self._pictures.get((item, factor))
        if picture is None:
            picture = stored().decode(annotated, factor)
            if not self._stores[0].is_in_memory(item):
                self._keep(item, factor, picture)
        return picture

    def _keep(self, item: int, factor: int, picture: Picture) -> None:
        """Reserves the bytes first, and releases them if they do not fit. It takes no lock,
        because a fork could copy one while it is held."""
        limit = self._limit
        self._limit = limit = limit() if callable(limit) else limit
        pixels, size = picture
        self._used += pixels.nbytes
        if self._used <= limit // self.sharers:
            self._sizes[item] = size
            if self._pictures.setdefault((item, factor), picture) is picture:
                return
        self._used -= pixels.nbytes


class DiskCachedStore(ImageChain):
    """Keeps pictures by the hash of their file, so that no change to an image goes unseen."""

    is_cached = True

    def __init__(self, images: ImageStore, cache: DiskCache) -> None:
        super().__init__([images])
        self._disk = cache

    def picture(
        self, item: int, stored: Callable[[], Stored], annotated: Size | None, factor: int
    ) -> Picture:
        image = stored()
        if isinstance(image.content, np.ndarray):
            return image.decode(annotated, factor)
        size = annotated or image.measure()
        applies = image.rule.applies_to(image.content, image.name, annotated)
        settings = annotated, applies, factor, image.rule.conversion
        name = entry_name(image.content, settings)
        pixels = self._disk.read(name, (-(-size[0] // factor), -(-size[1] // factor), 3))
        if pixels is not None:
            image.rule.check(image.content, image.name, annotated, pixels)
            return pixels, size
        picture = image.decode(annotated, factor)
        self._disk.write(name, picture[0])
        return picture

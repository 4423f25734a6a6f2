"""Keeping decoded images, so that later epochs need not decode them again.

A cache fills and then stays as it is. An epoch visits the items in a new order, so evicting the
least recently used would throw out each image shortly before it is needed.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset
from evenfeed.images.decoding import Depth, Picture, Reduction, Size
from evenfeed.images.disk_cache import Shelf, entry_name
from evenfeed.images.stores import ImageChain, ImageStore, Stored
from evenfeed.sampling.ranks import ranks_per_machine

_MEMORY_SHARE = 0.25
_ASSUMED_MEMORY_BYTES = 2**33
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def with_cache(dataset: Dataset, cache: object, cache_bytes: object) -> Dataset:
    """The same dataset, with its images behind the cache that the Loader's arguments ask for."""
    limit = None if cache_bytes is None else checks.integer("cache_bytes", cache_bytes)
    if cache is None:
        if limit is not None:
            raise ArgumentError(f"cache_bytes={limit} needs cache='memory' or a folder as cache.")
        return dataset
    if not isinstance(cache, str | os.PathLike) or cache == "":
        raise ArgumentError(f"cache must be 'memory', a folder or None, got {checks.show(cache)}.")
    images = dataset._contents.images
    if cache == "memory":
        images = MemoryCache(images, limit)
    else:
        images = DiskCache(images, Shelf(checks.path("cache", cache), limit))
    return Dataset(replace(dataset._contents, images=images))


class MemoryCache(ImageChain):
    """Pictures by item. A copy in another process starts empty.

    Attributes:
        sharers: The processes that have a copy, and divide the limit among them.
    """

    def __init__(self, images: ImageStore, limit: int | None, sharers: int = 1) -> None:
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
        self,
        item: int,
        stored: Callable[[], Stored],
        annotated: Size | None,
        reduction: Reduction | None,
        depth: Depth | None,
    ) -> Picture:
        size = self._sizes.get(item)
        kept = self._pictures.get((item, reduction(size) if reduction else 1)) if size else None
        if kept is None:
            kept = stored().decode(annotated, reduction)
            if isinstance(stored().content, np.ndarray) or not self._keep(item, kept):
                return kept
        # Without a reduction the pixels may become `Sample.image`, which the user may write to.
        return kept if reduction else kept._replace(pixels=kept.pixels.copy())

    def _keep(self, item: int, picture: Picture) -> bool:
        """Takes the room first and gives it back after, so that it needs no lock across a fork."""
        if self._limit is None:
            self._limit = int(_memory_bytes() * _MEMORY_SHARE) // ranks_per_machine(1)
        size, key = picture.pixels.nbytes, (item, picture.factor)
        self._used += size
        fits = self._used <= self._limit // self.sharers
        if fits and self._pictures.setdefault(key, picture) is picture:
            self._sizes[item] = picture.size
            return True
        self._used -= size
        return False


class DiskCache(ImageChain):
    """Pictures by the hash of their encoded bytes, so that no change to an image goes unseen."""

    def __init__(self, images: ImageStore, shelf: Shelf) -> None:
        super().__init__([images])
        self._shelf = shelf

    def picture(
        self,
        item: int,
        stored: Callable[[], Stored],
        annotated: Size | None,
        reduction: Reduction | None,
        depth: Depth | None,
    ) -> Picture:
        image = stored()
        if isinstance(image.content, np.ndarray):
            return image.decode(annotated, reduction)
        size = annotated or image.measure()
        factor = reduction(size) if reduction else 1
        name = entry_name(image.content, (annotated, image.exif.applies, factor))
        pixels = self._shelf.read(name, (-(-size[0] // factor), -(-size[1] // factor), 3))
        if pixels is not None:
            image.exif.announce(image.content, image.name, annotated)
            return Picture(pixels, size, factor)
        picture = image.decode(annotated, reduction)
        self._shelf.write(name, picture.pixels)
        return picture


def _memory_bytes() -> int:
    """The machine's memory, or its container's if that is less."""
    limits = []
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits, default=_ASSUMED_MEMORY_BYTES)

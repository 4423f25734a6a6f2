"""The Loader's `cache` and `cache_bytes` arguments."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.images.caches import DiskCachedStore, MemoryCachedStore
from evenfeed.images.disk_cache import DiskCache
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
    contents = contents_of(dataset)
    images = contents.images
    if cache == "memory":
        images = MemoryCachedStore(images, _default_limit if limit is None else limit)
    else:
        images = DiskCachedStore(images, DiskCache(checks.path("cache", cache), limit))
    return Dataset(replace(contents, images=images))


def _default_limit() -> int:
    return int(_memory_bytes() * _MEMORY_SHARE) // ranks_per_machine(1)


def _memory_bytes() -> int:
    """The machine's memory, or its container's if that is less."""
    limits = []
    with suppress(AttributeError, ValueError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits, default=_ASSUMED_MEMORY_BYTES)

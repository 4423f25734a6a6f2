"""The Loader's `cache` and `cache_bytes` arguments."""

import os
from dataclasses import replace

from evenfeed.core import checks, limits
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.images.caches import DiskCachedStore, MemoryCachedStore
from evenfeed.images.disk_cache import DiskCache
from evenfeed.sampling.ranks import ranks_per_machine

_MEMORY_SHARE = 0.25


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
    return int(limits.memory_bytes() * _MEMORY_SHARE) // ranks_per_machine(1)

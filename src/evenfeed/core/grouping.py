"""Grouping rows by their keys."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


def numbered(keys: Iterable[Hashable]) -> Rows:
    """Equal keys get equal numbers, from 0 in the order in which they first appear."""
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int64)


def stable_order(keys: NDArray[np.integer]) -> Rows:
    """A stable argsort of keys that are not negative."""
    shift = len(keys).bit_length()
    if int(keys.max(initial=0)) >> 63 - shift:
        return np.argsort(keys, kind="stable")
    # With each row in the low bits of its key, a plain sort will do, which is much faster.
    packed = keys.astype(np.int64) << shift | np.arange(len(keys))
    packed.sort()
    return packed & (1 << shift) - 1


def rows_by_key(keys: NDArray[np.integer]) -> dict[int, Rows]:
    """For each key in ascending order, the rows that have it. No key is negative."""
    order = stable_order(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return dict(zip(keys[order[starts]].tolist(), np.split(order, starts)[1:], strict=True))


def earlier_equals(keys: NDArray[np.integer]) -> Rows:
    """For each row, how many earlier ones have its key."""
    order, counts = stable_order(keys), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return counts

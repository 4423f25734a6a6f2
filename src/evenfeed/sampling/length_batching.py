"""Regrouping a plan into batches of similar lengths. Any change here changes users' batches.

The plan is sorted by length a window at a time. Sorting all of it would pad least, but would put
the copies of a repeated item into one batch, and give much the same batches in every epoch.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.kernels import kernel_when_large
from evenfeed.sampling.lengths import Lengths
from evenfeed.sampling.strategies.loops import Int64

_BATCHES_PER_WINDOW = 64
_MIN_WINDOW = 2048
_LOW_HALF = 2**32 - 1


class Batches(NamedTuple):
    """Batch b of an epoch is items[starts[b] : ends[b]]."""

    items: Int64
    starts: Int64
    ends: Int64


def length_ranks(lengths: Lengths) -> NDArray[np.int32]:
    """Whole numbers in the order of the lengths, and equal where they are. They sort faster."""
    return np.unique(lengths, return_inverse=True)[1].astype(np.int32)


def batches_by_length(
    plan: Int64, lengths: Lengths, ranks: NDArray[np.int32], budget: float, key: int
) -> Batches:
    """Every draw of the plan once, in batches with count x longest <= budget, in a keyed order.

    Args:
        plan: It is reordered in place, and becomes the result's `items`.
        lengths: Of each item, none of them above the budget.
        ranks: `length_ranks(lengths)`.
        budget: The most that a padded batch holds.
        key: Keys the order of the batches.
    """
    drawn = lengths[plan]
    # A running sum adds in one order on every processor, and ranks must agree.
    filled = float(np.cumsum(drawn)[-1]) / budget if len(plan) else 0.0
    windows = max(1, min(int(filled / _BATCHES_PER_WINDOW), len(plan) // _MIN_WINDOW))
    edges = np.arange(windows + 1) * len(plan) // windows
    for start, end in pairwise(edges.tolist()):
        items, own = plan[start:end], drawn[start:end]
        order = _order(ranks[items])
        order = order[_spread_copies(items[order], own[order] / budget)]
        items[:], own[:] = items[order], own[order]

    is_first = np.zeros(len(plan), np.uint8)
    is_first[edges[:-1][: len(plan)]] = 1
    _mark_batches(len(plan), drawn, budget, is_first)
    starts = np.flatnonzero(is_first)
    ends, order = np.append(starts[1:], len(plan)), keys.permutation(key, len(starts))
    return Batches(plan, starts[order], ends[order])


def _order(values: NDArray[np.integer]) -> Int64:
    """A stable argsort of numbers below 2^31. With the places in the low bits, a sort will do."""
    packed = values.astype(np.int64) << 32 | np.arange(len(values))
    packed.sort()
    return packed & _LOW_HALF


def _spread_copies(items: Int64, shares: Lengths) -> Int64:
    """An order that moves the nth copy of an item n batches up, in a window sorted by length.

    A short item among longer ones pads only its own row. Copies that would pass the window's end
    go round again, so that an item with many of them is spread over all the longer batches.

    Args:
        items: The window, shortest first.
        shares: Each one's length, as a share of the budget.
    """
    by_item, places = _order(items), np.arange(len(items))
    is_copy = np.diff(items[by_item], prepend=-1) == 0
    if not is_copy.any():
        return places
    originals = np.maximum.accumulate(np.where(is_copy, 0, places))
    batches_before = np.cumsum(shares)
    first = batches_before[by_item[originals]]
    room = (batches_before[-1] - first).astype(np.int64) + 1
    batches_before[by_item] = first + (places - originals) % room
    return np.argsort(batches_before, kind="stable")


@kernel_when_large()
def _mark_batches(lengths: Lengths, budget: float, is_first: NDArray[np.uint8]) -> None:
    """Begin a new batch wherever the next item does not fit. The windows are marked already."""
    count, longest = 0, 0.0
    for at in range(len(lengths)):
        count, longest = count + 1, max(longest, lengths[at])
        if is_first[at] or count * longest > budget:
            is_first[at] = 1
            count, longest = 1, lengths[at]

"""Turning expected counts into whole ones with a fixed total."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys

# Chances are whole numbers of 2^-31, so that sums are exact on every machine.
_ONE = 2**31


def round_to_total(expected: NDArray[np.float64], total: int, key: int) -> NDArray[np.int64]:
    """Floor or ceil of each expected count, summing to `total`, which is their sum rounded.

    The counts are right on average, but for that one rounding, which is spread over the
    fractional ones. They are chosen systematically, in random order, so no two are tied together.
    """
    whole = np.floor(expected)
    counts = whole.astype(np.int64)
    extra = total - int(counts.sum())
    if extra == 0:
        return counts
    fractional = np.flatnonzero(expected > whole)
    fractional = fractional[keys.permutation(key, len(fractional))]
    chances = np.ceil((expected[fractional] - whole[fractional]) * _ONE).astype(np.int64)

    # Scale the chances down, or their complements, so that none leaves [0, 1].
    excess = int(chances.sum()) - extra * _ONE
    if excess > 0:
        chances -= _apportion(excess, chances)
    elif excess < 0:
        chances += _apportion(-excess, _ONE - chances)

    start = keys.derive(key, 1) % _ONE
    counts[fractional] += np.diff((np.cumsum(chances) + start) // _ONE, prepend=0)
    return counts


def _apportion(amount: int, room: NDArray[np.int64]) -> NDArray[np.int64]:
    """Whole shares of `amount`, in proportion to `room` and never above it."""
    shares = np.floor(room * (amount / int(room.sum()) * (1 - 1e-12))).astype(np.int64)
    while (left := amount - int(shares.sum())) > 0:
        shares[np.flatnonzero(shares < room)[:left]] += 1
    return shares

"""Turning expected counts into whole ones with a fixed total."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.sampling.strategies.loops import FRACTION_BITS, Int64, choose_items, shuffled

_ONE = 2**FRACTION_BITS

EPOCHS_PER_PERIOD = _ONE
"""Over this many epochs, every expected count, in units of 2^-31, adds up to a whole number."""


def snap(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Remove rounding noise from whole counts, in place: the ceiling of 1.0000000000000002 is 2."""
    nearest = np.rint(counts)
    np.copyto(counts, nearest, where=np.abs(counts - nearest) <= 1e-12 * nearest)
    return counts


def _fixed_point(expected: NDArray[np.float64], total: int) -> Int64:
    """The counts in units of 2^-31, summing exactly to `total`, which is their sum rounded.

    The difference that this rounding makes is spread over the counts that have a fraction, and
    none is moved past its floor or ceil.
    """
    units = np.ceil(expected * _ONE).astype(np.int64)
    excess = int(units.sum()) - total * _ONE
    # A count's low 31 bits are its distance to the floor, and its negative's that to the ceil.
    room = (units if excess > 0 else -units).astype(np.int32) & (_ONE - 1)
    # Each count takes a whole share of the excess, in proportion to its room and never above it.
    scale = abs(excess) / max(int(room.sum(dtype=np.int64)), 1) * (1 - 1e-12)
    shares = (room * scale).astype(np.int32)
    while (left := abs(excess) - int(shares.sum(dtype=np.int64))) > 0:
        shares[np.flatnonzero(shares < room)[:left]] += 1
    return np.subtract(units, shares, out=units) if excess > 0 else np.add(units, shares, out=units)


def quotas(expected: NDArray[np.float64], total: int, key: int, epoch: int) -> tuple[Int64, Int64]:
    """An epoch's counts, and the sum of those before it, without visiting the earlier epochs.

    Each count is floor or ceil of the expected one, and that on average; they sum to `total`.
    The counts of the whole period are split between its two halves, and so on down to the epoch.
    At each split, a random half of the odd counts round up in the early half, and the others in
    the late half. `epoch` is below EPOCHS_PER_PERIOD.
    """
    counts = _fixed_point(expected, total)
    before = np.zeros_like(counts)
    for level in reversed(range(FRACTION_BITS)):
        odd = np.flatnonzero(counts & 1)
        early = counts >> 1
        if len(odd):
            order = keys.permutation(keys.derive(key, level, epoch >> level + 1), len(odd))
            early[odd[order[: len(odd) // 2]]] += 1
        if epoch >> level & 1:
            before += early
            counts -= early
        else:
            counts = early
    return counts, before


class Repeats:
    """Draws `total` items: each floor or ceil of its expected count, and that on average."""

    def __init__(self, expected: NDArray[np.float64], total: int) -> None:
        units = _fixed_point(expected, total)
        self._total = total
        self.floors = (units >> FRACTION_BITS).astype(np.uint32)
        units &= _ONE - 1
        units += np.arange(0, len(units) * _ONE, _ONE)
        self.fractions = units

    def counts(self, key: int) -> Int64:
        return np.bincount(self._chosen(key), minlength=len(self.floors))

    def plan(self, key: int) -> Int64:
        """The items drawn, in random order."""
        return shuffled(self._chosen(keys.derive(key, 1)), key)

    def _chosen(self, key: int) -> Int64:
        return choose_items(self.floors, self.fractions, self._total, key)

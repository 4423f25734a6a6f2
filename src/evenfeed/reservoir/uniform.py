"""A uniform sample of a stream, or one that favours its recent items."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.frameworks.arrays import outside_torch_compile
from evenfeed.frameworks.backend import Index
from evenfeed.reservoir.base import ReservoirBase

# Admissions are drawn for this many items ahead. That is enough to make NumPy's cost per call
# negligible, and few enough that no single `add` is slow.
_LOOKAHEAD = 2**15
_BELOW_ONE = 1 - 2**-53


class Reservoir(ReservoirBase):
    """Holds a random `capacity` items of a stream of batches.

    Once it is full, item t (from 1) enters with probability min(1, speed * capacity / t), and
    replaces a uniformly chosen item. What is kept depends only on the seed and the stream: not on
    how that is cut into batches, nor on calls of `sample`. Use it from one thread at a time.

    Args:
        capacity: The most items to hold. Room for them is made at the first batch, on its devices.
        seed: Decides what is kept and what is sampled.
        speed: With 1, every item so far is equally likely to be held. More favours recent items,
            and with `math.inf` every item enters.

    Example:
        >>> memory = ef.Reservoir(100)
        >>> memory.add({"state": np.zeros((500, 17)), "reward": np.ones(500)})
        >>> memory.seen, len(memory), memory.sample(8)["state"].shape
        (500, 100, (8, 17))
    """

    _format = "evenfeed.Reservoir"
    _admissions: "_Admissions | None"

    def __init__(self, capacity: int, *, seed: int = 0, speed: float = 1) -> None:
        is_infinite = isinstance(speed, float | np.floating) and speed == math.inf
        self._speed = math.inf if is_infinite else checks.positive("speed", speed)
        super().__init__(capacity, seed=seed)

    @outside_torch_compile
    def add(self, batch: Any) -> None:
        """Offer a batch's items, in order. Those that enter are copied, without gradients.

        `batch` is an array, or nested dicts, lists, tuples, named tuples and dataclasses of arrays,
        each with a row per item. One whose structure, row shapes, dtypes or frameworks differ from
        the first's is refused, and changes nothing.
        """
        store, arrays = self._prepare(batch)
        start, count = self._seen, arrays[0].shape[0]
        if self._admissions is None or start + count > self._admissions.end:
            key = keys.derive(self._seed, keys.Purpose.ADMISSION)
            end = start + count + min(start, _LOOKAHEAD)
            self._admissions = _Admissions(key, self._capacity, self._speed, start, end)
        if found := self._admissions.among(start, count):
            store.write(found[0], arrays, found[1])
        self._accept(store, count)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"speed": "inf" if self._speed == math.inf else self._speed}

    def _restart(self) -> None:
        self._admissions = None


class _Admissions:
    """The items in a range of the stream that enter, and their slots. Items count from 0.

    These depend on no item's contents, so they are worked out for many batches at once.
    """

    def __init__(self, key: int, capacity: int, speed: float, start: int, end: int) -> None:
        # An item draws a place in a range of length t / speed, and enters if that is a slot. The
        # draw's first byte alone rules out most items, and takes an eighth of a random word.
        words = keys.random_bits(keys.derive(key, 1), end // 8 - start // 8 + 1, skip=start // 8)
        first_bytes = words.astype("<u8", copy=False).view(np.uint8)[start % 8 :][: end - start]
        chance = 1 if start < capacity else min(1, speed * capacity / (start + 1))
        candidates = np.flatnonzero(first_bytes <= min(255, int(256 * chance)))
        items = candidates + start
        draws = (first_bytes[candidates] + keys.fractions(key, items)) / 256
        places = np.minimum(draws, _BELOW_ONE) * np.maximum((items + 1) / speed, capacity)
        filling = max(capacity - start, 0)
        places[:filling] = items[:filling]
        entering = np.flatnonzero(places < capacity)

        self.end = end
        self._items, self._slots = items[entering], places[entering].astype(np.int64)
        self._replaced_by = _next_with_same(self._slots)
        self._first_collision = np.minimum.accumulate(self._replaced_by[::-1])[::-1]

    def among(self, start: int, count: int) -> tuple[Index, Index] | None:
        """The distinct slots that a batch fills, and the last row for each; or None."""
        items = self._items.data
        first = bisect_left(items, start)
        last = bisect_left(items, start + count, first)
        if first == last:
            return None
        slots, rows = self._slots[first:last], self._items[first:last] - start
        if self._first_collision[first] >= last:
            return slots, rows
        stays = self._replaced_by[first:last] >= last
        return slots[stays], rows[stays]


def _next_with_same(slots: Index) -> Index:
    """For each position, the next that has the same slot, or else len(slots)."""
    shift = len(slots).bit_length()
    words = np.sort(slots << shift | np.arange(len(slots)))
    collisions = np.flatnonzero((words[1:] ^ words[:-1]) >> shift == 0)
    following, positions = np.full(len(slots), len(slots)), (1 << shift) - 1
    following[words[collisions] & positions] = words[collisions + 1] & positions
    return following

"""Which items a balanced reservoir keeps.

Each item has a random priority, and a rank: the number of its class's items with a lower one. The
items kept are those first in the order of (rank, priority). So classes are as even as they can be,
and each keeps a uniform sample. The last in that order is a largest class's highest priority: a
heap for each class and a tournament among the classes find it in logarithmic time.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.frameworks.backend import Index

Int32 = NDArray[np.int32]
Priorities = NDArray[np.uint64]


class Ledger(NamedTuple):
    """The first four arrays are by slot, and have a spare last one that -1 stands for."""

    priorities: Priorities
    owners: Int32
    left: Int32
    right: Int32
    counts: Int32
    tops: Int32
    """By class, the slot with its highest priority, which is the root of its skew heap."""
    winners: Int32
    """A binary tree from node 1, with a leaf per class: the class under it that gives way first."""

    @classmethod
    def of(cls, capacity: int, classes: int, owners: Index, priorities: Priorities) -> Self:
        """With room for at least `classes`, holding these items in the first slots."""
        room = 1 << classes.bit_length()
        winners = np.arange(-room, room, dtype=np.int32)
        for level in reversed(range(classes.bit_length())):
            winners[1 << level : 2 << level] = winners[2 << level : 4 << level : 2]
        holders, left, right = np.zeros((3, capacity + 1), np.int32)
        counts, tops = np.zeros(room, np.int32), np.full(room, -1, np.int32)
        ledger = cls(np.zeros(capacity + 1, np.uint64), holders, left, right, counts, tops, winners)
        ledger.admit(0, owners, priorities)
        return ledger

    def with_room(self, classes: int, size: int) -> Self:
        if classes <= len(self.counts):
            return self
        owners = self.owners[:size].astype(np.int64)
        return self.of(len(self.owners) - 1, classes, owners, self.priorities[:size])

    def admit(self, size: int, owners: Index, priorities: Priorities) -> tuple[Index, Index]:
        """Offer items while `size` slots are in use. Gives the changed slots, and their rows."""
        slots = np.empty(len(owners), np.int64)
        if len(owners):
            _admit(*self, size, owners, priorities, slots)
        rows = np.flatnonzero(slots >= 0)
        rows = rows[self.priorities[slots[rows]] == priorities[rows]]  # not replaced since
        return slots[rows], rows


@kernel
def _admit(
    priorities: Priorities,
    owners: Int32,
    left: Int32,
    right: Int32,
    counts: Int32,
    tops: Int32,
    winners: Int32,
    size: int,
    new_owners: Index,
    new_priorities: Priorities,
    slots: Index,
) -> None:
    for row in range(len(slots)):
        owner, priority, slot = new_owners[row], new_priorities[row], size
        if size < len(owners) - 1:
            size += 1
        else:
            loser, highest = np.int64(winners[1]), max(priority, priorities[tops[owner]])
            if (counts[owner] + 1, highest) > (np.int64(counts[loser]), priorities[tops[loser]]):
                loser = owner
                if highest == priority:
                    slots[row] = -1
                    continue
            slot = tops[loser]
            tops[loser] = _merge(priorities, left, right, left[slot], right[slot])
            counts[loser] -= 1
            _replay(priorities, counts, tops, winners, loser)
        priorities[slot], owners[slot], left[slot], right[slot] = priority, owner, -1, -1
        tops[owner] = _merge(priorities, left, right, tops[owner], np.int32(slot))
        counts[owner] += 1
        _replay(priorities, counts, tops, winners, owner)
        slots[row] = slot


@subkernel
def _merge(priorities: Priorities, left: Int32, right: Int32, a: np.int32, b: np.int32) -> np.int32:
    """The root of two skew heaps joined. It is built down the left from the spare slot."""
    parent = np.int32(-1)
    while a >= 0 and b >= 0:
        if priorities[a] < priorities[b]:
            a, b = b, a
        left[parent], parent = a, a
        a, right[parent] = right[parent], left[parent]
    left[parent] = max(a, b)
    return left[-1]


@subkernel
def _replay(
    priorities: Priorities, counts: Int32, tops: Int32, winners: Int32, owner: np.int64
) -> None:
    node = (len(counts) + owner) // 2
    while node:
        a, b = winners[2 * node], winners[2 * node + 1]
        is_first = (counts[a], priorities[tops[a]]) > (counts[b], priorities[tops[b]])
        winners[node] = a if is_first else b
        node //= 2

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


class ClassHeaps(NamedTuple):
    """A heap of each class's items, and the tournament among the classes.

    The first four arrays have an entry per slot, and a spare last entry, so that the slot -1 can
    stand for no item. `labels` is each item's class, and `left` and `right` are its children.
    """

    priorities: Priorities
    labels: Int32
    left: Int32
    right: Int32
    counts: Int32
    roots: Int32
    """By class, the slot with its highest priority, which is the root of its skew heap."""
    winners: Int32
    """A binary tree from node 1, with a leaf per class. A node names its next class to evict."""

    @classmethod
    def of(cls, capacity: int, classes: int, labels: Index, priorities: Priorities) -> Self:
        """With room for at least `classes`, holding these items in the first slots."""
        room = 1 << classes.bit_length()
        winners = np.arange(-room, room, dtype=np.int32)
        for level in reversed(range(classes.bit_length())):
            winners[1 << level : 2 << level] = winners[2 << level : 4 << level : 2]
        slot_labels, left, right = np.zeros((3, capacity + 1), np.int32)
        counts, roots = np.zeros(room, np.int32), np.full(room, -1, np.int32)
        ledger = cls(
            np.zeros(capacity + 1, np.uint64), slot_labels, left, right, counts, roots, winners
        )
        ledger.admit(0, labels, priorities)
        return ledger

    def with_room(self, classes: int, size: int) -> Self:
        if classes <= len(self.counts):
            return self
        labels = self.labels[:size].astype(np.int64)
        return self.of(len(self.labels) - 1, classes, labels, self.priorities[:size])

    def admit(self, size: int, labels: Index, priorities: Priorities) -> tuple[Index, Index]:
        """Offer items while `size` slots are in use. Gives the changed slots, and their rows."""
        slots = np.empty(len(labels), np.int64)
        if len(labels):
            _admit(*self, size, labels, priorities, slots)
        rows = np.flatnonzero(slots >= 0)
        # Leave out the rows that a later row of the same batch has replaced.
        rows = rows[self.priorities[slots[rows]] == priorities[rows]]
        return slots[rows], rows


@kernel
def _admit(
    priorities: Priorities,
    labels: Int32,
    left: Int32,
    right: Int32,
    counts: Int32,
    roots: Int32,
    winners: Int32,
    size: int,
    new_labels: Index,
    new_priorities: Priorities,
    slots: Index,
) -> None:
    for row in range(len(slots)):
        label, priority, slot = new_labels[row], new_priorities[row], size
        if size < len(labels) - 1:
            size += 1
        else:
            evicted_label, highest = np.int64(winners[1]), max(priority, priorities[roots[label]])
            if (counts[label] + 1, highest) > (
                np.int64(counts[evicted_label]),
                priorities[roots[evicted_label]],
            ):
                evicted_label = label
                if highest == priority:
                    slots[row] = -1
                    continue
            slot = roots[evicted_label]
            roots[evicted_label] = _merge(priorities, left, right, left[slot], right[slot])
            counts[evicted_label] -= 1
            _update_tournament(priorities, counts, roots, winners, evicted_label)
        priorities[slot], labels[slot], left[slot], right[slot] = priority, label, -1, -1
        roots[label] = _merge(priorities, left, right, roots[label], np.int32(slot))
        counts[label] += 1
        _update_tournament(priorities, counts, roots, winners, label)
        slots[row] = slot


@subkernel
def _merge(priorities: Priorities, left: Int32, right: Int32, a: np.int32, b: np.int32) -> np.int32:
    """Merge two skew heaps, and return the root. The spare slot serves as its parent meanwhile."""
    parent = np.int32(-1)
    while a >= 0 and b >= 0:
        if priorities[a] < priorities[b]:
            a, b = b, a
        left[parent], parent = a, a
        a, right[parent] = right[parent], left[parent]
    left[parent] = max(a, b)
    return left[-1]


@subkernel
def _update_tournament(
    priorities: Priorities, counts: Int32, roots: Int32, winners: Int32, label: np.int64
) -> None:
    node = (len(counts) + label) // 2
    while node:
        a, b = winners[2 * node], winners[2 * node + 1]
        is_first = (counts[a], priorities[roots[a]]) > (counts[b], priorities[roots[b]])
        winners[node] = a if is_first else b
        node //= 2

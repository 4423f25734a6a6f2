"""Points grouped by id, and draws from the groups. Each takes one pass, and nothing is sorted but
the distinct ids. Any change to the draws changes users' samples.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.kernels import kernel, subkernel

Int32 = NDArray[np.int32]
Int64 = NDArray[np.int64]

_FIRST_TABLE_BITS = 12
_EMPTY = -2
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Grouping(NamedTuple):
    """Groups are numbered by ascending id. Each has a cell in a hash table."""

    point_cells: Int32
    group_cells: Int64
    cell_sizes: Int32

    @classmethod
    def of(cls, ids: NDArray[Any], valid: NDArray[np.bool_] | None, keep_ignored: bool) -> Self:
        """From flat integers. Points with a negative id, or not `valid`, have the id -1."""
        if ids.dtype == np.uint64 and ids.max(initial=0) >= 2**63:
            ids = np.unique(ids, return_inverse=True)[1]
        ids = _for_kernel(ids, np.int32 if np.can_cast(ids.dtype, np.int32) else np.int64)
        flags = _for_kernel(np.empty(0, bool) if valid is None else valid, np.bool_)
        point_cells, bits = np.empty(len(ids), np.int32), _FIRST_TABLE_BITS
        while True:
            cell_ids, sizes = np.full(1 << bits, _EMPTY), np.zeros(1 << bits, np.int32)
            if _count(ids, flags, np.uint64(64 - bits), cell_ids, sizes, point_cells):
                break
            bits = min(bits + 4, len(ids).bit_length() + 1)
        used = np.flatnonzero(cell_ids >= (-1 if keep_ignored else 0))
        return cls(point_cells, used[np.argsort(cell_ids[used])], sizes)

    @property
    def group_count(self) -> int:
        return len(self.group_cells)

    def numbers(self) -> Int64:
        """Each point's group, or -1."""
        number_of_cell = np.full(len(self.cell_sizes), -1)
        number_of_cell[self.group_cells] = np.arange(self.group_count)
        return number_of_cell[self.point_cells]

    def draw(self, groups: Int64, key: int) -> Int64:
        """A random point of each of `groups`. A group gives all its points before any repeats."""
        sizes = self.cell_sizes[self.group_cells]
        distinct = np.minimum(np.bincount(groups, minlength=self.group_count), sizes)
        for_choice, for_order = keys.fractions(key, 2 * len(groups)).reshape(2, -1)
        return _draw(*self, distinct, groups, for_choice, for_order)


def _for_kernel(array: NDArray[Any], dtype: type[Any]) -> NDArray[Any]:
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


@kernel
def _count(
    ids: NDArray[Any],
    valid: NDArray[np.bool_],
    shift: np.uint64,
    cell_ids: Int64,
    cell_sizes: Int32,
    point_cells: Int32,
) -> bool:
    """Gives up once the table is half full. Indices are unsigned, to spare a test for negatives."""
    room, last = len(cell_ids) // 2, np.uint64(len(cell_ids) - 1)
    for point in range(len(ids)):
        id_ = max(np.int64(ids[point]), np.int64(-1))
        if len(valid):
            id_ |= -np.int64(not valid[point])
        cell = np.uint64(id_) * _GOLDEN_RATIO >> shift
        while cell_ids[cell] != id_:
            if cell_ids[cell] != _EMPTY:
                cell = cell + np.uint64(1) & last
            elif room:
                cell_ids[cell] = id_
                room -= 1
            else:
                return False
        cell_sizes[cell] += 1
        point_cells[point] = cell
    return True


@kernel
def _draw(
    point_cells: Int32,
    group_cells: Int64,
    cell_sizes: Int32,
    distinct: Int64,
    groups: Int64,
    for_choice: NDArray[np.float64],
    for_order: NDArray[np.float64],
) -> Int64:
    """Marks which of its points each group gives, finds them, and deals them in random order.

    A point's *place* is where it would stand if the points were sorted by group.
    """
    ends = np.cumsum(distinct)
    starts = ends - distinct
    # Skipped points run over places of their own, after all the others, which are never marked.
    places = np.full(len(cell_sizes), cell_sizes[group_cells].sum(), np.uint32)
    is_marked = np.zeros(len(point_cells), np.bool_)
    free = np.empty(len(cell_sizes), np.int32)
    first = 0
    for group, cell in enumerate(group_cells):
        places[cell], free[cell] = first, starts[group]
        _mark(is_marked[first : first + cell_sizes[cell]], for_choice[starts[group] : ends[group]])
        first += cell_sizes[cell]
    found = np.empty(distinct.sum(), np.int64)
    _find(point_cells, is_marked, places, free, found)

    drawn, cursors = np.empty(len(groups), np.int64), starts.copy()
    for at, group in enumerate(groups):
        here = cursors[group] if cursors[group] < ends[group] else starts[group]
        there = here + int(for_order[at] * (ends[group] - here))
        drawn[at] = found[there]
        found[there], found[here] = found[here], drawn[at]
        cursors[group] = here + 1
    return drawn


@subkernel
def _mark(is_marked: NDArray[np.bool_], draws: NDArray[np.float64]) -> None:
    """Floyd's way to choose one distinct place per draw."""
    for at in range(len(draws)):
        last = len(is_marked) - len(draws) + at
        place = int(draws[at] * (last + 1))
        is_marked[last if is_marked[place] else place] = True


@subkernel
def _find(
    point_cells: Int32,
    is_marked: NDArray[np.bool_],
    places: NDArray[np.uint32],
    free: Int32,
    found: Int64,
) -> None:
    for point in range(len(point_cells)):
        cell = np.uint32(point_cells[point])
        place = places[cell]
        places[cell] = place + 1
        if is_marked[place]:
            found[free[cell]] = point
            free[cell] += 1

"""Points grouped by id, and draws from the groups. Each takes one pass, and no point is sorted.

Any change to the draws changes users' samples. Indices in the passes are unsigned, which spares
Numba a test for negative ones.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.kernels import kernel, subkernel

Int32 = NDArray[np.int32]
Int64 = NDArray[np.int64]
Flags = NDArray[np.bool_]
Fractions = NDArray[np.float64]

_FIRST_TABLE_BITS = 12
_EMPTY = -2
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_UNREACHABLE = 2**31 - 1
# In an image most neighbours share an id. A block of points that all do is handled as one.
_BLOCK = 32
_SEGMENT = 64 * _BLOCK


class Grouping(NamedTuple):
    """Points grouped by id. Groups are numbered by ascending id.

    The ids are counted in a table, which is indexed directly if they are small and hashed
    otherwise. A *cell* is an index into that table.
    """

    point_cells: NDArray[Any]
    is_uniform: Flags
    """By block, whether all its points are known to have one cell."""
    group_cells: Int64
    cell_sizes: Int32

    @classmethod
    def of(cls, ids: NDArray[Any], valid: Flags | None, keep_ignored: bool) -> Self:
        """From flat integers. Points with a negative id, or not `valid`, have the id -1."""
        if ids.dtype == np.uint64 and ids.max(initial=0) >= 2**63:
            ids = np.unique(ids, return_inverse=True)[1]
        ids = _for_kernel(ids, np.int32 if np.can_cast(ids.dtype, np.int32) else np.int64)
        flags = _for_kernel(np.empty(0, bool) if valid is None else valid, np.bool_)
        is_uniform, bits = np.zeros(-(-len(ids) // _BLOCK), bool), _FIRST_TABLE_BITS
        point_cells, sizes = np.empty(len(ids), np.uint16), np.zeros(1 << bits, np.int32)
        is_counted = _count_small(ids, flags, sizes, point_cells, is_uniform)
        cell_ids = np.where(sizes, np.arange(-1, len(sizes) - 1), _EMPTY)
        while not is_counted:
            point_cells = point_cells if bits <= 16 else np.empty(len(ids), np.uint32)
            cell_ids, sizes = np.full(1 << bits, _EMPTY), np.zeros(1 << bits, np.int32)
            is_counted = _count_hashed(
                ids, flags, np.uint64(64 - bits), cell_ids, sizes, point_cells
            )
            bits = min(bits + 4, (2 * len(ids) - 1).bit_length())
        used = np.flatnonzero(cell_ids >= (-1 if keep_ignored else 0))
        return cls(point_cells, is_uniform, used[np.argsort(cell_ids[used])], sizes)

    @property
    def group_count(self) -> int:
        return len(self.group_cells)

    def numbers(self) -> Int64:
        """Each point's group, or -1."""
        number_of_cell = np.full(len(self.cell_sizes), -1)
        number_of_cell[self.group_cells] = np.arange(self.group_count)
        return number_of_cell[self.point_cells]

    def draw(self, groups: Int64, key: int) -> Int64:
        """A random point of each of `groups`. A group gives all its points before any repeats.

        Each group's distinct points are chosen by *rank*, the index that they would have if the
        points were sorted by group. One pass finds them, and they are then drawn in random order.
        """
        sizes = self.cell_sizes[self.group_cells].astype(np.int64)
        firsts = np.cumsum(sizes) - sizes
        distinct = np.minimum(np.bincount(groups, minlength=self.group_count), sizes)
        ends = np.cumsum(distinct)
        starts, fractions = ends - distinct, keys.fractions(key, 2 * len(groups))
        ranks = _choose_ranks(firsts, sizes, distinct, fractions[: len(groups)])

        countdowns, next_entries = np.full((2, len(self.cell_sizes)), _UNREACHABLE, np.int32)
        countdowns[self.group_cells], next_entries[self.group_cells] = (
            ranks[starts] - firsts + 1,
            starts,
        )
        found = np.empty(len(ranks) - 1, np.int64)
        _find_points(self.point_cells, self.is_uniform, ranks, countdowns, next_entries, found)
        return _draw_from_groups(found, starts, ends, groups, fractions[len(groups) :])


def shuffled(values: Int64, key: int) -> Int64:
    """In random order, several times as fast as by a permutation. It overwrites `values`."""
    first, end, groups = np.zeros(1, np.int64), np.full(1, len(values)), np.zeros_like(values)
    return _draw_from_groups(values, first, end, groups, keys.fractions(key, len(values)))


def _for_kernel(array: NDArray[Any], dtype: type[Any]) -> NDArray[Any]:
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


@kernel
def _count_small(
    ids: NDArray[Any], valid: Flags, cell_sizes: Int32, point_cells: NDArray[Any], is_uniform: Flags
) -> bool:
    """Count with id + 1 as the cell, which vectorises. Returns False if an id is too large."""
    for first in range(0, len(ids), _SEGMENT):
        end, highest = min(first + _SEGMENT, len(ids)), np.int64(0)
        for point in range(np.uint64(first), np.uint64(end)):
            id_ = _id_of(ids, valid, point)
            point_cells[point], highest = id_ + 1, max(highest, id_)
        if highest >= len(cell_sizes) - 1:
            return False
        for start in range(first, end, _BLOCK):
            is_uniform[start // _BLOCK] = _is_uniform(point_cells, start)
            if is_uniform[start // _BLOCK]:
                cell_sizes[point_cells[start]] += _BLOCK
            else:
                for point in range(np.uint64(start), np.uint64(min(start + _BLOCK, end))):
                    cell_sizes[point_cells[point]] += 1
    return True


@subkernel
def _id_of(ids: NDArray[Any], valid: Flags, point: Any) -> np.int64:
    id_ = max(np.int64(ids[point]), np.int64(-1))
    return id_ | -np.int64(not valid[point]) if len(valid) else id_


@kernel
def _count_hashed(
    ids: NDArray[Any],
    valid: Flags,
    shift: np.uint64,
    cell_ids: Int64,
    cell_sizes: Int32,
    point_cells: NDArray[Any],
) -> bool:
    """Count any ids in a hash table. Returns False once the table is half full."""
    room, last = len(cell_ids) // 2, np.uint64(len(cell_ids) - 1)
    for point in range(len(ids)):
        id_ = _id_of(ids, valid, np.uint64(point))
        # One multiplication alone would make the multiples of some numbers collide.
        bits = np.uint64(id_) * _GOLDEN_RATIO
        cell = (bits ^ bits >> np.uint64(32)) * _GOLDEN_RATIO >> shift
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


@subkernel
def _is_uniform(values: NDArray[Any], start: int) -> bool:
    """Whether a whole block has one value. It is False for a short last block.

    LLVM vectorises the loop only if it has no early exit and no constant length.
    """
    end = min(start + _BLOCK, len(values))
    first, differences = values[start], values[start] ^ values[end - 1]
    if not differences:
        for point in range(np.uint64(start), np.uint64(end)):
            differences |= values[point] ^ first
    return not differences and end - start == _BLOCK


@kernel
def _choose_ranks(firsts: Int64, sizes: Int64, counts: Int64, fractions: Fractions) -> Int32:
    """Distinct ranks in each group by Floyd's method, ascending, and a sentinel after them."""
    taken = np.zeros(sizes.sum() // 32 + 1, np.uint32)  # It has a bit for each rank.
    at = 0
    for first, size, count in zip(firsts, sizes, counts):  # noqa: B905
        for last in range(size - count, size):
            rank = first + int(fractions[at] * (last + 1))
            rank = first + last if taken[rank >> 5] >> (rank & 31) & 1 else rank
            taken[rank >> 5] |= 1 << (rank & 31)
            at += 1
    ranks, at = np.full(at + 1, _UNREACHABLE - 1, np.int32), 0
    for word in range(len(taken)):
        bits = np.int64(taken[word])
        while bits:
            ranks[at] = 32 * word + math.frexp(float(bits & -bits))[1] - 1
            bits, at = bits & bits - 1, at + 1
    return ranks


@kernel
def _find_points(
    point_cells: NDArray[Any],
    is_uniform: Flags,
    ranks: Int32,
    countdowns: Int32,
    next_entries: Int32,
    found: Int64,
) -> None:
    """Write to `found` the point that has each of `ranks`.

    For each cell, `next_entries` is the index of its next wanted rank, and `countdowns` is how many
    more of its points come up to that one. After a group's last wanted rank comes that of another
    group, which is beyond the group's last point, so that countdown never ends.
    """
    for block in range(len(is_uniform)):
        start = block * _BLOCK
        if is_uniform[block]:
            cell = point_cells[start]
            countdowns[cell] -= _BLOCK
            while countdowns[cell] <= 0:
                at = next_entries[cell]
                found[at], next_entries[cell] = start + _BLOCK - 1 + countdowns[cell], at + 1
                countdowns[cell] += ranks[at + 1] - ranks[at]
            continue
        for point in range(np.uint64(start), np.uint64(min(start + _BLOCK, len(point_cells)))):
            cell = point_cells[point]
            countdowns[cell] -= 1
            if not countdowns[cell]:
                at = next_entries[cell]
                found[at], next_entries[cell] = point, at + 1
                countdowns[cell] = ranks[at + 1] - ranks[at]


@kernel
def _draw_from_groups(
    found: Int64, starts: Int64, ends: Int64, groups: Int64, fractions: Fractions
) -> Int64:
    """A step of Fisher-Yates on the group's points for each draw, starting again when they end."""
    drawn, cursors = np.empty(len(groups), np.int64), starts.copy()
    for at, group in enumerate(groups):
        here = cursors[group] if cursors[group] < ends[group] else starts[group]
        there = here + int(fractions[at] * (ends[group] - here))
        drawn[at] = found[there]
        found[there], found[here] = found[here], drawn[at]
        cursors[group] = here + 1
    return drawn

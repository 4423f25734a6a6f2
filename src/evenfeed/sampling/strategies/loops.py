"""The loops that make plans. They run as plain Python for small plans, and compiled for large.

Both ways must give the same plan. So arithmetic stays within 63 bits, where int64 and Python's
integers agree, and arrays have one axis and are only indexed. Any change here changes users' plans.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel_when_large, wrapping_product

Int32 = NDArray[np.int32]
Int64 = NDArray[np.int64]

FRACTION_BITS = 31
"""Expected counts are whole numbers of 2^-31, so that their sums are exact on every machine."""

_KEY_MASK = 2**62 - 1
_DRAWS_PER_CHUNK = 256
# In plain Python, NumPy is faster than a loop from this many draws on.
_LEAST_DRAWS_FOR_NUMPY = 8
_VALUES_PER_PILE = 2**20
# How many picks the average class has in one round of dealing. Classes that share a lane cannot
# meet in that round, so rounds are short; but each costs a pass over the classes.
_PICKS_PER_ROUND = 4


def _bits(key: int, counter: Any) -> Any:
    """62 random bits, from SplitMix64 cut down to fit an int64.

    `counter` is an integer, or an int64 array for a draw per element.
    """
    bits = key + (wrapping_product(counter, 0x1E3779B97F4A7C15) & _KEY_MASK)
    bits = wrapping_product(bits ^ bits >> 30, 0x3F58476D1CE4E5B9)
    return wrapping_product(bits ^ bits >> 27, 0x14D049BB133111EB) >> 1


def _below(key: int, counter: int, bound: int) -> int:
    return int((_bits(key, counter) >> 10) * (bound / 2**52))


def _draw_swaps_in_loop(key: int, first: int, count: int, start: int, draws: Int64) -> None:
    """For `count` steps of Fisher-Yates from step `first`, the index that each swaps with."""
    for at in range(count):
        draws[at] = start + _below(key, first + at, first + at + 1)


def _draw_swaps(key: int, first: int, count: int, start: int, draws: Int64) -> None:
    """The same draws for plain Python, where the loop costs five function calls a draw."""
    if count < _LEAST_DRAWS_FOR_NUMPY:
        _draw_swaps_in_loop(key, first, count, start, draws)
    else:
        counters = np.arange(first, first + count, dtype=np.int64)
        offsets = (_bits(key, counters) >> 10) * ((counters + 1) / 2**52)
        np.asarray(draws)[:count] = start + offsets.astype(np.int64)


def _shuffle(values: Int64, start: int, end: int, key: int, draws: Int64) -> None:
    """Fisher-Yates on values[start:end]. Drawing apart from swapping lets it vectorise."""
    for first in range(1, end - start, len(draws)):
        count = min(len(draws), end - start - first)
        _draw_swaps(key, first, count, start, draws)
        for at in range(count):
            here, there = start + first + at, draws[at]
            values[here], values[there] = values[there], values[here]


_loop = kernel_when_large(_bits, _below, _shuffle, compiled_as={_draw_swaps: _draw_swaps_in_loop})


def _scratch(length: int = _DRAWS_PER_CHUNK) -> Int64:
    return np.empty(length, np.int64)


def shuffled(values: Int64, key: int) -> Int64:
    """A copy in random order. Many values are first dealt into random piles that fit the cache."""
    ends = np.zeros(len(values) // _VALUES_PER_PILE + 1, np.int64)
    result = np.empty_like(values)
    _shuffle_in_piles(len(values), values, key & _KEY_MASK, ends, _scratch(), result)
    return result


@_loop
def _shuffle_in_piles(values: Int64, key: int, ends: Int64, draws: Int64, result: Int64) -> None:
    piles = len(ends)
    if piles == 1:
        for at in range(len(values)):
            result[at] = values[at]
        ends[0] = len(values)
    else:
        for at in range(len(values)):
            ends[_below(key, at, piles)] += 1
        start = 0
        for pile in range(piles):
            ends[pile], start = start, start + ends[pile]
        for at in range(len(values)):
            pile = _below(key, at, piles)
            result[ends[pile]] = values[at]
            ends[pile] += 1
    for pile in range(piles):
        _shuffle(result, ends[pile - 1] if pile else 0, ends[pile], _bits(key, ~pile), draws)


def choose_items(wholes: NDArray[np.uint32], chances: Int64, total: int, key: int) -> Int64:
    """Each item `wholes` times, and then once more with its chance. They come to `total`.

    Each of `chances` is an item, shifted up by 31 bits, plus its chance in units of 2^-31. They are
    sampled systematically in random order, so no two items are tied together.
    """
    chosen = np.zeros(total + 1, np.int64)
    start = _below(key & _KEY_MASK, 0, 1 << FRACTION_BITS)
    _choose_items(max(total, len(wholes)), wholes, shuffled(chances, ~key), start, chosen)
    return chosen[:total]


@_loop
def _choose_items(wholes: NDArray[np.uint32], chances: Int64, reached: int, chosen: Int64) -> None:
    # Counts are unpredictable, so nothing branches on them: a skipped item is written over.
    written = 0
    for item in range(len(wholes)):
        chosen[written] = item
        written += wholes[item]
    item = 0
    for at in range(written):
        item = max(item, chosen[at])
        chosen[at] = item
    for packed in chances:
        chosen[written + (reached >> FRACTION_BITS)] = packed >> FRACTION_BITS
        reached += packed & (1 << FRACTION_BITS) - 1


def take_turns(
    members: Int32, sizes: Int64, starts: Int64, counts: Int64, run: int, key: int
) -> Int32:
    """Group by group, `counts` items from place `starts` of the group's endless queue.

    A queue is one keyed permutation of the group after another. In a group that has `run` items,
    each aligned run of that many is distinct, even where it spans two permutations.
    """
    taken, largest = np.empty(int(counts.sum()), np.int32), int(sizes.max())
    scratch = _scratch(largest), np.zeros(largest, np.uint8), _scratch()
    work = max(len(members), len(taken))
    _take_turns(work, members, sizes, starts, counts, run, key & _KEY_MASK, *scratch, taken)
    return taken


@_loop
def _take_turns(
    members: Int32,
    sizes: Int64,
    starts: Int64,
    counts: Int64,
    run: int,
    key: int,
    order: Int64,
    in_open_run: NDArray[np.uint8],
    draws: Int64,
    taken: Int32,
) -> None:
    base = written = 0
    for group in range(len(sizes)):
        size, start, group_key = sizes[group], starts[group], _bits(key, group)
        end = start + counts[group]
        # A permutation's first run depends on the end of the one before. In a small group that
        # end can lie in its first run too, back to a permutation that began with a whole run.
        first = start // size
        if run <= size < 2 * run:
            first -= first % run
        elif first * size % run and start % size < run <= size:
            first -= 1
        carried = 0
        for place in range(first * size, end if counts[group] else 0, size):
            for at in range(size):
                order[at] = at
            _shuffle(order, 0, size, _bits(group_key, place), draws)

            if carried:
                spare = run - carried
                for at in range(run - carried):
                    while in_open_run[order[at]]:
                        order[at], order[spare] = order[spare], order[at]
                        spare += 1
                for at in range(size):
                    in_open_run[at] = 0
            carried = (place + size) % run if run <= size and place + size < end else 0
            for at in range(size - carried, size):
                in_open_run[order[at]] = 1

            for at in range(max(start - place, 0), min(end - place, size)):
                taken[written] = members[base + order[at]]
                written += 1
        base += size


def deal(items: Int32, picks: Int64, batches: int, run: int, key: int) -> Int64:
    """A plan in which each batch has floor or ceil of picks / batches runs from each group.

    `items` holds each group's picks x run items, group by group, and they keep that order. The
    picks sum to a multiple of `batches`. Which groups meet, and their order in a batch, is random.
    """
    whole, left = np.divmod(picks, batches)
    groups, lanes = np.flatnonzero(left), int(left.sum()) // batches
    extras = np.empty(batches * lanes, np.int32)
    if lanes:
        width = min(batches, -(-_PICKS_PER_ROUND * len(groups) // lanes))
        scratch = _scratch(width), _scratch(width), _scratch()
        _deal_extras(len(items), groups, left, batches, key & _KEY_MASK, *scratch, extras)

    regulars = np.repeat(np.arange(len(picks)), whole)
    cursors = (np.cumsum(picks) - picks) * run
    plan, work = _scratch(len(items)), len(items)
    row, draws = _scratch(lanes + len(regulars)), _scratch()
    _fill_batches(work, items, cursors, regulars, extras, run, ~key & _KEY_MASK, row, draws, plan)
    return plan


@_loop
def _deal_extras(
    groups: Int64,
    left: Int64,
    batches: int,
    key: int,
    route: Int64,
    holder: Int64,
    draws: Int64,
    extras: Int32,
) -> None:
    """Fill extras [batches, lanes] with each group `left` times, at most once in a batch.

    A round covers a few batches. The groups, in random order, take their systematically rounded
    part of it, and fill it lane by lane. Each lane visits the batches by a random route.
    """
    lanes = len(extras) // batches
    for first in range(0, batches, len(route)):
        remaining, round_key = batches - first, _bits(key, first)
        width = min(len(route), remaining)
        for at in range(width):
            route[at], holder[at] = at, -1
        _shuffle(groups, 0, len(groups), _bits(round_key, -1), draws)
        carry, lane, filled, spare = _below(round_key, -2, remaining), -1, width, 0
        for group in groups:
            carry += left[group] * width
            part = carry // remaining
            carry -= part * remaining
            left[group] -= part
            for _ in range(part):
                if filled == width:
                    lane, filled, spare = lane + 1, 0, 0
                    _shuffle(route, 0, width, _bits(round_key, lane), draws)
                while holder[route[filled]] == group:  # it began in the lane before
                    spare = max(spare, filled) + 1
                    route[filled], route[spare] = route[spare], route[filled]
                holder[route[filled]] = group
                extras[(first + route[filled]) * lanes + lane] = group
                filled += 1


@_loop
def _fill_batches(
    items: Int32,
    cursors: Int64,
    regulars: Int64,
    extras: Int32,
    run: int,
    key: int,
    row: Int64,
    draws: Int64,
    plan: Int64,
) -> None:
    """Shuffle each batch's groups, and write the next `run` items of each."""
    picks, lanes = len(row), len(row) - len(regulars)
    for batch in range(len(plan) // (picks * run)):
        for at in range(lanes):
            row[at] = extras[batch * lanes + at]
        for at in range(len(regulars)):
            row[lanes + at] = regulars[at]
        _shuffle(row, 0, picks, _bits(key, batch), draws)
        for at in range(picks):
            group = row[at]
            row[at] = cursors[group]
            cursors[group] += run
        for offset in range(run):
            for at in range(picks):
                plan[(batch * picks + at) * run + offset] = items[row[at] + offset]

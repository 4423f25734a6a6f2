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
_MIN_DRAWS_FOR_NUMPY = 8
_VALUES_PER_BUCKET = 2**20
# How many picks the average class has in one round of `_assign_extras`. Classes that fill the same
# slot cannot share a batch in that round, so short rounds mix better. But each round costs a pass
# over the classes.
_PICKS_PER_ROUND = 4


def _random_bits(key: int, counter: Any) -> Any:
    """62 random bits, from SplitMix64 cut down to fit an int64.

    `counter` is an integer, or an int64 array for a draw per element.
    """
    bits = key + (wrapping_product(counter, 0x1E3779B97F4A7C15) & _KEY_MASK)
    bits = wrapping_product(bits ^ bits >> 30, 0x3F58476D1CE4E5B9)
    return wrapping_product(bits ^ bits >> 27, 0x14D049BB133111EB) >> 1


def _random_below(key: int, counter: int, bound: int) -> int:
    return int((_random_bits(key, counter) >> 10) * (bound / 2**52))


def _draw_swaps_in_loop(key: int, first: int, count: int, start: int, draws: Int64) -> None:
    """For `count` steps of Fisher-Yates from step `first`, the index that each swaps with."""
    for at in range(count):
        draws[at] = start + _random_below(key, first + at, first + at + 1)


def _draw_swaps(key: int, first: int, count: int, start: int, draws: Int64) -> None:
    """The same draws for plain Python, where the loop costs five function calls a draw."""
    if count < _MIN_DRAWS_FOR_NUMPY:
        _draw_swaps_in_loop(key, first, count, start, draws)
    else:
        counters = np.arange(first, first + count, dtype=np.int64)
        offsets = (_random_bits(key, counters) >> 10) * ((counters + 1) / 2**52)
        np.asarray(draws)[:count] = start + offsets.astype(np.int64)


def _shuffle(values: Int64, start: int, end: int, key: int, draws: Int64) -> None:
    """Fisher-Yates on values[start:end]. The draws are made in chunks, so that they vectorise."""
    for first in range(1, end - start, len(draws)):
        count = min(len(draws), end - start - first)
        _draw_swaps(key, first, count, start, draws)
        for at in range(count):
            here, there = start + first + at, draws[at]
            values[here], values[there] = values[there], values[here]


_plan_kernel = kernel_when_large(
    _random_bits, _random_below, _shuffle, compiled_as={_draw_swaps: _draw_swaps_in_loop}
)


def _scratch(length: int = _DRAWS_PER_CHUNK) -> Int64:
    return np.empty(length, np.int64)


def shuffled(values: Int64, key: int) -> Int64:
    """A copy in random order. A large array is first split into cache-sized random buckets."""
    ends = np.zeros(len(values) // _VALUES_PER_BUCKET + 1, np.int64)
    result = np.empty_like(values)
    _shuffle_in_buckets(len(values), values, key & _KEY_MASK, ends, _scratch(), result)
    return result


@_plan_kernel
def _shuffle_in_buckets(values: Int64, key: int, ends: Int64, draws: Int64, result: Int64) -> None:
    buckets = len(ends)
    if buckets == 1:
        for at in range(len(values)):
            result[at] = values[at]
        ends[0] = len(values)
    else:
        for at in range(len(values)):
            ends[_random_below(key, at, buckets)] += 1
        start = 0
        for bucket in range(buckets):
            ends[bucket], start = start, start + ends[bucket]
        for at in range(len(values)):
            bucket = _random_below(key, at, buckets)
            result[ends[bucket]] = values[at]
            ends[bucket] += 1
    for bucket in range(buckets):
        start = ends[bucket - 1] if bucket else 0
        _shuffle(result, start, ends[bucket], _random_bits(key, ~bucket), draws)


def choose_items(floors: NDArray[np.uint32], fractions: Int64, total: int, key: int) -> Int64:
    """Choose `total` items: each `floors` times, and once more with its fraction as probability.

    An entry of `fractions` holds an item in its high bits, and the item's fraction, in units of
    2^-31, in its low 31 bits. The entries are shuffled and then sampled systematically, so that
    choosing one item never fixes the outcome for another.
    """
    chosen = np.zeros(total + 1, np.int64)
    start = _random_below(key & _KEY_MASK, 0, 1 << FRACTION_BITS)
    _choose_items(max(total, len(floors)), floors, shuffled(fractions, ~key), start, chosen)
    return chosen[:total]


@_plan_kernel
def _choose_items(
    floors: NDArray[np.uint32], fractions: Int64, cumulative: int, chosen: Int64
) -> None:
    # A branch on the counts would often be mispredicted. So every item is written, and one that is
    # not chosen is overwritten by the next.
    written = 0
    for item in range(len(floors)):
        chosen[written] = item
        written += floors[item]
    item = 0
    for at in range(written):
        item = max(item, chosen[at])
        chosen[at] = item
    for packed in fractions:
        chosen[written + (cumulative >> FRACTION_BITS)] = packed >> FRACTION_BITS
        cumulative += packed & (1 << FRACTION_BITS) - 1


def take_from_queues(
    members: Int32, sizes: Int64, starts: Int64, counts: Int64, run: int, key: int
) -> Int32:
    """For each group in turn, take `counts` items from its endless queue, from index `starts`.

    A queue is one keyed permutation of the group after another. In a group that has `run` items,
    each aligned run of that many is distinct, even where it spans two permutations.
    """
    taken, largest = np.empty(int(counts.sum()), np.int32), int(sizes.max())
    scratch = _scratch(largest), np.zeros(largest, np.uint8), _scratch()
    work = max(len(members), len(taken))
    _take_from_queues(work, members, sizes, starts, counts, run, key & _KEY_MASK, *scratch, taken)
    return taken


@_plan_kernel
def _take_from_queues(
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
        size, start, group_key = sizes[group], starts[group], _random_bits(key, group)
        end = start + counts[group]
        # A run can span two permutations, so the start of one depends on the end of the one before.
        # In a small group that end depends on its own start in turn, so the replay must begin at
        # a permutation that starts on a run boundary.
        first = start // size
        if run <= size < 2 * run:
            first -= first % run
        elif first * size % run and start % size < run <= size:
            first -= 1
        carried = 0
        for place in range(first * size, end if counts[group] else 0, size):
            for at in range(size):
                order[at] = at
            _shuffle(order, 0, size, _random_bits(group_key, place), draws)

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


def arrange_batches(items: Int32, picks: Int64, batches: int, run: int, key: int) -> Int64:
    """A plan in which each batch has floor or ceil of picks / batches runs from each group.

    `items` holds each group's picks x run items, group by group, and they keep that order. The
    picks sum to a multiple of `batches`. Which groups meet, and their order in a batch, is random.
    """
    whole, left = np.divmod(picks, batches)
    groups, slots = np.flatnonzero(left), int(left.sum()) // batches
    extras = np.empty(batches * slots, np.int32)
    if slots:
        width = min(batches, -(-_PICKS_PER_ROUND * len(groups) // slots))
        scratch = _scratch(width), _scratch(width), _scratch()
        _assign_extras(len(items), groups, left, batches, key & _KEY_MASK, *scratch, extras)

    in_every_batch = np.repeat(np.arange(len(picks)), whole)
    cursors = (np.cumsum(picks) - picks) * run
    plan, work = _scratch(len(items)), len(items)
    row, draws = _scratch(slots + len(in_every_batch)), _scratch()
    _fill_batches(
        work, items, cursors, in_every_batch, extras, run, ~key & _KEY_MASK, row, draws, plan
    )
    return plan


@_plan_kernel
def _assign_extras(
    groups: Int64,
    left: Int64,
    batches: int,
    key: int,
    batch_order: Int64,
    last_group: Int64,
    draws: Int64,
    extras: Int32,
) -> None:
    """Fill extras [batches, slots] with each group `left` times, at most once in a batch.

    The batches are filled in rounds of a few at a time. In each round the groups come in random
    order, and each gets its part of the round by systematic rounding. They fill the first slot of
    all the round's batches, then the second slot, and so on, each time in a new random batch order.
    """
    slots = len(extras) // batches
    for first in range(0, batches, len(batch_order)):
        remaining, round_key = batches - first, _random_bits(key, first)
        width = min(len(batch_order), remaining)
        for at in range(width):
            batch_order[at], last_group[at] = at, -1
        _shuffle(groups, 0, len(groups), _random_bits(round_key, -1), draws)
        carry, slot, filled, spare = _random_below(round_key, -2, remaining), -1, width, 0
        for group in groups:
            carry += left[group] * width
            part = carry // remaining
            carry -= part * remaining
            left[group] -= part
            for _ in range(part):
                if filled == width:
                    slot, filled, spare = slot + 1, 0, 0
                    _shuffle(batch_order, 0, width, _random_bits(round_key, slot), draws)
                # A group that began in the previous slot must skip the batches that it is in.
                while last_group[batch_order[filled]] == group:
                    spare = max(spare, filled) + 1
                    batch = batch_order[spare]
                    batch_order[spare], batch_order[filled] = batch_order[filled], batch
                last_group[batch_order[filled]] = group
                extras[(first + batch_order[filled]) * slots + slot] = group
                filled += 1


@_plan_kernel
def _fill_batches(
    items: Int32,
    cursors: Int64,
    in_every_batch: Int64,
    extras: Int32,
    run: int,
    key: int,
    row: Int64,
    draws: Int64,
    plan: Int64,
) -> None:
    """Shuffle each batch's groups, and write the next `run` items of each."""
    picks, slots = len(row), len(row) - len(in_every_batch)
    for batch in range(len(plan) // (picks * run)):
        for at in range(slots):
            row[at] = extras[batch * slots + at]
        for at in range(len(in_every_batch)):
            row[slots + at] = in_every_batch[at]
        _shuffle(row, 0, picks, _random_bits(key, batch), draws)
        for at in range(picks):
            group = row[at]
            row[at] = cursors[group]
            cursors[group] += run
        for offset in range(run):
            for at in range(picks):
                plan[(batch * picks + at) * run + offset] = items[row[at] + offset]

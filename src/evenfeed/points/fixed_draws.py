"""Choosing points with fixed shapes, and with no loop whose length depends on the data.

Each row's points are sorted by id, so that a group of points with one id is a run. Its *first* is
where that run starts. Any change to the draws changes users' samples.
"""

from typing import Any

from evenfeed.frameworks.backend import Backend, graph_function

# The constants of Chris Wellons's hash prospector. They are below 2^31, so that a product with a
# word fits an int64.
_MULTIPLIERS = 0x21F0AAAD, 0x735A2D97
_STEP = 0x61C88647
_MAX_CALLS = 8
_LARGEST = 2**31 - 1


def _scramble(ops: Backend, words: Any) -> Any:
    """A bijection on 32 bits."""
    words = ops.wrap((words ^ ops.shift_right(words, 16)) * _MULTIPLIERS[0])
    words = ops.wrap((words ^ ops.shift_right(words, 15)) * _MULTIPLIERS[1])
    return words ^ ops.shift_right(words, 15)


def _mixed(ops: Backend, key: Any, words: Any) -> Any:
    """A new key for each of `words`."""
    return _scramble(ops, ops.wrap(key + _STEP) ^ words)


class Draws:
    """A stream of draws for each row of a batch. Each call gives other draws.

    They have 32 bits, which every framework can compute alike inside a compiled step.
    """

    def __init__(self, ops: Backend, seed: Any, rows: Any) -> None:
        """`seed` is words [parts], and `rows` is the number of rows."""
        key = ops.word(0, seed)
        for part in range(seed.shape[0]):
            key = _mixed(ops, key, seed[part : part + 1])
        keys = _mixed(ops, key, ops.as_words(ops.arange(rows, seed)))[:, None]
        # All the calls' keys are made at once, since each operation lengthens compiling.
        self._keys = _mixed(ops, keys, ops.as_words(ops.arange(_MAX_CALLS, seed)))
        self._ops, self._calls = ops, 0

    def numbers(self, like: Any) -> Any:
        """Integers from 0 to _LARGEST, in the shape of `like`, whose first axis is the rows."""
        ops, shape = self._ops, self._ops.shape(like)
        count = shape[1] * shape[2] if len(shape) == 3 else shape[1]
        self._calls += 1
        keys = self._keys[:, self._calls][:, None]
        # The key goes in twice, or two keys would give the same words in another order.
        words = _mixed(ops, _mixed(ops, keys, ops.as_words(ops.arange(count, like))), keys)
        return ops.reshape(ops.as_integers(ops.shift_right(words, 1)), shape)

    def below(self, bounds: Any) -> Any:
        """Integers from 0 to each bound - 1. Their bias is below (bound / 2^31)^2."""
        first, second = self.numbers(bounds), self.numbers(bounds)
        # The last, incomplete run of remainders would favour the small ones.
        is_fair = first - first % bounds <= _LARGEST - bounds + 1
        return self._ops.where(is_fair, first, second) % bounds


class _Groups:
    """The groups of each row of ids [B, N], by ascending id. The id -1 makes no group."""

    def __init__(self, ops: Backend, ids: Any) -> None:
        self._ops, self.order = ops, ops.argsort_ids(ids)
        ascending = ops.take(ids, self.order)
        is_first = ops.concat([ascending[:, :1] >= 0, ascending[:, 1:] > ascending[:, :-1]])
        self._begun = ops.cumsum(ops.as_integers(is_first))
        self.count = self._begun[:, -1:]

    def firsts_and_sizes(self, groups: Any) -> tuple[Any, Any]:
        """A group that does not exist is given the first point, to keep indices in range."""
        ops, exists = self._ops, groups < self.count
        firsts, ends = (ops.count_below(self._begun, groups + step) for step in (1, 2))
        return ops.where(exists, firsts, 0), ops.where(exists, ends - firsts, 1)


@graph_function
def instance_points(
    ops: Backend, n: int, max_instances: int, ids: Any, seed: Any
) -> tuple[Any, Any]:
    """Indices [B, max_instances * n] into the rows of `ids`, and which instances exist."""
    rows = ops.shape(ids)[0]
    groups, draws = _Groups(ops, _plain_ids(ops, ids, None)), Draws(ops, seed, rows)
    slots = ops.arange(max_instances, ids)
    is_valid = slots < groups.count
    kept = _subset(ops, draws, _at_least_one(ops, groups.count), slots)
    firsts, sizes = groups.firsts_and_sizes(kept)
    ranks = _dealt(ops, draws, sizes[:, :, None], ops.arange(n, ids))
    places = ops.reshape(firsts[:, :, None] + ranks, [rows, max_instances * n])
    return ops.take(groups.order, places), is_valid


@graph_function
def balanced_points(
    ops: Backend, n: int, labels: Any, seed: Any, valid: Any = None
) -> tuple[Any, Any]:
    """Indices [B, n] into the rows of `labels`, and which rows have a class."""
    groups = _Groups(ops, _plain_ids(ops, labels, valid))
    draws, slots = Draws(ops, seed, ops.shape(labels)[0]), ops.arange(n, labels)
    classes = _dealt(ops, draws, _at_least_one(ops, groups.count), slots)
    classes = ops.take(classes, ops.argsort(draws.numbers(classes)))

    # Sorted by class, each class's draws are a run too, in the order in which they are given out.
    by_class = ops.argsort(classes)
    classes = ops.take(classes, by_class)
    starts, ends = ops.count_below(classes, classes), ops.count_below(classes, classes + 1)
    firsts, sizes = groups.firsts_and_sizes(classes)
    turns, wanted = slots - starts, ends - starts
    distinct = ops.where(wanted < sizes, wanted, sizes)
    gaps = _urn(ops, draws, sizes - distinct + 1, turns, starts)
    chosen = ops.sort(firsts + gaps) + turns
    shuffle = ops.argsort(ops.where(turns < distinct, draws.numbers(chosen), _LARGEST))
    shuffle = ops.take(shuffle, ops.argsort(ops.take(starts, shuffle)))
    places = ops.take(chosen, ops.take(shuffle, starts + turns % distinct))

    has_class = groups.count > 0
    points = ops.take(groups.order, ops.take(places, ops.argsort(by_class)))
    return ops.where(has_class, points, 0), has_class[:, 0]


def _plain_ids(ops: Backend, ids: Any, valid: Any) -> Any:
    """Signed ids in the same order, with -1 for each point that is skipped."""
    signed = ops.as_integers(ids)
    if ops.is_wide_unsigned(ids):
        # The ids that turned negative are the largest, so their ranks go after the others'.
        ranks = ops.count_below(ops.sort(signed), signed)
        signed = ops.where(signed < 0, ranks, ranks - ops.shape(ids)[1]) + ops.shape(ids)[1]
    is_kept = signed >= 0 if valid is None else (signed >= 0) & (ops.as_integers(valid) > 0)
    return ops.where(is_kept, signed, -1)


def _at_least_one(ops: Backend, counts: Any) -> Any:
    return ops.where(counts > 0, counts, 1)


def _urn(ops: Backend, draws: Draws, colours: Any, turns: Any, starts: Any) -> Any:
    """Draws from Polya's urn, in which every multiset of colours is equally likely.

    An urn begins with a ball of each colour, and gains a copy of each ball that is drawn. So a draw
    is either a colour or a pointer to an earlier draw, and all pointers can be followed at once.
    Each urn has a run of a row: `starts` is where, and `turns` counts along it.
    """
    balls = draws.below(colours + turns)
    sources = starts + ops.where(balls < colours, turns, balls - colours)
    reach = 1
    while reach < balls.shape[-1]:
        sources, reach = ops.take(sources, sources), 2 * reach
    return ops.take(balls, sources)


def _subset(ops: Backend, draws: Draws, sizes: Any, slots: Any) -> Any:
    """For sizes [..., 1], a uniform choice of len(slots) numbers below each, ascending.

    k numbers below s are a multiset of k below s - k + 1, sorted, with 0, 1, 2, ... added. If the
    size is too small, the result is `slots` itself.
    """
    colours = _at_least_one(ops, sizes - slots.shape[0] + 1)
    return ops.sort(_urn(ops, draws, colours, slots, 0)) + slots


def _dealt(ops: Backend, draws: Draws, sizes: Any, slots: Any) -> Any:
    """As `_subset`, in random order. A size that is too small gives that order again and again."""
    chosen = _subset(ops, draws, sizes, slots)
    shuffle = ops.argsort(ops.where(slots < sizes, draws.numbers(chosen), _LARGEST))
    return ops.take(chosen, ops.take(shuffle, slots % sizes))

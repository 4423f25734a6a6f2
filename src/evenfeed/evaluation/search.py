"""Improving a split by exchanges between its parts. Any change here changes users' splits.

A *unit* is an item, or a group of them. It has an amount of some *columns*: the classes, and last
of all the number of items. Each column has a target in each part, and missing it has a cost. For a
column that could do better, a chain of exchanges is tried. Each exchange corrects the column that
the earlier ones made worst. The chain is kept up to its lowest total cost, and the rest is undone.

A count is *far* if it is more than one from its target, and otherwise *near*.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.kernels import kernel, subkernel

Int64 = NDArray[np.int64]
Float64 = NDArray[np.float64]

_CHAIN_LENGTH = 12
_CANDIDATES = 24
# How many chains in a row may fail for a column with a far count, and for any other column.
_MAX_FAILURES_FAR, _MAX_FAILURES_NEAR = 400, 40
# A search ends after looking at so many cells, which keeps its time linear in the input.
_WORK_PER_CELL, _MIN_WORK_FAR, _MIN_WORK_NEAR = 100, 3_000_000, 100_000
# The draws only vary what is tried, so it does no harm that they repeat in a cycle.
_DRAWS = 4093
_TOLERANCE = 1e-13
_DRAWN, _WORK, _MOVES = range(3)


class Problem(NamedTuple):
    """The units' cells by unit and by column, and what each column should come to in each part."""

    offsets: Int64
    columns: Int64
    amounts: Int64
    member_offsets: Int64
    members: Int64
    floors: Int64
    ceilings: Int64
    weights: Float64
    """By column, the cost of a count that is one further than allowed. It grows as the square."""
    absence_costs: Float64
    """[columns, parts], the cost of a count of 0."""
    near_weight: float
    """The share of the weight that a count costs if it is exactly one from its target."""
    may_resize: bool
    """Whether a unit may move without another moving back."""


class _State(NamedTuple):
    parts: Int64
    counts: Int64
    draws: Float64
    counters: Int64
    """The draws used, the work done, and the moves in the chain."""
    moved: Int64
    origins: Int64
    """The unit of each move in the chain, and the part that it left."""


def improve(problem: Problem, parts: Int64, key: int) -> Int64:
    """Change each unit's part in place. Gives the counts that result, [columns, parts]."""
    counts = np.zeros_like(problem.floors)
    np.add.at(
        counts, (problem.columns, np.repeat(parts, np.diff(problem.offsets))), problem.amounts
    )
    moves = np.zeros((2, 2 * _CHAIN_LENGTH), np.int64)
    state = _State(parts, counts, keys.fractions(key, _DRAWS), np.zeros(3, np.int64), *moves)
    work = _WORK_PER_CELL * len(problem.columns)
    # The first search is for far columns alone, so that near ones cannot use up their budget.
    _search(problem, state, 0, work + _MIN_WORK_FAR)
    _search(problem, state, _MAX_FAILURES_NEAR, work + _MIN_WORK_NEAR)
    return counts


@kernel
def _search(problem: Problem, state: _State, max_failures_near: int, budget: int) -> None:
    failures = np.zeros(len(problem.weights), np.int64)
    state.counters[_WORK] = 0
    is_busy = True
    while is_busy:
        is_busy = False
        state.counters[_WORK] += state.counts.size
        for column in range(len(failures)):
            while (
                state.counters[_WORK] < budget
                and _best_transfer(problem, state, column)[0] < -_TOLERANCE
            ):
                is_far = False
                for part, count in enumerate(state.counts[column]):
                    is_far |= _excess(problem, column, part, count)[1] > 0
                if failures[column] >= (_MAX_FAILURES_FAR if is_far else max_failures_near):
                    break
                is_busy = True
                # The cheapest first move may lead nowhere, so every other chain starts at random.
                first_candidates = 1 if failures[column] % 2 else _CANDIDATES
                if not _try_chain(problem, state, column, first_candidates):
                    failures[column] += 1
                    break
                failures[column] = 0


@subkernel
def _try_chain(problem: Problem, state: _State, column: int, first_candidates: int) -> bool:
    """Whether it lowered the cost. An exchange that leaves the cost as it was is kept too."""
    state.counters[_MOVES] = kept = 0
    total = lowest = 0.0
    for link in range(_CHAIN_LENGTH):
        _, source, target = _best_transfer(problem, state, column)
        candidates = _CANDIDATES if link else first_candidates
        unit, change = _best_unit(problem, state, column, source, target, candidates)
        if unit < 0:
            break
        total, since = total + change, state.counters[_MOVES]
        _move_and_record(problem, state, unit, target)

        # Look for a unit to move the other way: among those of the column that this move made
        # worst, among those of a random column, and among all units.
        partner, change = -1, 0.0 if problem.may_resize else np.inf
        harmed = _most_improvable(problem, state, since)[1]
        for among in (harmed, _random_below(state, len(problem.weights)), len(problem.weights) - 1):
            other, its_change = _best_unit(problem, state, among, target, source, _CANDIDATES)
            if its_change < change:
                partner, change = other, its_change
        total += change
        if partner >= 0:
            _move_and_record(problem, state, partner, source)
        elif not problem.may_resize:
            break

        if total <= lowest + _TOLERANCE:
            lowest, kept = total, state.counters[_MOVES]
            if total < -_TOLERANCE:
                break
        gain, column = _most_improvable(problem, state, 0)
        if gain >= -_TOLERANCE:
            break
    for at in range(state.counters[_MOVES] - 1, kept - 1, -1):
        _move(problem, state, state.moved[at], state.origins[at])
    return lowest < -_TOLERANCE


@subkernel
def _best_unit(
    problem: Problem, state: _State, column: int, source: int, target: int, candidates: int
) -> tuple[int, float]:
    """Of a few units in `source` that have the column, the cheapest to move; or -1 and infinity."""
    first = problem.member_offsets[column]
    size = problem.member_offsets[column + 1] - first
    best, lowest, left, at = -1, np.inf, candidates, _random_below(state, size)
    for _ in range(size):
        at = at + 1 if at + 1 < size else 0
        unit = problem.members[first + at]
        state.counters[_WORK] += 1
        if state.parts[unit] != source:
            continue
        change = 0.0
        for cell in range(problem.offsets[unit], problem.offsets[unit + 1]):
            its_column, amount = problem.columns[cell], problem.amounts[cell]
            change += _cost_change(problem, state, its_column, source, -amount)
            change += _cost_change(problem, state, its_column, target, amount)
        state.counters[_WORK] += problem.offsets[unit + 1] - problem.offsets[unit]
        if change < lowest and not _is_in_chain(state, unit):
            best, lowest = unit, change
        left -= 1
        if not left:
            break
    return best, lowest


@subkernel
def _best_transfer(problem: Problem, state: _State, column: int) -> tuple[float, int, int]:
    """The best change in a column's cost from moving one count, with the source and target."""
    parts = state.counts.shape[1]
    source = target = part = _random_below(state, parts)
    taking = giving = np.inf
    for _ in range(parts):
        part = part + 1 if part + 1 < parts else 0
        if state.counts[column, part] and _cost_change(problem, state, column, part, -1) < taking:
            source, taking = part, _cost_change(problem, state, column, part, -1)
        if _cost_change(problem, state, column, part, 1) < giving:
            target, giving = part, _cost_change(problem, state, column, part, 1)
    state.counters[_WORK] += parts
    return taking + giving if source != target else 0.0, source, target


@subkernel
def _most_improvable(problem: Problem, state: _State, since: int) -> tuple[float, int]:
    """The best transfer's change and column, among the columns of the moves from `since` on."""
    best, best_column = np.inf, 0
    for unit in state.moved[since : state.counters[_MOVES]]:
        for column in problem.columns[problem.offsets[unit] : problem.offsets[unit + 1]]:
            gain, _, _ = _best_transfer(problem, state, column)
            if gain < best:
                best, best_column = gain, column
    return best, best_column


@subkernel
def _cost_change(problem: Problem, state: _State, column: int, part: int, amount: int) -> float:
    count = state.counts[column, part]
    near, far = _excess(problem, column, part, count)
    new_near, new_far = _excess(problem, column, part, count + amount)
    distance = new_far * new_far - far * far + problem.near_weight * (new_near - near)
    absence = np.int64(count + amount == 0) - np.int64(count == 0)
    return problem.weights[column] * distance + problem.absence_costs[column, part] * absence


@subkernel
def _excess(problem: Problem, column: int, part: int, count: int) -> tuple[int, int]:
    """How far a count is from the floor or ceil of its target, and from being within one of it."""
    floor, ceiling = problem.floors[column, part], problem.ceilings[column, part]
    near = max(floor - count, count - ceiling, 0)
    return near, max(near - (floor == ceiling), 0)


@subkernel
def _move_and_record(problem: Problem, state: _State, unit: int, target: int) -> None:
    at = state.counters[_MOVES]
    state.moved[at], state.origins[at], state.counters[_MOVES] = unit, state.parts[unit], at + 1
    _move(problem, state, unit, target)


@subkernel
def _is_in_chain(state: _State, unit: int) -> bool:
    found = False
    for at in range(state.counters[_MOVES]):
        found |= state.moved[at] == unit
    return found


@subkernel
def _move(problem: Problem, state: _State, unit: int, target: int) -> None:
    for cell in range(problem.offsets[unit], problem.offsets[unit + 1]):
        state.counts[problem.columns[cell], state.parts[unit]] -= problem.amounts[cell]
        state.counts[problem.columns[cell], target] += problem.amounts[cell]
    state.parts[unit] = target


@subkernel
def _random_below(state: _State, bound: int) -> int:
    state.counters[_DRAWN] += 1
    return int(state.draws[state.counters[_DRAWN] % _DRAWS] * bound)

"""Improving a split by exchanges between its parts. Any change here changes users' splits.

A *unit* is an item, or a group of them. It has an amount of some *columns*: the classes, and last
of all the number of items. Each column has a target in each part, and missing it has a cost. For a
column that could do better, a chain of exchanges is tried: each mends the column that those
before it harmed most, and the chain is kept as far as its lowest cost.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.kernels import kernel, subkernel

Int64 = NDArray[np.int64]
Float64 = NDArray[np.float64]

_CHAIN = 12
_CANDIDATES = 24
# The chains in a row that may fail for a column that is over one from a target, and for any other.
_PATIENCE_FAR, _PATIENCE_NEAR = 400, 40
# A search ends after looking at so many cells, which keeps its time linear in the input.
_WORK_PER_CELL, _LEAST_WORK_FAR, _LEAST_WORK_NEAR = 100, 3_000_000, 100_000
# The draws only vary what is tried, so it does no harm that they come round again.
_DRAWS = 4093
_NOISE = 1e-13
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
    absences: Float64
    """[columns, parts], the cost of a count of 0."""
    nudge: float
    """The share of the weight that a count costs if it is exactly one from its target."""
    may_resize: bool
    """Whether a unit may move without another moving back."""


class _State(NamedTuple):
    parts: Int64
    counts: Int64
    draws: Float64
    clocks: Int64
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
    journal = np.zeros((2, 2 * _CHAIN), np.int64)
    state = _State(parts, counts, keys.fractions(key, _DRAWS), np.zeros(3, np.int64), *journal)
    work = _WORK_PER_CELL * len(problem.columns)
    _search(problem, state, 0, work + _LEAST_WORK_FAR)  # far columns have a budget of their own
    _search(problem, state, _PATIENCE_NEAR, work + _LEAST_WORK_NEAR)
    return counts


@kernel
def _search(problem: Problem, state: _State, patience_near: int, budget: int) -> None:
    failures = np.zeros(len(problem.weights), np.int64)
    state.clocks[_WORK] = 0
    is_busy = True
    while is_busy:
        is_busy = False
        state.clocks[_WORK] += state.counts.size
        for column in range(len(failures)):
            while state.clocks[_WORK] < budget and _wish(problem, state, column)[0] < -_NOISE:
                is_far = False
                for part, count in enumerate(state.counts[column]):
                    is_far |= _excess(problem, column, part, count)[1] > 0
                if failures[column] >= (_PATIENCE_FAR if is_far else patience_near):
                    break
                is_busy = True
                # The cheapest first move may be a dead end, so every other chain opens at random.
                openings = 1 if failures[column] % 2 else _CANDIDATES
                if not _try_chain(problem, state, column, openings):
                    failures[column] += 1
                    break
                failures[column] = 0


@subkernel
def _try_chain(problem: Problem, state: _State, column: int, openings: int) -> bool:
    """Whether it lowered the cost. An exchange that leaves the cost as it was is kept too."""
    state.clocks[_MOVES] = kept = 0
    total = lowest = 0.0
    for link in range(_CHAIN):
        _, source, target = _wish(problem, state, column)
        candidates = _CANDIDATES if link else openings
        unit, change = _best_unit(problem, state, column, source, target, candidates)
        if unit < 0:
            break
        total, since = total + change, state.clocks[_MOVES]
        _record(problem, state, unit, target)

        # The way back: a unit of the column that this harmed most, of any column, or any unit.
        partner, change = -1, 0.0 if problem.may_resize else np.inf
        harmed = _neediest(problem, state, since)[1]
        for among in (harmed, _below(state, len(problem.weights)), len(problem.weights) - 1):
            other, its_change = _best_unit(problem, state, among, target, source, _CANDIDATES)
            if its_change < change:
                partner, change = other, its_change
        total += change
        if partner >= 0:
            _record(problem, state, partner, source)
        elif not problem.may_resize:
            break

        if total <= lowest + _NOISE:
            lowest, kept = total, state.clocks[_MOVES]
            if total < -_NOISE:
                break
        gain, column = _neediest(problem, state, 0)
        if gain >= -_NOISE:
            break
    for at in range(state.clocks[_MOVES] - 1, kept - 1, -1):
        _move(problem, state, state.moved[at], state.origins[at])
    return lowest < -_NOISE


@subkernel
def _best_unit(
    problem: Problem, state: _State, column: int, source: int, target: int, candidates: int
) -> tuple[int, float]:
    """Of a few units in `source` that have the column, the cheapest to move; or -1 and infinity."""
    first = problem.member_offsets[column]
    size = problem.member_offsets[column + 1] - first
    best, lowest, left, at = -1, np.inf, candidates, _below(state, size)
    for _ in range(size):
        at = at + 1 if at + 1 < size else 0
        unit = problem.members[first + at]
        state.clocks[_WORK] += 1
        if state.parts[unit] != source:
            continue
        change = 0.0
        for cell in range(problem.offsets[unit], problem.offsets[unit + 1]):
            its_column, amount = problem.columns[cell], problem.amounts[cell]
            change += _change(problem, state, its_column, source, -amount)
            change += _change(problem, state, its_column, target, amount)
        state.clocks[_WORK] += problem.offsets[unit + 1] - problem.offsets[unit]
        if change < lowest and not _is_in_chain(state, unit):
            best, lowest = unit, change
        left -= 1
        if not left:
            break
    return best, lowest


@subkernel
def _wish(problem: Problem, state: _State, column: int) -> tuple[float, int, int]:
    """The best change in the column's own cost from moving one of it, and from where to where."""
    parts = state.counts.shape[1]
    source = target = part = _below(state, parts)
    taking = giving = np.inf
    for _ in range(parts):
        part = part + 1 if part + 1 < parts else 0
        if state.counts[column, part] and _change(problem, state, column, part, -1) < taking:
            source, taking = part, _change(problem, state, column, part, -1)
        if _change(problem, state, column, part, 1) < giving:
            target, giving = part, _change(problem, state, column, part, 1)
    state.clocks[_WORK] += parts
    return taking + giving if source != target else 0.0, source, target


@subkernel
def _neediest(problem: Problem, state: _State, since: int) -> tuple[float, int]:
    """The best wish, and its column, among those of the units that the chain has moved `since`."""
    best, neediest = np.inf, 0
    for unit in state.moved[since : state.clocks[_MOVES]]:
        for column in problem.columns[problem.offsets[unit] : problem.offsets[unit + 1]]:
            gain, _, _ = _wish(problem, state, column)
            if gain < best:
                best, neediest = gain, column
    return best, neediest


@subkernel
def _change(problem: Problem, state: _State, column: int, part: int, amount: int) -> float:
    count = state.counts[column, part]
    near, far = _excess(problem, column, part, count)
    new_near, new_far = _excess(problem, column, part, count + amount)
    distance = new_far * new_far - far * far + problem.nudge * (new_near - near)
    absence = np.int64(count + amount == 0) - np.int64(count == 0)
    return problem.weights[column] * distance + problem.absences[column, part] * absence


@subkernel
def _excess(problem: Problem, column: int, part: int, count: int) -> tuple[int, int]:
    """How far a count is from the floor or ceil of its target, and from being within one of it."""
    floor, ceiling = problem.floors[column, part], problem.ceilings[column, part]
    near = max(floor - count, count - ceiling, 0)
    return near, max(near - (floor == ceiling), 0)


@subkernel
def _record(problem: Problem, state: _State, unit: int, target: int) -> None:
    at = state.clocks[_MOVES]
    state.moved[at], state.origins[at], state.clocks[_MOVES] = unit, state.parts[unit], at + 1
    _move(problem, state, unit, target)


@subkernel
def _is_in_chain(state: _State, unit: int) -> bool:
    found = False
    for at in range(state.clocks[_MOVES]):
        found |= state.moved[at] == unit
    return found


@subkernel
def _move(problem: Problem, state: _State, unit: int, target: int) -> None:
    for cell in range(problem.offsets[unit], problem.offsets[unit + 1]):
        state.counts[problem.columns[cell], state.parts[unit]] -= problem.amounts[cell]
        state.counts[problem.columns[cell], target] += problem.amounts[cell]
    state.parts[unit] = target


@subkernel
def _below(state: _State, bound: int) -> int:
    state.clocks[_DRAWN] += 1
    return int(state.draws[state.clocks[_DRAWN] % _DRAWS] * bound)

"""Improving a split by exchanges between its parts. Any change here changes users' splits.

A *unit* is an item, or a group of them. It has an amount of some *columns*: the classes, and last of
all the number of items. Each column has a target in each part, and missing it has a cost. For a
column that could do better, a chain of exchanges is tried: each mends the column that the one before
harmed most, and the chain is kept as far as its lowest cost.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.kernels import kernel, subkernel

Int64 = NDArray[np.int64]
Float64 = NDArray[np.float64]

_CHAIN = 6
_CANDIDATES = 24
# The chains in a row that may fail for a column that is over one from a target, and for any other.
_PATIENCE_FAR, _PATIENCE_NEAR = 400, 12
# The search ends after looking at so many cells, which keeps its time linear in the input.
_WORK_PER_CELL, _LEAST_WORK = 200, 3_000_000
# The draws only vary what is tried, so it does no harm that they come round again.
_DRAWS = 4093
_NOISE = 1e-13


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


def improve(problem: Problem, parts: Int64, key: int) -> Int64:
    """Change each unit's part in place. Gives the counts that result, [columns, parts]."""
    counts = np.zeros_like(problem.floors)
    np.add.at(
        counts, (problem.columns, np.repeat(parts, np.diff(problem.offsets))), problem.amounts
    )
    journal = np.zeros((2, 2 * _CHAIN), np.int64)
    _search(
        problem, _State(parts, counts, keys.fractions(key, _DRAWS), np.zeros(3, np.int64), *journal)
    )
    return counts


@kernel
def _search(problem: Problem, state: _State) -> None:
    failures = np.zeros(len(problem.weights), np.int64)
    budget = _LEAST_WORK + _WORK_PER_CELL * len(problem.columns)
    is_busy = True
    while is_busy:
        is_busy = False
        state.clocks[1] += state.counts.size
        for column in range(len(failures)):
            while state.clocks[1] < budget and _wish(problem, state, column)[0] < -_NOISE:
                is_far = False
                for part, count in enumerate(state.counts[column]):
                    is_far |= _excess(problem, column, part, count)[1] > 0
                if failures[column] >= (_PATIENCE_FAR if is_far else _PATIENCE_NEAR):
                    break
                is_busy = True
                if not _try_chain(problem, state, column):
                    failures[column] += 1
                    break
                failures[column] = 0


@subkernel
def _try_chain(problem: Problem, state: _State, column: int) -> bool:
    """Whether it lowered the cost. An exchange that leaves the cost as it was is kept too."""
    state.clocks[2] = kept = 0
    total = lowest = 0.0
    for _ in range(_CHAIN):
        _, source, target = _wish(problem, state, column)
        unit, change = _best_unit(problem, state, column, source, target)
        if unit < 0:
            break
        total += change
        _record(problem, state, unit, target)

        # The way back: a unit of the column that this harmed most, of any column, or any unit.
        partner, change = np.int64(-1), 0.0 if problem.may_resize else np.inf
        harmed = _neediest(problem, state, unit)[1]
        for among in (harmed, _below(state, len(problem.weights)), len(problem.weights) - 1):
            other, its_change = _best_unit(problem, state, among, target, source)
            if its_change < change:
                partner, change = other, its_change
        total += change
        if partner >= 0:
            _record(problem, state, partner, source)
        elif not problem.may_resize:
            break

        if total <= lowest + _NOISE:
            lowest, kept = total, state.clocks[2]
            if total < -_NOISE:
                break
        gain, column = _neediest(problem, state, unit)
        if partner >= 0:
            gain, column = min((gain, column), _neediest(problem, state, partner))
        if gain >= -_NOISE:
            break
    for at in range(state.clocks[2] - 1, kept - 1, -1):
        _move(problem, state, state.moved[at], state.origins[at])
    return lowest < -_NOISE


@subkernel
def _best_unit(
    problem: Problem, state: _State, column: int, source: int, target: int
) -> tuple[int, float]:
    """Of a few units in `source` that have the column, the cheapest to move; or -1 and infinity."""
    first = problem.member_offsets[column]
    size = problem.member_offsets[column + 1] - first
    best, lowest, left, at = -1, np.inf, _CANDIDATES, _below(state, size)
    for _ in range(size):
        at = at + 1 if at + 1 < size else 0
        unit = problem.members[first + at]
        state.clocks[1] += 1
        if state.parts[unit] != source:
            continue
        change = 0.0
        for cell in range(problem.offsets[unit], problem.offsets[unit + 1]):
            its_column, amount = problem.columns[cell], problem.amounts[cell]
            change += _change(problem, state, its_column, source, -amount)
            change += _change(problem, state, its_column, target, amount)
        state.clocks[1] += problem.offsets[unit + 1] - problem.offsets[unit]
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
    state.clocks[1] += parts
    return taking + giving if source != target else 0.0, source, target


@subkernel
def _neediest(problem: Problem, state: _State, unit: int) -> tuple[float, int]:
    """Of the unit's columns, the one with the best wish."""
    best = np.inf, np.int64(0)
    for cell in range(problem.offsets[unit], problem.offsets[unit + 1]):
        best = min(best, (_wish(problem, state, problem.columns[cell])[0], problem.columns[cell]))
    return best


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
    at = state.clocks[2]
    state.moved[at], state.origins[at], state.clocks[2] = unit, state.parts[unit], at + 1
    _move(problem, state, unit, target)


@subkernel
def _is_in_chain(state: _State, unit: int) -> bool:
    found = False
    for at in range(state.clocks[2]):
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
    state.clocks[0] += 1
    return int(state.draws[state.clocks[0] % _DRAWS] * bound)

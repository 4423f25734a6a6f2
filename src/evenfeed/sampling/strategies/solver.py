"""Item weights that make the objects drawn as even as they can be, the same on every processor.

SciPy's L-BFGS-B and sparse products add in another order on another processor, or fuse their
roundings, and its results then differ from the fifth digit on. Here there is only elementwise
arithmetic, which IEEE 754 fixes, and NumPy's own sums, whose order is fixed too.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError
from evenfeed.labels.counts import CountTable
from evenfeed.labels.labels import count_table_of
from evenfeed.sampling.strategies.strategy import labels_with_items

Vector = NDArray[np.float64]

# This keeps every class's share above 0, so that its logarithm is finite.
_MIN_WEIGHT = 1e-6
_TOLERANCE = 2e-5
_ROUNDS, _MAX_STEPS, _MAX_HALVINGS, _MEMORY = 40, 1000, 60, 5


def solve_weights(
    labels: Any,
    *,
    ess: float = 0.7,
    bounds: tuple[float, float] = (0.1, 20.0),
    keep_objects: bool = True,
) -> Vector:
    """float64 [items]: weights for `Weighted`, with mean 1, that even out the objects drawn.

    They minimise, to 1%, KL(uniform || each class's expected share of the objects) over the classes
    in use. Unlike repeat factors, they allow for the common objects that come with each rare one.
    Items without a class keep the weight 1. The result is the same on every processor.

    Args:
        labels: Anything that `Labels` takes.
        ess: The smallest effective sample size of the items that have a class, which is
            1 / (N x sum of p^2). 1 allows no reweighting.
        bounds: The smallest and the largest weight.
        keep_objects: Keep the objects per item at least natural. Without it, crowded items tend to
            be avoided.

    Example:
        >>> data = ef.demo_dataset()
        >>> solved = ef.Weighted(ef.solve_weights(data))
        >>> [round(ef.forecast(each, data).imbalance, 1) for each in (ef.Shuffle(data), solved)]
        [0.9, 0.5]
    """
    ess = checks.positive("ess", ess, 1)
    low, high = checks.pair("bounds", bounds, "(least, greatest)")
    low = checks.number("The least of bounds", low, 0, 1)
    high = high if high == np.inf else checks.number("The greatest of bounds", high, 1)
    keep_objects = checks.flag("keep_objects", keep_objects)
    labels = labels_with_items(labels)

    table = count_table_of(labels)
    weights, labelled = np.ones(len(labels)), np.flatnonzero(table.classes_per_item())
    if np.count_nonzero(labels.item_counts) < 2 or 1 in (ess, low, high):
        return weights
    # Items that have equal counts get equal weights, so one row stands for them all.
    terms = keys.random_bits(0, len(table.classes))[table.labels] * table.counts.astype(np.uint64)
    hashes = np.add.reduceat(terms, table.offsets[labelled])
    _, first, row_of_item, sizes = np.unique(hashes, True, True, True)
    rows = table.take(labelled[first])
    problem = _Problem(rows, sizes / len(labelled), 1 / ess - 1, keep_objects)
    weights[labelled] = problem.solve(max(low, _MIN_WEIGHT), high)[row_of_item]
    return weights


class _Problem:
    """An augmented Lagrangian around `_minimise`, which keeps the bounds itself.

    The unknowns are x = sqrt(mass) x weight, where a distinct row's mass is its share of the items.
    In terms of x, the limit on the effective sample size is a ball, so the problem is well scaled
    at any size.
    """

    def __init__(self, rows: CountTable, mass: Vector, variance: float, keep_objects: bool) -> None:
        self._root, self._radius = np.sqrt(mass), math.sqrt(variance)
        self._keep_objects = keep_objects
        self._rows = rows.cell_items().astype(np.intp)
        self._classes = np.unique(rows.labels, return_inverse=True)[1]
        counts = rows.counts.astype(np.float64)
        self._cells = counts * self._root[self._rows] / _dot(mass[self._rows], counts)
        self._objects = _totals(self._rows, self._cells)

    def solve(self, low: float, high: float) -> Vector:
        root = self._root
        x, multipliers, penalty, worst = root, np.zeros(3), 10.0, np.inf
        for _ in range(_ROUNDS):
            gradient_at = partial(self._gradient, multipliers=multipliers, penalty=penalty)
            x = _minimise(gradient_at, x, low * root, high * root, _TOLERANCE / 10)
            updated = self._next_multipliers(x, multipliers, penalty)
            error = float(np.abs(updated - multipliers).max() / penalty)
            if error < _TOLERANCE:
                return _with_mean_one(x / root, root * root, low, high)
            multipliers, penalty, worst = updated, penalty * (4 if error > worst / 4 else 1), error
        raise ArgumentError(
            f"solve_weights could keep its limits only to {error:.1g}. Pass narrower bounds."
        )

    def _next_multipliers(self, x: Vector, multipliers: Vector, penalty: float) -> Vector:
        """The multipliers of the limits on the mean weight, the spread and the objects per item."""
        spread = x - self._root
        excess = [
            _dot(self._root, spread),
            (_dot(spread, spread) / self._radius - self._radius) / 2,
            1 - _dot(self._objects, x) if self._keep_objects else 0,
        ]
        return np.maximum(multipliers + penalty * np.array(excess), [-np.inf, 0, 0])

    def _gradient(self, x: Vector, multipliers: Vector, penalty: float) -> Vector:
        """Of the Lagrangian, whose objective is -mean(log(each class's share of the objects))."""
        objects = _totals(self._classes, self._cells * x[self._rows])
        updated = self._next_multipliers(x, multipliers, penalty)
        by_class = 1 / objects.sum() - updated[2] - 1 / (len(objects) * objects)
        gradient = _totals(self._rows, self._cells * by_class[self._classes])
        gradient += updated[0] * self._root + updated[1] / self._radius * (x - self._root)
        return gradient


def _totals(groups: NDArray[np.intp], values: Vector) -> Vector:
    return np.asarray(np.bincount(groups, values), np.float64)


def _with_mean_one(weights: Vector, mass: Vector, low: float, high: float) -> Vector:
    """Remove what is left of the mean's error, by a factor that keeps the bounds."""
    small, large = 0.0, 1 / low
    while small < (factor := (small + large) / 2) < large:
        is_light = _dot(mass, np.clip(weights * factor, low, high)) < 1
        small, large = (factor, large) if is_light else (small, factor)
    return np.clip(weights * factor, low, high)


def _dot(first: Vector, second: Vector) -> float:
    return float((first * second).sum())


def _minimise(
    gradient_at: Callable[[Vector], Vector], x: Vector, low: Vector, high: Vector, tolerance: float
) -> Vector:
    """Projected L-BFGS from `x`, until the gradient within the bounds is shorter than `tolerance`.

    It needs no values of the function, whose logarithms would differ between processors.
    """
    gradient = gradient_at(x)
    history: deque[tuple[Vector, Vector, float]] = deque(maxlen=_MEMORY)
    for _ in range(_MAX_STEPS):
        is_free = np.where(gradient > 0, x > low, x < high)
        slope = gradient * is_free
        if _dot(slope, slope) <= tolerance * tolerance:
            break
        direction = _newton_step(slope, history) * is_free
        for _ in range(_MAX_HALVINGS):
            moved = np.clip(x - direction, low, high)
            step, new_gradient = moved - x, gradient_at(moved)
            before, after = _dot(gradient, step), _dot(new_gradient, step)
            # The mean of the slopes at the step's two ends estimates what it gained.
            if before < 0 and after <= -0.8 * before:
                break
            direction /= 2
        else:
            break
        if after > before:
            history.append((step, (new_gradient - gradient) * (step != 0), after - before))
        x, gradient = moved, new_gradient
    return x


def _newton_step(slope: Vector, history: Sequence[tuple[Vector, Vector, float]]) -> Vector:
    """L-BFGS's two loops, over the latest (step, change of gradient, their dot product)."""
    direction, factors = slope.copy(), []
    for step, change, product in reversed(history):
        factors.append(_dot(step, direction) / product)
        direction -= factors[-1] * change
    if history:
        _, change, product = history[-1]
        direction *= product / _dot(change, change)
    for step, change, product in history:
        direction += (factors.pop() - _dot(change, direction) / product) * step
    return direction

"""Item weights that make the objects drawn as even as they can be."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError
from evenfeed.labels.counts import CountTable
from evenfeed.labels.labels import count_table_of
from evenfeed.sampling.strategies.descent import Vector, dot, minimise
from evenfeed.sampling.strategies.strategy import labels_with_items

# This keeps every class's share above 0, so that its logarithm is finite.
_MIN_WEIGHT = 1e-6
_TOLERANCE = 2e-5
_ROUNDS = 40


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
    examples, row_of_item, sizes = _distinct_rows(table, labelled)
    problem = _Problem(table.take(examples), sizes / len(labelled), 1 / ess - 1, keep_objects)
    weights[labelled] = problem.solve(max(low, _MIN_WEIGHT), high)[row_of_item]
    return weights


def _distinct_rows(table: CountTable, items: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
    """Group the items that have equal counts, since they get equal weights.

    Returns an item of each distinct row, each item's distinct row, and how many items have each.
    """
    terms = keys.random_bits(0, len(table.classes))[table.labels] * table.counts.astype(np.uint64)
    hashes = np.add.reduceat(terms, table.offsets[items])
    _, first, row_of_item, sizes = np.unique(hashes, True, True, True)
    return items[first], row_of_item, sizes


class _Problem:
    """An augmented Lagrangian around `minimise`, which keeps the bounds itself.

    The unknowns are x = sqrt(mass) x weight, where a distinct row's mass is its share of the items.
    In terms of x, the limit on the effective sample size is a ball, so the problem is well scaled
    at any size. SciPy's sparse products are avoided, since some processors fuse their roundings.
    """

    def __init__(self, rows: CountTable, mass: Vector, variance: float, keep_objects: bool) -> None:
        self._root, self._radius = np.sqrt(mass), math.sqrt(variance)
        self._keep_objects = keep_objects
        self._rows = rows.cell_items().astype(np.intp)
        self._classes = np.unique(rows.labels, return_inverse=True)[1]
        counts = rows.counts.astype(np.float64)
        self._cells = counts * self._root[self._rows] / dot(mass[self._rows], counts)
        self._objects = _totals(self._rows, self._cells)

    def solve(self, low: float, high: float) -> Vector:
        root = self._root
        x, multipliers, penalty, worst = root, np.zeros(3), 10.0, np.inf
        for _ in range(_ROUNDS):
            gradient_at = partial(self._gradient, multipliers=multipliers, penalty=penalty)
            x = minimise(gradient_at, x, low * root, high * root, _TOLERANCE / 10)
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
            dot(self._root, spread),
            (dot(spread, spread) / self._radius - self._radius) / 2,
            1 - dot(self._objects, x) if self._keep_objects else 0,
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
        is_light = dot(mass, np.clip(weights * factor, low, high)) < 1
        small, large = (factor, large) if is_light else (small, factor)
    return np.clip(weights * factor, low, high)

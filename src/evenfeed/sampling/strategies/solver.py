"""Item weights that make the objects drawn as even as they can be."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from threadpoolctl import threadpool_limits

from evenfeed.core import checks, keys
from evenfeed.core.errors import warn
from evenfeed.labels.counts import CountTable
from evenfeed.labels.labels import count_table_of
from evenfeed.sampling.strategies.strategy import labels_with_items

Vector = NDArray[np.float64]

# This keeps every class's share above 0, so that its logarithm is finite.
_LEAST_WEIGHT = 1e-6
_TOLERANCE = 2e-5
_ROUNDS = 40
# L-BFGS-B's tolerance is relative only for values above 1, so the objective is scaled up.
_OBJECTIVE_SCALE = 1e6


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
    Items without a class keep the weight 1.

    Args:
        labels: Anything that `Labels` takes.
        ess: The least effective sample size, 1 / (N x sum of p^2). 1 allows no reweighting.
        bounds: The least and the greatest weight.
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
    # `ess` limits the variance of the weights. Items without a class keep the weight 1, so the
    # others may use all of it.
    variance = (1 / ess - 1) * len(labels) / len(labelled)
    examples, row_of_item, sizes = _distinct_rows(table, labelled)
    rows = labels.counts[examples][:, np.flatnonzero(labels.item_counts)]
    # BLAS adds in another order on another number of threads, and processes must agree.
    with threadpool_limits(1, "blas"):
        problem = _Problem(rows, sizes / len(labelled), variance, keep_objects)
        weights[labelled] = problem.solve(max(low, _LEAST_WEIGHT), high)[row_of_item]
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
    """An augmented Lagrangian around L-BFGS-B, which keeps the bounds itself.

    The unknowns are x = sqrt(mass) x weight, where a distinct row's mass is its share of the items.
    In terms of x, the limit on the effective sample size is a ball, so the problem is well scaled
    at any size.
    """

    def __init__(self, rows: Any, mass: Vector, variance: float, keep_objects: bool) -> None:
        self._root = root = np.sqrt(mass)
        self._radius = float(np.sqrt(variance))
        self._keep_objects = keep_objects
        self._rows = rows.multiply(root[:, None] / (mass @ rows.sum(axis=1))).tocsr()
        self._objects: Vector = self._rows.sum(axis=1)

    def solve(self, low: float, high: float) -> Vector:
        root = self._root
        x, multipliers, penalty, worst = root.copy(), np.zeros(3), 100.0, np.inf
        for _ in range(_ROUNDS):
            x = optimize.minimize(
                self._lagrangian,
                x,
                (multipliers, penalty),
                "L-BFGS-B",
                jac=True,
                bounds=optimize.Bounds(low * root, high * root),
                options={"maxcor": 6, "ftol": 1e-10, "gtol": 1e-5, "maxiter": 1000},
            ).x
            updated = self._next_multipliers(x, multipliers, penalty)
            error = float(np.abs(updated - multipliers).max() / penalty)
            if error < _TOLERANCE:
                break
            multipliers, penalty, worst = updated, penalty * (4 if error > worst / 4 else 1), error
        else:
            warn(f"solve_weights did not converge: its limits hold only to {error:.1g}.")
        return _with_mean_one(x / root, root**2, low, high)

    def _next_multipliers(self, x: Vector, multipliers: Vector, penalty: float) -> Vector:
        """The multipliers of the limits on the mean weight, the spread and the objects per item."""
        spread = x - self._root
        excess = [
            self._root @ spread,
            (spread @ spread - self._radius**2) / (2 * self._radius),
            1 - self._objects @ x if self._keep_objects else 0,
        ]
        return np.maximum(multipliers + penalty * np.array(excess), [-np.inf, 0, 0])

    def _lagrangian(self, x: Vector, multipliers: Vector, penalty: float) -> tuple[float, Vector]:
        objects = self._rows.T @ x
        total, updated = objects.sum(), self._next_multipliers(x, multipliers, penalty)
        value = -np.log(objects * (len(objects) / total)).mean()
        gradient = self._rows @ (1 / total - updated[2] - 1 / (len(objects) * objects))
        gradient += updated[0] * self._root + updated[1] / self._radius * (x - self._root)
        value += (updated - multipliers) @ (updated + multipliers) / (2 * penalty)
        return value * _OBJECTIVE_SCALE, gradient * _OBJECTIVE_SCALE


def _with_mean_one(weights: Vector, mass: Vector, low: float, high: float) -> Vector:
    """Remove what is left of the mean's error, by a factor that keeps the bounds."""
    factor = optimize.brentq(lambda f: mass @ np.clip(weights * f, low, high) - 1, 0, 1 / low)
    return np.clip(weights * factor, low, high)

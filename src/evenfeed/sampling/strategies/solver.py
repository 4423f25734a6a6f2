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

_LEAST_WEIGHT = 1e-6  # keeps every class's share above 0, and so its logarithm finite
_FEASIBLE = 2e-5
_ROUNDS = 40
_MAGNIFICATION = 1e6  # L-BFGS-B's tolerance is relative only for values above 1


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
    # Items without a class have their part of the sum of squares, which leaves this for the rest.
    variance = (1 / ess - 1) * len(labels) / len(labelled)
    examples, kind_of, sizes = _kinds(table, labelled)
    rows = labels.counts[examples][:, np.flatnonzero(labels.item_counts)]
    # BLAS adds in another order on another number of threads, and processes must agree.
    with threadpool_limits(1, "blas"):
        problem = _Problem(rows, sizes / len(labelled), variance, keep_objects)
        weights[labelled] = problem.solve(max(low, _LEAST_WEIGHT), high)[kind_of]
    return weights


def _kinds(table: CountTable, items: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
    """Items with equal rows share one weight: an example of each kind, each item's, and sizes."""
    terms = keys.random_bits(0, len(table.classes))[table.labels] * table.counts.astype(np.uint64)
    hashes = np.add.reduceat(terms, table.offsets[items])
    _, first, kind_of, sizes = np.unique(hashes, True, True, True)
    return items[first], kind_of, sizes


class _Problem:
    """An augmented Lagrangian around L-BFGS-B, which keeps the bounds itself.

    The unknowns are x = sqrt(mass) x weight, where a kind's mass is its share of the items. In them
    the limit on the effective sample size is a ball, so the problem is well scaled at any size.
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
            pulls = self._pulls(x, multipliers, penalty)
            error = float(np.abs(pulls - multipliers).max() / penalty)
            if error < _FEASIBLE:
                break
            multipliers, penalty, worst = pulls, penalty * (4 if error > worst / 4 else 1), error
        else:
            warn(f"solve_weights did not converge: its limits hold only to {error:.1g}.")
        return _with_mean_one(x / root, root**2, low, high)

    def _pulls(self, x: Vector, multipliers: Vector, penalty: float) -> Vector:
        """How hard each constraint pulls: the mean weight, the spread, and the objects per item."""
        spread = x - self._root
        excess = [
            self._root @ spread,
            (spread @ spread - self._radius**2) / (2 * self._radius),
            1 - self._objects @ x if self._keep_objects else 0,
        ]
        return np.maximum(multipliers + penalty * np.array(excess), [-np.inf, 0, 0])

    def _lagrangian(self, x: Vector, multipliers: Vector, penalty: float) -> tuple[float, Vector]:
        objects = self._rows.T @ x
        total, pulls = objects.sum(), self._pulls(x, multipliers, penalty)
        value = -np.log(objects * (len(objects) / total)).mean()
        gradient = self._rows @ (1 / total - pulls[2] - 1 / (len(objects) * objects))
        gradient += pulls[0] * self._root + pulls[1] / self._radius * (x - self._root)
        value += (pulls - multipliers) @ (pulls + multipliers) / (2 * penalty)
        return value * _MAGNIFICATION, gradient * _MAGNIFICATION


def _with_mean_one(weights: Vector, mass: Vector, low: float, high: float) -> Vector:
    """Remove what is left of the mean's error, by a factor that keeps the bounds."""
    factor = optimize.brentq(lambda f: mass @ np.clip(weights * f, low, high) - 1, 0, 1 / low)
    return np.clip(weights * factor, low, high)

"""What is kept of a run: enough to score it on all items, and again without some of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FOLDS = 20
NO_FOLD = -1

Figures = dict[str, NDArray[np.float64]]
"""Each metric's figure for each class, or NaN. The first is the main one."""


class Tally(NamedTuple):
    without: Callable[[int], Figures]
    """The figures when the items of this fold are left out."""
    accuracy: float = math.nan
    notes: Sequence[str] = ()


def folds_of(count: int) -> NDArray[np.int8]:
    """Each item's fold. They are dealt at random, since items are often sorted by class."""
    return (np.random.default_rng(0).permutation(count) % FOLDS).astype(np.int8)


def ratios(metric: str, hits: NDArray[Any], totals: NDArray[Any]) -> Callable[[int], Figures]:
    """`Tally.without` for a metric that divides two sums, each given as [FOLDS, classes]."""

    def without(fold: int) -> Figures:
        kept = np.arange(FOLDS) != fold
        with np.errstate(invalid="ignore"):
            return {metric: hits[kept].sum(axis=0) / totals[kept].sum(axis=0)}

    return without

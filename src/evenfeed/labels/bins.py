"""Classes for the ranges of a regression target."""

import itertools
import numbers
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.data.ids import MAX_CLASSES, native
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.counts import CountTable, Occurrences
from evenfeed.labels.encoding import is_missing


def binned(given: Any, bins: Any) -> CountTable:
    values = _numbers("values", given, "a number for each item")
    is_known = ~np.isnan(values)
    if isinstance(bins, numbers.Number):
        count, finite = checks.integer("bins", bins, 1, MAX_CLASSES), values[np.isfinite(values)]
        # The edges are the decimals that their names show: linspace would give 0.30000000000000004.
        ends = (finite.min(), finite.max()) if len(finite) else (0, 0)
        low, high = (Fraction(str(end)) for end in ends)
        edges = np.unique([float(low + (high - low) * n / count) for n in range(count + 1)])
        edges = edges if low < high else edges.repeat(2)
    else:
        edges = _numbers("bins", bins, "a number of bins, or a list of their edges")
        edges = edges.astype(str).astype(np.float64)
        if len(edges) < 2 or not (edges[:-1] < edges[1:]).all():
            raise ArgumentError(f"bins must be two or more rising edges, got {checks.show(bins)}.")
    limits = edges.astype(values.dtype)  # In float32, 0.7 is less than in float64.
    for item in np.flatnonzero((values < limits[0]) | (values > limits[-1]))[:1]:
        raise ArgumentError(
            f"values[{item}] is {values[item]:g}, outside the bins from {edges[0]:g} to "
            f"{edges[-1]:g}. Give edges that begin with -np.inf or end with np.inf."
        )
    labels = np.where(is_known, limits[1:-1].searchsorted(values, "right"), -1)
    return Occurrences(_bin_names(edges), labels).counted()


def _numbers(name: str, given: Any, wanted: str) -> NDArray[Any]:
    """With NaN for whatever is missing."""
    array = to_numpy(given) if hasattr(given, "shape") and not np.ma.is_masked(given) else None
    if array is None or array.dtype.kind not in "biuf":
        entries = map(native, checks.sequence(name, native(given), wanted))
        listed = [entry.as_py() if hasattr(entry, "as_py") else entry for entry in entries]
        try:
            array = np.array([np.nan if is_missing(each) else each for each in listed], np.float64)
        except (TypeError, ValueError, OverflowError):
            array = None
    if array is None or not array.ndim or array.shape[1:] not in ((), (1,)):
        raise ArgumentTypeError(f"{name} must be {wanted}, got {checks.show(given)}.")
    return array.astype(np.float32 if array.dtype == np.float32 else np.float64).ravel()


def _bin_names(edges: NDArray[np.float64]) -> tuple[str, ...]:
    """With as many digits as tell the edges apart."""
    for digits in range(6, 18):
        texts = [f"{float(f'{edge:.{digits}g}')}".removesuffix(".0") for edge in edges.tolist()]
        if len(set(texts)) == len(np.unique(edges)):
            break
    *names, last = (f"[{low}, {high}" for low, high in itertools.pairwise(texts))
    return (*(f"{name})" for name in names), f"{last}]")

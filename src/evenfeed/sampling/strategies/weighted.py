"""Sampling by a weight per item."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.hashing import digest
from evenfeed.core.keys import Purpose
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.inputs import checked_keys
from evenfeed.sampling.strategies.loops import Int64
from evenfeed.sampling.strategies.rounding import Repeats, snap
from evenfeed.sampling.strategies.strategy import Strategy, checked_epoch_size, epoch_key


class Weighted(Strategy):
    """Each item floor or ceil of its expected count, and that count on average, in random order.

    Args:
        weights: One per item, not per class: finite, at least 0, and on any scale.
            `solve_weights` makes them from labels.
        epoch_size: Items per epoch. By default, as many as there are weights.
        keys: The items' names, such as `labels.keys`, for a sampler that yields keys.

    Example:
        >>> np.bincount(ef.Weighted([1, 1, 4], epoch_size=12).plan(1)).tolist()
        [2, 2, 8]
    """

    def __init__(self, weights: Any, *, epoch_size: int | None = None, keys: Any = None) -> None:
        expected = _checked_weights(weights)
        super().__init__(len(expected))
        self._keys = None if keys is None else _distinct_keys(keys, len(expected))
        self._epoch_size = checked_epoch_size(epoch_size, len(expected))
        expected /= expected.max()  # This keeps the sum from overflowing.
        expected *= self._epoch_size / expected.sum()
        self._repeats = Repeats(snap(expected), self._epoch_size)

    def __repr__(self) -> str:
        return f"<Weighted: {self._item_count:,} items, {self._epoch_size:,} per epoch>"

    def _plan_length(self, batch_size: int) -> int:
        return self._epoch_size

    def plan(self, batch_size: int, *, seed: int = 0, epoch: int = 0) -> Int64:
        return self._repeats.plan(epoch_key(seed, epoch, Purpose.ORDER))

    @cached_property
    def _identity(self) -> str:
        weights = digest(self._repeats.floors, self._repeats.fractions)
        return f"Weighted(weights={weights}, epoch_size={self._epoch_size})"


def _distinct_keys(keys: Any, item_count: int) -> NDArray[Any]:
    names = checked_keys(keys)
    if len(names) != item_count:
        raise ArgumentError(
            f"keys has {len(names):,} names for {item_count:,} weights. Give one for each."
        )
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ArgumentError(f"keys has {checks.show(name)} {count} times. Name each item once.")
    return np.array(names, object)


def _checked_weights(weights: Any) -> NDArray[np.float64]:
    """Validate the weights, and return a float64 copy."""
    wanted = "weights must be a list or 1-D array with a number for each item"
    try:
        array = to_numpy(weights)
    except ValueError as error:
        raise ArgumentError(f"{wanted}, got {checks.show(weights)}.") from error
    if array.ndim not in (1, 2) or array.shape[1:] not in ((), (1,)) or not array.size:
        raise ArgumentError(f"{wanted}, got {checks.show(weights)}, of shape {list(array.shape)}.")
    array = array.reshape(-1)
    if array.dtype.kind not in "biuf":
        for item, value in enumerate(array.tolist()):
            checks.number(f"weights[{item}]", value)
    real = array.astype(np.float64)
    for item in np.flatnonzero(~((real >= 0) & (real < np.inf)))[:1]:
        raise ArgumentError(f"weights[{item}] is {real[item]}. Each must be finite and at least 0.")
    if not real.any():
        raise ArgumentError("weights are all zero. At least one must be above 0.")
    return real

"""Sampling by a weight per item."""

import base64
from collections import Counter
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.hashing import digest
from evenfeed.core.keys import Purpose
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.inputs import checked_keys, in_order_of
from evenfeed.sampling.strategies.loops import Int64
from evenfeed.sampling.strategies.rounding import Repeats, snap
from evenfeed.sampling.strategies.strategy import Change, Strategy, checked_epoch_size, epoch_key


class Weighted(Strategy):
    """Each item floor or ceil of its expected count, and that count on average, in random order.

    Args:
        weights: One per item, not per class: finite, at least 0, and on any scale.
            `solve_weights` makes them from labels.
        epoch_size: Items per epoch. By default, as many as there are weights.
        keys: The items' names, such as `labels.keys`, for a sampler that yields keys. A pandas
            Series of weights whose index has them may be in any order.

    Example:
        >>> np.bincount(ef.Weighted([1, 1, 4], epoch_size=12).plan(1)).tolist()
        [2, 2, 8]
    """

    _revisable = "weights"

    def __init__(self, weights: Any, *, epoch_size: int | None = None, keys: Any = None) -> None:
        names = None if keys is None else _distinct_keys(keys)
        expected = checked_weights(in_order_of(names, weights, "weights"))
        if names is not None and len(names) != len(expected):
            raise ArgumentError(
                f"keys has {len(names):,} names for {len(expected):,} weights. Give one for each."
            )
        super().__init__(len(expected))
        self._keys = names
        self._epoch_size = checked_epoch_size(epoch_size, len(expected))
        self._repeats = self._repeats_of(expected)

    def __repr__(self) -> str:
        changed = f", new weights from epoch {self._changes[-1].epoch}" if self._changes else ""
        return f"<Weighted: {self._item_count:,} items{changed}, {self._epoch_size:,} per epoch>"

    def plan(self, batch_size: int, *, seed: int = 0, epoch: int = 0) -> Int64:
        begun = [change.prepared for change in self._changes if change.epoch <= epoch]
        if (repeats := begun[-1] if begun else self._repeats) is None:
            raise ArgumentError(
                f"The weights of epoch {epoch} are no longer kept, since set_weights has replaced "
                "them twice. Load a state of that epoch, or call set_weights again."
            )
        return repeats.plan(epoch_key(seed, epoch, Purpose.ORDER))

    def _repeats_of(self, weights: NDArray[np.float64]) -> Repeats:
        """Overwrites `weights`."""
        weights /= weights.max()  # This keeps the sum from overflowing.
        weights *= self._epoch_size / weights.sum()
        return Repeats(snap(weights), self._epoch_size)

    def _change(self, epoch: int, value: Any) -> Change:
        """None stands for weights that are no longer kept."""
        if value is None:
            return Change(epoch, {"weights": None}, None)
        value = checked_weights(in_order_of(self._keys, value, "weights"))
        if len(value) != self._item_count:
            raise ArgumentError(
                f"weights has {len(value):,} numbers for {self._item_count:,} items. Give one "
                "for each item, also for those that this epoch or this rank did not see."
            )
        text = base64.b64encode(value.astype("<f8").tobytes()).decode()
        return Change(epoch, {"weights": text}, self._repeats_of(value))

    def _saved_value(self, saved: Any) -> NDArray[np.float64] | None:
        if (text := saved["weights"]) is None:
            return None
        return np.frombuffer(base64.b64decode(text), "<f8")

    def _with_changes(self, *changes: Change) -> Self:
        # A run may set them in each of a hundred epochs, and a state must not grow with that.
        if len(changes) > 2:
            changes = self._change(changes[0].epoch, None), *changes[-2:]
        return super()._with_changes(*changes)

    @cached_property
    def _identity(self) -> str:
        weights = digest(self._repeats.floors, self._repeats.fractions)
        return f"Weighted(weights={weights}, epoch_size={self._epoch_size})"


def _distinct_keys(keys: Any) -> NDArray[Any]:
    names = checked_keys(keys)
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ArgumentError(f"keys has {checks.show(name)} {count} times. Name each item once.")
    return np.array(names, object)


def checked_weights(weights: Any) -> NDArray[np.float64]:
    """Validate the weights, and return a float64 copy."""
    wanted = "weights must be a list or 1-D array with a number for each item"
    if np.ma.is_masked(weights):
        raise ArgumentError(f"{wanted}, and some are masked. Pass weights.filled(0) to skip those.")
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

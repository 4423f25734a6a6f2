"""Holding a user's `plan` to the rules that ranks, resuming and forecasts rely on."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.conversion import to_numpy


class OwnPlans:
    """Makes and checks the plans of one strategy, and remembers how long its epoch 0 is."""

    def __init__(self, name: str, item_count: int) -> None:
        self._name, self._item_count = name, item_count
        self._lengths: dict[tuple[int, int], int] = {}

    def make(
        self, plan: Callable[..., Any], batch_size: int, seed: int, epoch: int
    ) -> NDArray[np.int64]:
        # Ranks never compare their plans, so only a second call can show that they would differ.
        items, again = (
            self._as_indices(plan(batch_size, seed=seed, epoch=epoch)) for _ in range(2)
        )
        if not np.array_equal(items, again):
            raise ArgumentError(
                f"{self._name}.plan gave two different plans for epoch {epoch}, so ranks and "
                "resumed runs would disagree. Draw only from np.random.default_rng([seed, epoch]), "
                "and change nothing in plan."
            )
        if (batch_size, seed) not in self._lengths:
            first = self.make(plan, batch_size, seed, 0) if epoch else items
            self._lengths[batch_size, seed] = len(first)
        if len(items) != (length := self._lengths[batch_size, seed]):
            raise ArgumentError(
                f"{self._name}.plan has the length {len(items):,} in epoch {epoch}, and {length:,} "
                "in epoch 0. All epochs must be equally long, so repeat or leave out items, as "
                f"np.resize(items, {length}) does."
            )
        return items

    def _as_indices(self, plan: object) -> NDArray[np.int64]:
        """A copy, since the strategy may use its array again."""
        items = np.empty(0)
        with suppress(ValueError):  # NumPy refuses lists of uneven batches.
            items = to_numpy(plan)
        if items.ndim != 1 or not items.size or items.dtype.kind not in "iu":
            raise ArgumentError(
                f"{self._name}.plan must return one flat list or array of item indices, which are "
                f"integers, with at least one. It returned {checks.show(plan)}."
            )
        if len(bad := items[(items < 0) | (items >= self._item_count)]):
            raise ArgumentError(
                f"{self._name}.plan has the index {bad[0]}, which is out of range: the strategy "
                f"was made for {self._item_count:,} items, numbered from 0."
            )
        return items.astype(np.int64)

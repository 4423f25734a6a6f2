"""Dealing batches of similar lengths to the ranks, as a pure function of the epoch."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.hashing import digest
from evenfeed.core.keys import Purpose
from evenfeed.sampling.length_batching import Batches, batches_by_length, length_ranks
from evenfeed.sampling.lengths import checked_lengths, item_name
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.schedule import BaseSchedule, Step
from evenfeed.sampling.strategies.strategy import Strategy, epoch_key, plan_length


class LengthSchedule(BaseSchedule):
    """A step is a round, in which each rank takes the next batch of the epoch.

    A state counts batches and not rounds. So on another number of ranks, the rounds of the resumed
    epoch may begin a few batches into it.
    """

    size_field = "budget"

    def __init__(
        self,
        strategy: Strategy,
        lengths: Any,
        budget: float,
        *,
        seed: int,
        ranks: Ranks,
        steps: int | None,
    ) -> None:
        super().__init__(strategy, seed, ranks)
        if strategy._needs_batch_size:
            raise ArgumentError(
                f"This {type(strategy).__name__} arranges whole batches, and a LengthSampler would "
                "take them apart. Use ef.Balanced(labels) without per_class, or a BatchSampler."
            )
        self._lengths = checked_lengths(lengths, strategy._item_count, strategy._keys)
        self.budget = checks.positive("budget", budget)
        self._refuse_long_items()
        if not plan_length(strategy, 1, self.seed):
            raise ArgumentError(f"strategy has no items to batch: {strategy!r}.")
        self.fixed_steps = (
            None if steps is None else checks.integer("steps", steps, 1, checks.MAX_EPOCH_ITEMS)
        )
        self._length_ranks = length_ranks(self._lengths)
        self._resumed = Step(-1, 0)
        self._latest: tuple[int, Batches] | None = None
        self._batch_counts: dict[int, int] = {}

    def identity(self) -> dict[str, Any]:
        return {"lengths": self._fingerprint, "budget": self.budget}

    def steps_in(self, epoch: int) -> int:
        if self.fixed_steps:
            return self.fixed_steps
        count = self._batch_counts.get(epoch) or len(self._batches(epoch).starts)
        return max(-(-(count - self._offset(epoch)) // self.ranks.place().world_size), 1)

    def saved_step(self, step: Step) -> int:
        return step.number * self.ranks.place().world_size + self._offset(step.epoch)

    def check_saved_step(self, state: Mapping[str, Any]) -> int:
        checks.positive("The state's budget", state.get("budget"))
        return checks.integer("The state's step", state.get("step"))

    def resume(self, saved: Step, state: Mapping[str, Any]) -> Step:
        epoch, taken = saved
        if taken and state["budget"] != self.budget:
            before = len(self._make_batches(epoch, state["budget"]).starts)
            taken = taken * len(self._batches(epoch).starts) // before
        if taken and not self.fixed_steps and taken >= len(self._batches(epoch).starts):
            epoch, taken = epoch + 1, 0
        rounds, offset = divmod(taken, self.ranks.place().world_size)
        self._resumed = Step(epoch, offset)
        return Step(epoch, rounds)

    def forget_resume(self) -> None:
        self._resumed = Step(-1, 0)

    def own_batches(self, first: Step, end: int) -> Batches:
        """This rank's batches from `first` up to step `end`. Past the last, they start again."""
        (rank, world_size), (items, starts, ends) = self.ranks.place(), self._batches(first.epoch)
        numbers = np.arange(first.number, end) * world_size + self._offset(first.epoch) + rank
        numbers %= len(starts)
        return Batches(items, starts[numbers], ends[numbers])

    def _drop_plans(self) -> None:
        self._latest, self._batch_counts = None, {}

    def _offset(self, epoch: int) -> int:
        return self._resumed.number if epoch == self._resumed.epoch else 0

    def _batches(self, epoch: int) -> Batches:
        latest = self._latest
        if latest is None or latest[0] != epoch:
            # Free the old epoch first, so that two are never in memory together.
            latest = self._latest = None
            latest = self._latest = epoch, self._make_batches(epoch, self.budget)
            self._batch_counts[epoch] = len(latest[1].starts)
        return latest[1]

    def _make_batches(self, epoch: int, budget: float) -> Batches:
        plan = self.strategy.plan(1, seed=self.seed, epoch=epoch)
        key = epoch_key(self.seed, epoch, Purpose.BATCH)
        return batches_by_length(plan, self._lengths, self._length_ranks, budget, key)

    @cached_property
    def _fingerprint(self) -> str:
        return digest(self._lengths)

    def _refuse_long_items(self) -> None:
        lengths = self._lengths
        if len(long := np.flatnonzero(lengths > self.budget)):
            raise ArgumentError(
                f"{len(long):,} of {len(lengths):,} items are longer than budget={self.budget:g}. "
                f"The first is {item_name(long[0], self.strategy._keys)}, with "
                f"{lengths[long[0]]:g}. Give the budget in the lengths' own unit, and raise it to "
                f"at least {lengths.max()}, or leave those items out of the labels."
            )

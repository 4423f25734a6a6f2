"""Batches of similar lengths, for speech and text. Any change here changes users' batches.

The plan is sorted by length a window at a time. Sorting all of it would pad least, but would put
the copies of a repeated item into one batch, and give much the same batches in every epoch.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.grouping import stable_order
from evenfeed.core.hashing import digest
from evenfeed.core.kernels import kernel_when_large
from evenfeed.core.keys import Purpose, permutation
from evenfeed.sampling.hosts import lightning
from evenfeed.sampling.hosts.passes import Pass
from evenfeed.sampling.lengths import Lengths, checked_lengths, item_name
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.samplers import SamplerBase, checked_strategy, names_of
from evenfeed.sampling.schedule import BaseSchedule, Step
from evenfeed.sampling.strategies.loops import Int64
from evenfeed.sampling.strategies.strategy import Strategy, epoch_key, plan_length

_BATCHES_PER_WINDOW = 64
_MIN_WINDOW = 2048


class Batches(NamedTuple):
    """Batch b of an epoch is items[starts[b] : ends[b]]."""

    items: Int64
    starts: Int64
    ends: Int64


class LengthSchedule(BaseSchedule[Batches]):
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
        self._lengths = lengths = checked_lengths(lengths, strategy._item_count, strategy._keys)
        self.budget = checks.positive("budget", budget)
        if len(long := np.flatnonzero(lengths > self.budget)):
            raise ArgumentError(
                f"{len(long):,} of {len(lengths):,} items are longer than budget={self.budget:g}. "
                f"The first is {item_name(long[0], strategy._keys)}, with "
                f"{lengths[long[0]]:g}. Give the budget in the lengths' own unit, and raise it to "
                f"at least {lengths.max()}, or leave those items out of the labels."
            )
        if not plan_length(strategy, 1, self.seed):
            raise ArgumentError(f"strategy has no items to batch: {strategy!r}.")
        self.fixed_steps = (
            None if steps is None else checks.integer("steps", steps, 1, checks.MAX_EPOCH_ITEMS)
        )
        # Whole numbers in the order of the lengths sort faster than they do.
        self._length_ranks = np.unique(lengths, return_inverse=True)[1].astype(np.int32)
        self._resumed = Step(-1, 0)
        self._batch_counts: dict[int, int] = {}

    def __str__(self) -> str:
        return f"a budget of {self.budget:g}, {self.strategy!r}"

    def use(self, strategy: Strategy) -> None:
        if strategy is not self.strategy:
            self._batch_counts = {}
        super().use(strategy)

    def identity(self) -> dict[str, Any]:
        return {"lengths": self._fingerprint, "budget": self.budget}

    def steps_in(self, epoch: int) -> int:
        if self.fixed_steps:
            return self.fixed_steps
        count = self._batch_counts.get(epoch) or len(self._plan(epoch).starts)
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
            taken = taken * len(self._plan(epoch).starts) // before
        if taken and not self.fixed_steps and taken >= len(self._plan(epoch).starts):
            epoch, taken = epoch + 1, 0
        rounds, offset = divmod(taken, self.ranks.place().world_size)
        self._resumed = Step(epoch, offset)
        return Step(epoch, rounds)

    def forget_resume(self) -> None:
        self._resumed = Step(-1, 0)

    def own_batches(self, first: Step, end: int) -> Batches:
        """This rank's batches from `first` up to step `end`. Past the last, they start again."""
        (rank, world_size), (items, starts, ends) = self.ranks.place(), self._plan(first.epoch)
        numbers = np.arange(first.number, end) * world_size + self._offset(first.epoch) + rank
        numbers %= len(starts)
        return Batches(items, starts[numbers], ends[numbers])

    def _offset(self, epoch: int) -> int:
        return self._resumed.number if epoch == self._resumed.epoch else 0

    def _make_plan(self, epoch: int) -> Batches:
        batches = self._make_batches(epoch, self.budget)
        self._batch_counts[epoch] = len(batches.starts)
        return batches

    def _make_batches(self, epoch: int, budget: float) -> Batches:
        """Each draw of the plan once, in batches with count x longest <= budget, in keyed order."""
        plan = self.strategy.plan(1, seed=self.seed, epoch=epoch)
        drawn = self._lengths[plan]
        # A running sum adds in one order on every processor, and ranks must agree.
        filled = float(np.cumsum(drawn)[-1]) / budget
        windows = max(1, min(int(filled / _BATCHES_PER_WINDOW), len(plan) // _MIN_WINDOW))
        edges = np.arange(windows + 1) * len(plan) // windows
        for start, end in pairwise(edges.tolist()):
            items, own = plan[start:end], drawn[start:end]
            order = stable_order(self._length_ranks[items])
            order = order[_spread_copies(items[order], own[order] / budget)]
            items[:], own[:] = items[order], own[order]

        is_first = np.zeros(len(plan), np.uint8)
        is_first[edges[:-1]] = 1
        _mark_batches(len(plan), drawn, budget, is_first)
        starts = np.flatnonzero(is_first)
        order = permutation(epoch_key(self.seed, epoch, Purpose.BATCH), len(starts))
        return Batches(plan, starts[order], np.append(starts[1:], len(plan))[order])

    @cached_property
    def _fingerprint(self) -> str:
        return digest(self._lengths)


class LengthSampler(SamplerBase[LengthSchedule]):
    """Lists of indices of similar lengths, for `DataLoader(dataset, batch_sampler=...)`.

    An epoch holds exactly the draws of `strategy.plan(1)`, in batches whose count x longest is at
    most `budget`. Classes stay mixed, and the copies of a repeated item are kept apart. The batches
    come in a keyed order that is the same for any number of ranks, which take them in turn. The
    last round is filled from the epoch's start, so that all ranks take equally many steps.

    Args:
        strategy: Which items an epoch holds, such as `ef.Balanced(labels, lengths=lengths)`. It
            cannot be `Capped`, or have `per_class`.
        lengths: [items], each at least 0, in any unit. `ef.load_lengths` reads them.
        budget: The most that one rank's batch holds once it is padded, in that unit.
        seed: Keys the order. Give every rank the same.
        rank: By default, read from the running job.
        world_size: As for `BatchSampler`.
        keys: Yield the items' keys instead of their indices.
        steps: Cut every epoch to this many batches a rank, or fill it from its own start. Give it
            for a host that reads `len` only once, since epochs differ by a few batches.

    Example:
        >>> seconds = np.array([1, 8, 1, 8, 1, 1])
        >>> sampler = ef.LengthSampler(ef.Shuffle(6), seconds, budget=16)
        >>> sorted(seconds[batch].tolist() for batch in sampler)
        [[1, 1, 1, 1], [8, 8]]
    """

    def __init__(
        self,
        strategy: Strategy,
        lengths: Any,
        budget: float,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | str | None = None,
        keys: bool = False,
        steps: int | None = None,
    ) -> None:
        strategy, ranks = checked_strategy(strategy), Ranks(rank, world_size, host_may_shard=True)
        schedule = LengthSchedule(strategy, lengths, budget, seed, ranks, steps)
        super().__init__(schedule, budget=budget, rank=rank, world_size=world_size, steps=steps)
        self._names = names_of(strategy) if checks.flag("keys", keys) else None

    @property
    def batch_size(self) -> None:
        """None, which tells Accelerate that the batches vary in size."""

    @property
    def sampler(self) -> SimpleNamespace:
        """As for `BatchSampler`."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def _length(self) -> int:
        steps = super()._length()
        if self._schedule.fixed_steps is None:
            lightning.refuse_varying_length(steps)
        return steps

    def _items(self, steps: Pass) -> Iterator[list[Any]]:
        items, starts, ends = self._schedule.own_batches(steps.progress.first, steps.progress.end)
        # A memoryview gives Python's integers one at a time, so the first batch need not wait.
        for start, end in zip(starts.data, ends.data, strict=True):
            batch = items[start:end]
            steps.advance()
            yield (batch if self._names is None else self._names[batch]).tolist()


def _spread_copies(items: Int64, shares: Lengths) -> Int64:
    """An order that moves the nth copy of an item n batches up, in a window sorted by length.

    A short item among longer ones pads only its own row. Copies that would pass the window's end
    go round again, so that an item with many of them is spread over all the longer batches.

    Args:
        items: The window, shortest first.
        shares: Each one's length, as a share of the budget.
    """
    by_item, places = stable_order(items), np.arange(len(items))
    is_copy = np.diff(items[by_item], prepend=-1) == 0
    if not is_copy.any():
        return places
    originals = np.maximum.accumulate(np.where(is_copy, 0, places))
    batches_before = np.cumsum(shares)
    first = batches_before[by_item[originals]]
    room = (batches_before[-1] - first).astype(np.int64) + 1
    batches_before[by_item] = first + (places - originals) % room
    return np.argsort(batches_before, kind="stable")


@kernel_when_large()
def _mark_batches(lengths: Lengths, budget: float, is_first: NDArray[np.uint8]) -> None:
    """Begin a new batch wherever the next item does not fit. The windows are marked already."""
    count, longest = 0, 0.0
    for at in range(len(lengths)):
        count, longest = count + 1, max(longest, lengths[at])
        if is_first[at] or count * longest > budget:
            is_first[at] = 1
            count, longest = 1, lengths[at]

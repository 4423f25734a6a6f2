"""A sampler for items of different lengths, such as speech and text."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from evenfeed.core import checks
from evenfeed.sampling.hosts import lightning
from evenfeed.sampling.hosts.passes import Pass
from evenfeed.sampling.length_schedule import LengthSchedule
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.sampler_base import SamplerBase, checked_strategy, names_of
from evenfeed.sampling.strategies.strategy import Strategy

_BATCHES_PER_CHUNK = 64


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
        strategy = checked_strategy(strategy)
        ranks = Ranks(rank, world_size, host_may_shard=True)
        schedule = LengthSchedule(strategy, lengths, budget, seed=seed, ranks=ranks, steps=steps)
        super().__init__(schedule, budget=budget, rank=rank, world_size=world_size, steps=steps)
        self._names = names_of(strategy) if checks.flag("keys", keys) else None

    @property
    def batch_size(self) -> None:
        """None, which tells Accelerate that the batches vary in size."""

    @property
    def sampler(self) -> SimpleNamespace:
        """Where Lightning and Accelerate look for `set_epoch`."""
        return lightning.set_epoch_proxy(self.set_epoch)

    def _describe_batches(self) -> str:
        return f"a budget of {self._schedule.budget:g}"

    def _length(self) -> int:
        steps = self._schedule.steps_in(self.epoch)
        if self._schedule.fixed_steps is None:
            lightning.refuse_varying_length(steps)
        return steps

    def _items(self, steps: Pass) -> Iterator[list[Any]]:
        items, starts, ends = self._schedule.own_batches(steps.progress.first, steps.progress.end)
        for at in range(0, len(starts), _BATCHES_PER_CHUNK):
            chunk = slice(at, at + _BATCHES_PER_CHUNK)
            for start, end in zip(starts[chunk].tolist(), ends[chunk].tolist(), strict=True):
                batch = items[start:end]
                steps.advance()
                yield (batch if self._names is None else self._names[batch]).tolist()

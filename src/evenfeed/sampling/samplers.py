"""A strategy's plans, as the samplers that a DataLoader takes."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.settings import DefaultInt
from evenfeed.sampling.hosts.lightning import set_epoch_proxy
from evenfeed.sampling.hosts.passes import Pass
from evenfeed.sampling.hosts.progress import host_batch_size
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.sampler_base import SamplerBase, checked_strategy, names_of
from evenfeed.sampling.schedule import Schedule
from evenfeed.sampling.strategies.strategy import Strategy

_DEFAULT_BATCH_SIZE = DefaultInt(1)


class _FixedSizeSampler(SamplerBase[Schedule]):
    """A sampler whose batches are cut from the plan in order."""

    def __init__(
        self,
        strategy: Strategy,
        batch_size: int,
        seed: int,
        rank: int | None,
        world_size: int | str | None,
        drop_last: bool,
    ) -> None:
        schedule = Schedule(
            checked_strategy(strategy),
            batch_size,
            seed=seed,
            ranks=Ranks(rank, world_size, host_may_shard=True),
            drop_last=drop_last,
            pad_last=False,
        )
        super().__init__(schedule, batch_size=batch_size, rank=rank, world_size=world_size)

    def _describe_batches(self) -> str:
        return f"batches of {self._schedule.batch_size}"


class BatchSampler(_FixedSizeSampler):
    """Lists of indices, for `DataLoader(dataset, batch_sampler=...)`. A pass is one epoch.

    Taking an epoch's last batch moves on to the next, so the order changes without `set_epoch`.
    All ranks take equally many steps: a short last batch is padded to divide among them.

    Args:
        strategy: Which items an epoch holds, such as `ef.Balanced(labels)`.
        batch_size: Items per rank.
        seed: Keys the order. Give every rank the same.
        rank: By default, read from the running job.
        world_size: Required in a job with several processes: "auto" or their number to yield this
            rank's part, or 1 if the host divides the batches.
        drop_last: Leave out an epoch's last batch if it is short.
        keys: Yield the items' `Labels.keys` instead of their indices.

    Example:
        >>> y = np.repeat([0, 1], [9, 3])
        >>> [int(y[batch].sum()) for batch in ef.BatchSampler(ef.Balanced(y), 4)]
        [2, 2, 2]
    """

    def __init__(
        self,
        strategy: Strategy,
        batch_size: int,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | str | None = None,
        drop_last: bool = False,
        keys: bool = False,
    ) -> None:
        super().__init__(strategy, batch_size, seed, rank, world_size, drop_last)
        self._names = names_of(strategy) if checks.flag("keys", keys) else None

    @property
    def batch_size(self) -> int:
        return self._schedule.batch_size

    @property
    def drop_last(self) -> bool:
        return self._schedule.drop_last

    @property
    def sampler(self) -> SimpleNamespace:
        """Where Lightning and Accelerate look for `set_epoch`."""
        return set_epoch_proxy(self.set_epoch)

    def _length(self) -> int:
        return self._schedule.steps

    def _items(self, steps: Pass) -> Iterator[list[Any]]:
        for chunk in self._schedule.chunks(steps.progress.first):
            for batch in (chunk if self._names is None else self._names[chunk]).tolist():
                steps.advance()
                yield batch


class IndexSampler(_FixedSizeSampler):
    """The batches of `BatchSampler`, flattened, for `DataLoader(dataset, sampler=...)`.

    Args:
        strategy: Which items an epoch holds, such as `ef.Balanced(labels)`.
        batch_size: The host's batch size. What a strategy guarantees of a batch holds only with it,
            and `Capped` and `per_class` require it. A state counts batches of this size.
        seed: Keys the order. Give every rank the same.
        rank: By default, read from the running job.
        world_size: As for `BatchSampler`.

    Example:
        >>> list(ef.IndexSampler(ef.Sequential(8), batch_size=2, rank=1, world_size=2))
        [2, 3, 6, 7]
    """

    def __init__(
        self,
        strategy: Strategy,
        *,
        batch_size: int = _DEFAULT_BATCH_SIZE,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | str | None = None,
    ) -> None:
        self._has_batch_size = not isinstance(batch_size, DefaultInt)
        if (
            isinstance(strategy, Strategy)
            and strategy._needs_batch_size
            and not self._has_batch_size
        ):
            raise ArgumentError(
                f"This {type(strategy).__name__} arranges whole batches, so it needs the host's "
                "batch size: ef.IndexSampler(strategy, batch_size=...)."
            )
        super().__init__(strategy, batch_size, seed, rank, world_size, drop_last=False)

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """As for `BatchSampler`. A step is `batch_size` indices."""
        if steps_done and not self._has_batch_size:
            raise ArgumentError(
                "steps_done counts batches, and this IndexSampler does not know their size. Make "
                "it with the DataLoader's: ef.IndexSampler(strategy, batch_size=...)."
            )
        return super().state_dict(steps_done)

    def _length(self) -> int:
        return self._schedule.rows_per_rank

    def _items(self, steps: Pass) -> Iterator[int]:
        strategy, rows = self._schedule.strategy, self._schedule.batch_size
        # Smaller batches that add up to ours, as in gradient accumulation, keep it whole.
        if strategy._needs_batch_size and rows % (theirs := host_batch_size() or rows):
            raise ArgumentError(
                f"This {type(strategy).__name__} arranges batches of {rows}, and the DataLoader "
                f"cuts them into batches of {theirs}. Give both the same batch_size."
            )
        steps.progress.is_opened = True
        for chunk in self._schedule.chunks(steps.progress.first):
            for *leading, last in chunk.tolist():
                yield from leading
                steps.advance()
                yield last

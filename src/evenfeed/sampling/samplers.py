"""A strategy's plans, as the samplers that a DataLoader takes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.core.settings import DefaultInt, FixedSettings
from evenfeed.sampling.hosts import lightning
from evenfeed.sampling.hosts.passes import Pass, Passes, Progress, host_batch_size
from evenfeed.sampling.hosts.torchdata import SamplerPasses, StatefulPass
from evenfeed.sampling.position import Position
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.revisions import Revisable
from evenfeed.sampling.schedule import BaseSchedule, Schedule
from evenfeed.sampling.strategies.strategy import Revision, Strategy, check_strategy

S = TypeVar("S", bound=BaseSchedule[Any])

_DEFAULT_BATCH_SIZE = DefaultInt(1)


class SamplerBase(FixedSettings, Revisable, ABC, Generic[S]):
    _also_fixed = ("epoch", "shares", "weights")

    def __init__(self, schedule: S, **given: object) -> None:
        self._schedule = schedule
        self._given = given | {"strategy": schedule.strategy, "seed": schedule.seed}
        self._position = Position(schedule)
        self._passes = SamplerPasses(self._position)

    def __len__(self) -> int:
        """What this rank gets in the whole of the current epoch. It is equal on all ranks."""
        self._schedule.ranks.confirm()
        self._passes.follow_lightning(self)  # This is the first that Lightning asks of a sampler.
        return self._length()

    def __iter__(self) -> Iterator[Any]:
        """The rest of the epoch. Nothing moves until the first item is taken."""
        return StatefulPass(self._passes, self._items)

    def __repr__(self) -> str:
        epoch, step = self._position.current
        return f"<{type(self).__name__}: {self._schedule}, at epoch {epoch}, step {step}>"

    @property
    def epoch(self) -> int:
        """The epoch of the next batch that the host will take."""
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass at this epoch.

        It does nothing if the sampler is already in that epoch. So it is safe to call after
        loading a checkpoint.
        """
        self._passes.set_epoch(epoch)

    def _revise(self, revision: Revision) -> None:
        self._passes.revise(revision)

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """The position after the last batch taken: small, JSON-able, and equal on all ranks.

        Args:
            steps_done: The batches of this epoch that the trainer has finished, counted from the
                epoch's start. Within a pass it is required behind a DataLoader's workers or
                Accelerate, which take batches early.
                The epoch's whole length says that it is over, however many were taken.
        """
        self._schedule.ranks.confirm()
        if steps_done is None:
            return self._passes.state_dict()
        latest = self._passes.latest
        if not (latest and (steps_done or latest.reached < latest.end or latest.is_ahead)):
            latest = Progress(self._schedule, self._passes.start)
        return self._position.state_dict(latest.trainer_step(steps_done))

    def load_state_dict(self, state: Mapping[str, Any], *, rescale: bool = False) -> None:
        """Continue a saved stream at the next pass, on any number of ranks.

        Args:
            state: One of another strategy, seed, global batch size, lengths or budget is refused.
            rescale: Accept another global batch size or budget. Where the order does not depend on
                it, no item of the epoch is lost, and fewer than a batch repeat. Otherwise the epoch
                goes on from the same fraction.
        """
        self._passes.load_state_dict(state, rescale)

    def _length(self) -> int:
        return self._schedule.steps_in(self.epoch)

    @abstractmethod
    def _items(self, steps: Pass) -> Iterator[Any]:
        """Yield what the host takes, and advance `steps` as each batch goes out."""


class BatchSampler(SamplerBase[Schedule]):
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
        strategy, ranks = checked_strategy(strategy), Ranks(rank, world_size, host_may_shard=True)
        schedule = Schedule(strategy, batch_size, seed=seed, ranks=ranks, drop_last=drop_last)
        super().__init__(schedule, batch_size=batch_size, rank=rank, world_size=world_size)
        self._names = names_of(strategy) if checks.flag("keys", keys) else None

    @property
    def batch_size(self) -> int:
        return self._schedule.batch_size

    @property
    def drop_last(self) -> bool:
        return self._schedule.drop_last

    @property
    def sampler(self) -> SimpleNamespace:
        """Lightning and Accelerate look for `set_epoch` here, and not on a batch sampler itself."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def _items(self, steps: Pass) -> Iterator[list[Any]]:
        for chunk in self._schedule.chunks(steps.progress.first):
            for batch in (chunk if self._names is None else self._names[chunk]).tolist():
                steps.advance()
                yield batch


class IndexSampler(SamplerBase[Schedule]):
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
        if checked_strategy(strategy)._needs_batch_size and not self._has_batch_size:
            raise ArgumentError(
                f"This {type(strategy).__name__} arranges whole batches, so it needs the host's "
                "batch size: ef.IndexSampler(strategy, batch_size=...)."
            )
        ranks = Ranks(rank, world_size, host_may_shard=True)
        schedule = Schedule(strategy, batch_size, seed=seed, ranks=ranks)
        super().__init__(schedule, batch_size=batch_size, rank=rank, world_size=world_size)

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


def checked_strategy(strategy: object) -> Strategy:
    lightning.refuse_injected_sampler(strategy)
    return check_strategy(strategy)


def names_of(strategy: Strategy) -> NDArray[Any]:
    """The items' keys, for a sampler to yield."""
    if strategy._keys is None:
        raise ArgumentError(
            f"The items of {strategy!r} have no keys. Make the strategy from labels that name "
            "them: ef.load_labels(path), or a mapping from category to item keys. Weighted takes "
            "keys=labels.keys."
        )
    # Indexing an array of Python objects is many times faster than indexing NumPy's strings.
    return strategy._keys.astype(object)


def passes_of(sampler: SamplerBase[Any]) -> Passes:
    """A sampler's inside, for evenfeed's other packages."""
    return sampler._passes

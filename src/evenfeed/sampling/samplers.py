"""A strategy's plans, as the samplers that a DataLoader takes."""

import itertools
import multiprocessing
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Self

from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.sampling.position import Pass, Position
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.schedule import Schedule, Step
from evenfeed.sampling.strategy import Strategy, check_strategy

_MOST_PEEKS = 2  # in a row; a prefetching host makes a peek look like a short pass


class _Unstated(int):
    """A default that can be told from the same number given."""


_ITEM_BY_ITEM = _Unstated(1)


class _Sampler:
    def __init__(
        self,
        strategy: Strategy,
        batch_size: int,
        seed: int,
        rank: int | None,
        world_size: int | str | None,
        drop_last: bool,
    ) -> None:
        _refuse_torch_sampler(strategy)
        self._schedule = Schedule(
            check_strategy(strategy),
            batch_size,
            seed=seed,
            ranks=Ranks(rank, world_size, host_may_shard=True),
            drop_last=drop_last,
            pad_last=False,
        )
        self._position = Position(self._schedule, _no_dataset)
        self._latest_pass: Pass | None = None
        self._named_epoch: int | None = None
        self._is_start_repeatable = self._is_freshly_restored = False
        self._peek, self._abandoned = 1, 0

    def __iter__(self) -> Iterator[Any]:
        """The rest of the epoch. Nothing moves until the first item is taken."""
        return _Iterator(self)

    def __repr__(self) -> str:
        schedule, (epoch, step) = self._schedule, self._position.current
        return (
            f"<{type(self).__name__}: batches of {schedule.batch_size}, {schedule.strategy!r}, "
            f"at epoch {epoch}, step {step}>"
        )

    @property
    def epoch(self) -> int:
        """The epoch of the next batch that the host will take."""
        return self._position.current.epoch

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass at this epoch. Naming the current one keeps the position in it."""
        before, was_restored = self._position.current, self._is_freshly_restored
        self._position.set_epoch(epoch)
        if was_restored and self._position.current < before:
            warn(
                f"set_epoch({epoch}) discards the loaded position, epoch {before.epoch}, step "
                f"{before.number}. If a host made this call, tell it the epoch too: for "
                "Accelerate, call set_epoch on the prepared loader."
            )
        self._named_epoch, self._is_start_repeatable = int(epoch), False
        if self._latest_pass and self._latest_pass.first.epoch != epoch:
            self._latest_pass = None

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """The position after the last batch taken: small, JSON-able, and equal on all ranks.

        Args:
            steps_done: The batches of this epoch that the trainer has finished, counted from the
                epoch's start. Give it behind a DataLoader with workers, which takes batches early.
                The epoch's whole length says that it is over, however many were taken.
        """
        self._schedule.ranks.confirm()
        if steps_done is None:
            return self._position.state_dict()
        done, latest = checks.integer("steps_done", steps_done), self._latest_pass
        if latest and (done or latest.reached < self._schedule.steps):
            (epoch, first), reached = latest.first, latest.reached
        else:
            epoch, first = self._position.start
            reached = first
        if not (first <= done <= reached or done == self._schedule.steps):
            raise ArgumentError(
                f"steps_done must be from {first} to {reached}, got {done}. It counts the finished "
                f"batches of epoch {epoch} from its start, including any before a resume."
            )
        return self._position.state_dict(Step(epoch, done))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue a saved stream at the next pass, on any number of ranks.

        A state of another strategy, seed or global batch size is refused.
        """
        self._position.load_state_dict(state)
        self._latest_pass, self._is_freshly_restored = None, True

    def _begin_on_trial(self) -> Pass:
        """StatefulDataLoader may drop this pass for a new one, after prefetching all of it."""
        walk, self._is_start_repeatable = self._begin(), True
        return walk

    def _begin(self) -> Pass:
        self._schedule.ranks.confirm()
        if self._is_start_repeatable and self._named_epoch is not None:
            self.set_epoch(self._named_epoch)
        position, self._is_freshly_restored = self._position, False
        self._abandoned = self._abandoned + 1 if position.current != position.start else 0
        self._latest_pass = position.one_pass(self._peek if self._abandoned <= _MOST_PEEKS else 1)
        # When a user peeks, the host looks a batch ahead, and takes a few more for each worker.
        self._peek = 2 + 4 * len(multiprocessing.active_children())
        return self._latest_pass

    def _chunks(self, walk: Pass) -> Iterator[NDArray[Any]]:
        position, is_prefetched = self._position, bool(multiprocessing.active_children())
        jumps = position.jumps
        for chunk in self._schedule.chunks(walk.first):
            yield chunk
            if is_prefetched and position.jumps != jumps:
                is_prefetched = False
                warn(
                    f"The sampler was set to epoch {position.start.epoch} after the DataLoader had "
                    f"begun epoch {walk.first.epoch}, so this pass finishes that one. Lightning "
                    "does this on a resume: save the sampler's state_dict(steps_done=...) in "
                    "on_save_checkpoint, and load it in on_load_checkpoint."
                )

    def _walk(self, walk: Pass) -> Iterator[Any]:
        raise NotImplementedError


class BatchSampler(_Sampler):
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
        self._names = _keys_of(strategy) if checks.flag("keys", keys) else None

    def __len__(self) -> int:
        """The batches in a whole epoch, wherever the sampler stands. It is equal on all ranks."""
        self._schedule.ranks.confirm()
        return self._schedule.steps

    @property
    def batch_size(self) -> int:
        return self._schedule.batch_size

    @property
    def drop_last(self) -> bool:
        return self._schedule.drop_last

    @property
    def sampler(self) -> SimpleNamespace:
        """Where Lightning and Accelerate look for `set_epoch`."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def _walk(self, walk: Pass) -> Iterator[list[Any]]:
        for chunk in self._chunks(walk):
            for batch in (chunk if self._names is None else self._names[chunk]).tolist():
                walk.advance()
                yield batch


class IndexSampler(_Sampler):
    """The batches of `BatchSampler`, flattened, for `DataLoader(dataset, sampler=...)`.

    Args:
        strategy: Which items an epoch holds, such as `ef.Balanced(labels)`.
        batch_size: The host's batch size. What a strategy guarantees of a batch holds only with it,
            and `Capped` and `per_class` require it. A state counts batches of this size.
        seed: Keys the order. Give every rank the same.
        rank: By default, read from the running job.
        world_size: As for `BatchSampler`.
    """

    def __init__(
        self,
        strategy: Strategy,
        *,
        batch_size: int = _ITEM_BY_ITEM,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | str | None = None,
    ) -> None:
        self._knows_batches = not isinstance(batch_size, _Unstated)
        if (
            isinstance(strategy, Strategy)
            and strategy._needs_batch_size
            and not self._knows_batches
        ):
            raise ArgumentError(
                f"This {type(strategy).__name__} arranges whole batches, so it needs the host's "
                "batch size: ef.IndexSampler(strategy, batch_size=...)."
            )
        super().__init__(strategy, batch_size, seed, rank, world_size, drop_last=False)

    def __len__(self) -> int:
        """This rank's indices in a whole epoch. It is equal on all ranks."""
        self._schedule.ranks.confirm()
        return self._schedule.rows_per_rank

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """As for `BatchSampler`. A step is `batch_size` indices."""
        if steps_done and not self._knows_batches:
            warn("steps_done counts single items, as the IndexSampler was given no batch_size.")
        return super().state_dict(steps_done)

    def _walk(self, walk: Pass) -> Iterator[int]:
        for chunk in self._chunks(walk):
            leading = chunk[:, :-1].tolist() if chunk.shape[1] > 1 else None
            for row, last in enumerate(chunk[:, -1].tolist()):
                if leading:
                    yield from leading[row]
                walk.advance()
                yield last


class _Iterator(itertools.chain[Any]):
    """A pass with a state, for StatefulDataLoader. `chain` adds no Python call per item."""

    def __new__(cls, sampler: _Sampler) -> Self:
        progress = _Progress(sampler)
        self: Any = cls.from_iterable(progress.run())
        self.state_dict, self.load_state_dict = progress.state_dict, progress.load_state_dict
        return self


class _Progress:
    """What the sampler's state cannot say: whether a resumed trainer is still in the old epoch.

    After an epoch's last batch, StatefulDataLoader expects an empty pass. But Lightning resumes in
    the next epoch, and would lose it. So a trainer that names its epochs gets the one it names.
    """

    def __init__(self, sampler: _Sampler) -> None:
        self._sampler = sampler
        self._walk: Pass | None = None

    def run(self) -> Iterator[Iterator[Any]]:
        self._walk = self._walk or self._sampler._begin()
        yield self._sampler._walk(self._walk)

    def state_dict(self) -> dict[str, Any]:
        walk = self._walk
        return {
            "version": 1,
            "finished": walk is not None and not walk.ahead(1),
            "named": walk is not None and walk.first.epoch == self._sampler._named_epoch,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        sampler = self._sampler
        if not state["finished"]:
            return
        if sampler._named_epoch == sampler.epoch:
            self._walk = sampler._begin_on_trial()
        elif not state["named"] or sampler._named_epoch == sampler.epoch - 1:
            self._walk = sampler._position.finished_pass()


def _keys_of(strategy: Strategy) -> NDArray[Any]:
    if strategy._keys is None:
        raise ArgumentError(
            f"The items of {strategy!r} have no keys. Make the strategy from labels that name "
            "them: ef.load_labels(path), or a mapping from category to item keys."
        )
    return strategy._keys.astype(object)  # many times faster to gather from than NumPy's strings


def _no_dataset() -> None:
    return None


def _refuse_torch_sampler(strategy: object) -> None:
    """Lightning rebuilds a batch sampler around one of torch's, unless it is told not to."""
    if any(kind.__module__ == "torch.utils.data.sampler" for kind in type(strategy).__mro__):
        raise ArgumentError(
            f"strategy must be a strategy, such as ef.Balanced(labels), got torch's "
            f"{type(strategy).__name__}. If Lightning put it there, use "
            'Trainer(use_distributed_sampler=False) with world_size="auto" on the sampler. For '
            "trainer.predict, use a plain DataLoader."
        )

"""What both samplers share: a position that a host, and not the user, moves along."""

import itertools
import multiprocessing
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Self

from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.sampling.position import Pass, Position
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.schedule import Schedule, Step
from evenfeed.sampling.strategies.strategy import Strategy, check_strategy

_MOST_PEEKS = 2  # in a row; a prefetching host makes a peek look like a short pass
_PASS_VERSION = 1


class SamplerBase(ABC):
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

    @abstractmethod
    def _walk(self, walk: Pass) -> Iterator[Any]:
        """What the host takes. It advances `walk` as each batch goes out."""


class _Iterator(itertools.chain[Any]):
    """A pass with a state, for StatefulDataLoader. `chain` adds no Python call per item."""

    def __new__(cls, sampler: SamplerBase) -> Self:
        progress = _Progress(sampler)
        self: Any = cls.from_iterable(progress.run())
        self.state_dict, self.load_state_dict = progress.state_dict, progress.load_state_dict
        return self


class _Progress:
    """What the sampler's state cannot say: whether a resumed trainer is still in the old epoch.

    After an epoch's last batch, StatefulDataLoader expects an empty pass. But Lightning resumes in
    the next epoch, and would lose it. So a trainer that names its epochs gets the one it names.
    """

    def __init__(self, sampler: SamplerBase) -> None:
        self._sampler = sampler
        self._walk: Pass | None = None

    def run(self) -> Iterator[Iterator[Any]]:
        self._walk = self._walk or self._sampler._begin()
        yield self._sampler._walk(self._walk)

    def state_dict(self) -> dict[str, Any]:
        walk = self._walk
        return {
            "version": _PASS_VERSION,
            "finished": walk is not None and not walk.ahead(1),
            "named": walk is not None and walk.first.epoch == self._sampler._named_epoch,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        checks.format_version("The pass's state", state.get("version"), _PASS_VERSION)
        sampler = self._sampler
        if not state["finished"]:
            return
        if sampler._named_epoch == sampler.epoch:
            self._walk = sampler._begin_on_trial()
        elif not state["named"] or sampler._named_epoch == sampler.epoch - 1:
            self._walk = sampler._position.finished_pass()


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

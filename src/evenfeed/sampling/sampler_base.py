"""What both samplers share: their position, and the calls to the workarounds in `hosts`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from evenfeed.core.settings import FixedSettings
from evenfeed.sampling.hosts import lightning
from evenfeed.sampling.hosts.dataloader import DataLoaderPrefetch, worker_count
from evenfeed.sampling.hosts.passes import Pass, Passes
from evenfeed.sampling.hosts.torchdata import NamedEpoch, StatefulIterator, StatefulPass
from evenfeed.sampling.position import Position
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.schedule import Schedule
from evenfeed.sampling.strategies.strategy import Strategy, check_strategy


class SamplerBase(FixedSettings, ABC):
    _also_fixed = ("epoch", "shares")

    def __init__(
        self,
        strategy: Strategy,
        batch_size: int,
        seed: int,
        rank: int | None,
        world_size: int | str | None,
        drop_last: bool,
    ) -> None:
        lightning.refuse_injected_sampler(strategy)
        self._schedule = Schedule(
            check_strategy(strategy),
            batch_size,
            seed=seed,
            ranks=Ranks(rank, world_size, host_may_shard=True),
            drop_last=drop_last,
            pad_last=False,
        )
        self._position = Position(self._schedule, _no_dataset)
        self._passes = Passes(self._position)
        self._dataloader = DataLoaderPrefetch(self._passes)
        self._named_epoch = NamedEpoch()
        self._given = {"strategy": strategy, "batch_size": batch_size, "seed": seed}
        self._given |= {"rank": rank, "world_size": world_size, "drop_last": drop_last}

    def __iter__(self) -> Iterator[Any]:
        """The rest of the epoch. Nothing moves until the first item is taken."""
        return StatefulIterator(
            StatefulPass(self._passes, self._named_epoch, self._begin, self._items)
        )

    def __repr__(self) -> str:
        schedule, (epoch, step) = self._schedule, self._position.current
        return (
            f"<{type(self).__name__}: batches of {schedule.batch_size}, {schedule.strategy!r}, "
            f"at epoch {epoch}, step {step}>"
        )

    @property
    def epoch(self) -> int:
        """The epoch of the next batch that the host will take."""
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass at this epoch.

        It does nothing if the sampler is already in that epoch. So it is safe to call after
        loading a checkpoint.
        """
        epoch = self._passes.set_epoch(epoch)
        self._named_epoch.on_set_epoch(epoch)
        self._dataloader.on_set_epoch(epoch)

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """The position after the last batch taken: small, JSON-able, and equal on all ranks.

        Args:
            steps_done: The batches of this epoch that the trainer has finished, counted from the
                epoch's start. Give it behind a DataLoader with workers, which takes batches early.
                The epoch's whole length says that it is over, however many were taken.
        """
        self._schedule.ranks.confirm()
        step = None if steps_done is None else self._dataloader.trainer_step(steps_done)
        return self._position.state_dict(step)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue a saved stream at the next pass, on any number of ranks.

        A state of another strategy, seed or global batch size is refused.
        """
        self._passes.load_state_dict(state)
        self._dataloader.on_load()

    def _begin(self) -> Pass:
        self._schedule.ranks.confirm()
        if self._named_epoch.must_be_set_again and self._named_epoch.epoch is not None:
            self.set_epoch(self._named_epoch.epoch)
        return self._dataloader.begin_pass()

    def _chunks(self, steps: Pass) -> Iterator[NDArray[Any]]:
        """This rank's items of a pass, as [steps, rows] arrays."""
        jumps, may_warn = self._passes.jumps, worker_count() > 0
        for chunk in self._schedule.chunks(steps.first):
            yield chunk
            if may_warn and self._passes.jumps != jumps:
                may_warn = False
                lightning.warn_of_late_set_epoch(self._position.epoch, steps.first.epoch)

    @abstractmethod
    def _items(self, steps: Pass) -> Iterator[Any]:
        """Yield what the host takes, and advance `steps` as each batch goes out."""


def passes_of(sampler: SamplerBase) -> Passes:
    """A sampler's inside, for evenfeed's other packages."""
    return sampler._passes


def _no_dataset() -> None:
    """A sampler knows no dataset, so it has no fingerprint to save."""

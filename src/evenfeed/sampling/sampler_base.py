"""What all samplers share: their position, and the calls to the workarounds in `hosts`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
from evenfeed.core.settings import FixedSettings
from evenfeed.sampling.hosts import lightning, torchdata
from evenfeed.sampling.hosts.passes import Pass, Passes
from evenfeed.sampling.hosts.progress import Progress
from evenfeed.sampling.position import Position
from evenfeed.sampling.revisions import Revisable
from evenfeed.sampling.schedule import BaseSchedule
from evenfeed.sampling.strategies.strategy import Revision, Strategy, check_strategy

S = TypeVar("S", bound=BaseSchedule)


class SamplerBase(FixedSettings, Revisable, ABC, Generic[S]):
    _also_fixed = ("epoch", "shares", "weights")

    def __init__(self, schedule: S, **given: object) -> None:
        self._schedule = schedule
        self._given = given | {"strategy": schedule.strategy, "seed": schedule.seed}
        self._position = Position(self._schedule, _no_dataset)
        self._passes = Passes(self._position)
        self._settings = torchdata.Settings()

    def __len__(self) -> int:
        """What this rank gets in the whole of the current epoch. It is equal on all ranks."""
        self._schedule.ranks.confirm()
        self._passes.follow_lightning(self)  # This is the first that Lightning asks of a sampler.
        return self._length()

    def __iter__(self) -> Iterator[Any]:
        """The rest of the epoch. Nothing moves until the first item is taken."""
        return torchdata.StatefulPass(self._passes, self._settings, self._begin, self._items)

    def __repr__(self) -> str:
        epoch, step = self._position.current
        return (
            f"<{type(self).__name__}: {self._describe_batches()}, {self._schedule.strategy!r}, "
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
        if self._passes.set_epoch(epoch):
            self._settings.on_set_epoch(epoch)

    def _revise(self, revision: Revision) -> None:
        self._passes.revise(revision)
        self._settings.on_revise(revision, self._passes)

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """The position after the last batch taken: small, JSON-able, and equal on all ranks.

        Args:
            steps_done: The batches of this epoch that the trainer has finished, counted from the
                epoch's start. Within a pass it is required behind a DataLoader's workers or
                Accelerate, which take batches early.
                The epoch's whole length says that it is over, however many were taken.
        """
        self._schedule.ranks.confirm()
        latest = self._passes.latest
        if steps_done is not None:
            if not (latest and (steps_done or latest.reached < latest.end or latest.is_ahead)):
                latest = Progress(self._schedule, self._passes.start)
            return self._position.state_dict(latest.trainer_step(steps_done))
        if torchdata.is_saving():
            return self._settings.kept_current(self._position.state_dict())
        return self._passes.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, rescale: bool = False) -> None:
        """Continue a saved stream at the next pass, on any number of ranks.

        Args:
            state: One of another strategy, seed, global batch size, lengths or budget is refused.
            rescale: Accept another global batch size or budget. Where the order does not depend on
                it, no item of the epoch is lost, and fewer than a batch repeat. Otherwise the epoch
                goes on from the same fraction.
        """
        self._passes.load_state_dict(state, rescale)
        self._settings.on_load(self._passes)

    def _begin(self) -> Pass:
        self._schedule.ranks.confirm()
        if self._settings.must_be_set_again and self._settings.epoch is not None:
            self.set_epoch(self._settings.epoch)
        self._settings.on_pass()
        return self._passes.one_pass()

    @abstractmethod
    def _length(self) -> int: ...

    @abstractmethod
    def _describe_batches(self) -> str: ...

    @abstractmethod
    def _items(self, steps: Pass) -> Iterator[Any]:
        """Yield what the host takes, and advance `steps` as each batch goes out."""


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


def _no_dataset() -> None:
    """A sampler knows no dataset, so it has no fingerprint to save."""

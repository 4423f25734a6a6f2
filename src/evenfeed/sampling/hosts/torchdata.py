"""torchdata's StatefulDataLoader saves the state of a sampler, and that of its iterator too.

To resume, it loads the sampler's state, makes an iterator, and loads the iterator's state. If the
state was saved on an epoch's last batch, it expects that iterator to be empty. But Lightning then
resumes in the next epoch, and would lose that epoch to the empty pass. So a trainer that calls
`set_epoch` gets the epoch that it names, and any other trainer gets the empty pass.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from evenfeed.core import checks
from evenfeed.sampling.hosts.callers import calling
from evenfeed.sampling.hosts.passes import Pass, Passes
from evenfeed.sampling.strategies.strategy import Revision

_ITERATOR_STATE_VERSION = 1


class Settings:
    """Keeps StatefulDataLoader from losing what a revision or `set_epoch` did.

    It loads a state only when its next pass begins, which is after a `set_shares` that follows the
    user's load. And with workers, it saves a state that it took when it sent the batch out. So the
    states that it takes all hold one list of the changes, which later changes join.

    Attributes:
        epoch: The epoch that was last named, or None if `set_epoch` has never been called.
        must_be_set_again: Whether a resumed iterator has begun that epoch. StatefulDataLoader may
            prefetch the whole epoch and then drop the iterator.
    """

    def __init__(self) -> None:
        self.epoch: int | None = None
        self.must_be_set_again = False
        self._since_last_pass: Revision | None = None
        self._changes: list[dict[str, Any]] = []

    def on_set_epoch(self, epoch: int) -> None:
        self.epoch, self.must_be_set_again = epoch, False

    def on_revise(self, revision: Revision, passes: Passes) -> None:
        self._since_last_pass = revision
        self._changes[:] = passes.position.schedule.saved_shares()

    def on_load(self, passes: Passes) -> None:
        revision, self._since_last_pass, self._changes = self._since_last_pass, None, []
        if revision is not None and calling("torchdata.", "try_to_deserialize") is not None:
            passes.revise(revision)

    def on_pass(self) -> None:
        self._since_last_pass = None

    def kept_current(self, state: dict[str, Any]) -> dict[str, Any]:
        self._changes[:] = state["shares"]
        return state | {"shares": self._changes}


def is_saving() -> bool:
    """Whether a StatefulDataLoader asks for a state, which it then ties to the batch."""
    return calling("torchdata.", "try_to_serialize", "state_dict") is not None


class StatefulPass:
    """One pass of a sampler, which begins when its first item is taken or its state is loaded.

    A DataLoader with workers calls `iter` twice and drops the first iterator, so making one must
    move nothing.

    Args:
        passes: The sampler's passes.
        settings: What the user has set on the sampler.
        begin: Begins a new pass.
        items_of: Gives the items of a pass.
    """

    def __init__(
        self,
        passes: Passes,
        settings: Settings,
        begin: Callable[[], Pass],
        items_of: Callable[[Pass], Iterator[Any]],
    ) -> None:
        self._passes, self._settings = passes, settings
        self._begin, self._items_of = begin, items_of
        self._pass: Pass | None = None
        self._items: Iterator[Any] | None = None
        # Lightning drops the iterator when a fit ends, so a later checkpoint must make a new one.
        if is_saving():
            passes.take_back_unused()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._items is None:
            self._pass = self._pass or self._begin()
            self._items = self._items_of(self._pass)
        return next(self._items)

    def state_dict(self) -> dict[str, Any]:
        begun = self._pass
        return {
            "version": _ITERATOR_STATE_VERSION,
            "finished": begun is not None and not begun.ahead(1),
            "named": begun is not None and begun.progress.first.epoch == self._settings.epoch,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        checks.format_version("The pass's state", state.get("version"), _ITERATOR_STATE_VERSION)
        if not state["finished"]:
            return
        epoch = self._passes.position.epoch
        if self._settings.epoch == epoch:
            self._pass = self._begin()
            self._settings.must_be_set_again = True
        elif not state["named"] or self._settings.epoch == epoch - 1:
            self._pass = self._passes.empty_pass()

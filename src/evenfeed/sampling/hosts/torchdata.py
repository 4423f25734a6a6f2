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
from evenfeed.sampling.position import Position
from evenfeed.sampling.strategies.strategy import Revision

_ITERATOR_STATE_VERSION = 1


class SamplerPasses(Passes):
    """Keeps StatefulDataLoader from losing what a revision or `set_epoch` did.

    It loads a state only when its next pass begins, which is after a `set_shares` that follows the
    user's load. And with workers, it saves a state that it took when it sent the batch out. So the
    states that it takes all hold one list of the changes, which later changes join.
    """

    def __init__(self, position: Position) -> None:
        super().__init__(position)
        self._since_last_pass: Revision | None = None
        self._changes: list[dict[str, Any]] = []

    def revise(self, revision: Revision) -> None:
        super().revise(revision)
        self._since_last_pass = revision
        self._changes[:] = self.position.schedule.saved_shares()

    def state_dict(self) -> dict[str, Any]:
        if not _is_saving():
            return super().state_dict()
        state = self.position.state_dict()
        self._changes[:] = state["shares"]
        return state | {"shares": self._changes}

    def load_state_dict(self, state: Mapping[str, Any], rescale: bool = False) -> None:
        super().load_state_dict(state, rescale)
        revision, self._since_last_pass, self._changes = self._since_last_pass, None, []
        if revision is not None and calling("torchdata.", "try_to_deserialize") is not None:
            super().revise(revision)
        self.follow_lightning()  # Its workers start at once, and Lightning may be further on.

    def one_pass(self, peek: int = 1) -> Pass:
        self.position.schedule.ranks.confirm()
        walk, self._since_last_pass = super().one_pass(peek), None
        return walk


def _is_saving() -> bool:
    """Whether a StatefulDataLoader asks for a state, which it then ties to the batch."""
    return calling("torchdata.", "try_to_serialize", "state_dict") is not None


class StatefulPass:
    """One pass of a sampler, which begins when its first item is taken or its state is loaded.

    A DataLoader with workers calls `iter` twice and drops the first iterator, so making one must
    move nothing.
    """

    def __init__(self, passes: SamplerPasses, items_of: Callable[[Pass], Iterator[Any]]) -> None:
        self._passes, self._items_of = passes, items_of
        self._pass: Pass | None = None
        self._items: Iterator[Any] | None = None
        # Lightning drops the iterator when a fit ends, so a later checkpoint must make a new one.
        if _is_saving():
            passes.take_back_unused()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._items is None:
            self._pass = self._pass or self._passes.one_pass()
            self._items = self._items_of(self._pass)
        return next(self._items)

    def state_dict(self) -> dict[str, Any]:
        begun = self._pass
        return {
            "version": _ITERATOR_STATE_VERSION,
            "finished": begun is not None and not begun.ahead(1),
            "named": begun is not None and begun.progress.first.epoch == self._passes.named_epoch,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        checks.format_version("The pass's state", state.get("version"), _ITERATOR_STATE_VERSION)
        passes, epoch = self._passes, self._passes.position.epoch
        is_expected = not state["named"] or passes.named_epoch == epoch - 1
        if state["finished"] and is_expected and passes.named_epoch != epoch:
            self._pass = passes.empty_pass()

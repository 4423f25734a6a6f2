"""How far a run has come, which is all that a loader or sampler saves in a checkpoint."""

from collections.abc import Callable, Mapping
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.sampling.schedule import BaseSchedule, Step

STATE_FORMAT = "evenfeed.position"
STATE_VERSION = 2

_FIELDS_OF_VERSION_1 = {"dataset", "strategy", "seed", "global_batch_size"}


class Position:
    """The next step of the global stream. It is the same on every rank.

    Attributes:
        epoch: The epoch of the next step.
        step: How many steps of that epoch have been delivered.
    """

    def __init__(
        self, schedule: BaseSchedule, dataset_fingerprint: Callable[[], str | None]
    ) -> None:
        self.schedule = schedule
        self._dataset_fingerprint = dataset_fingerprint
        self.epoch = self.step = 0

    @property
    def current(self) -> Step:
        """The step after the last one delivered."""
        return Step(self.epoch, self.step)

    @property
    def is_at_epoch_start(self) -> bool:
        """Whether no batch of the epoch has been delivered, in this run or before a resume."""
        return not self.schedule.saved_step(self.current)

    def move_to(self, step: Step) -> None:
        self.epoch, self.step = step

    def set_epoch(self, epoch: int) -> bool:
        """Move to the start of `epoch`, unless already in it. Returns whether it moved."""
        if epoch == self.epoch:
            return False
        self.schedule.forget_resume()
        self.move_to(Step(epoch, 0))
        return True

    def state_dict(self, step: Step | None = None) -> dict[str, Any]:
        """The state from which `step` comes next: by default, the current one.

        It has version 1 wherever that can hold it, so that older releases can read it.
        """
        step = self._normalised(step or self.current)
        stream, shares = self._stream_identity(), self.schedule.saved_shares()
        state = stream | {"epoch": step.epoch, "step": self.schedule.saved_step(step)}
        if not shares and stream.keys() == _FIELDS_OF_VERSION_1:
            return {"format": STATE_FORMAT, "version": 1} | state
        return {"format": STATE_FORMAT, "version": STATE_VERSION} | state | {"shares": shares}

    def load_state_dict(self, state: Mapping[str, Any], rescale: bool = False) -> None:
        """A state that is refused changes nothing."""
        state, schedule = _migrated(state), self.schedule
        self._refuse_other_stream(state, checks.flag("rescale", rescale))
        epoch = checks.integer("The state's epoch", state.get("epoch"))
        step = schedule.check_saved_step(state)
        schedule.use_saved_shares(state.get("shares"))
        self.move_to(self._normalised(schedule.resume(Step(epoch, step), state)))

    def _refuse_other_stream(self, state: Mapping[str, Any], rescale: bool) -> None:
        stream, size = self._stream_identity(), self.schedule.size_field
        # A sampler knows no dataset, so its state fits a Loader of any dataset, and the reverse.
        if None in (stream["dataset"], state.get("dataset", "")):
            del stream["dataset"]
        if rescale and size in state:
            del stream[size]
        differences = {
            name: f"{name} is {state.get(name)!r} in the state and {ours!r} here"
            for name, ours in stream.items()
            if state.get(name) != ours
        }
        if differences:
            rule = " (batch_size x world_size must stay the same)" if size != "budget" else ""
            can_rescale = size in differences and size in state
            raise ArgumentError(
                f"The state belongs to another stream: {'; '.join(differences.values())}. Resume "
                f"with the same settings{rule}, or start a new stream with set_epoch."
                + (f" To go on with another {size}, pass rescale=True." if can_rescale else "")
            )

    def _stream_identity(self) -> dict[str, Any]:
        """The settings that decide which items come at which step."""
        return {
            "dataset": self._dataset_fingerprint(),
            "strategy": self.schedule.strategy._identity,
            "seed": self.schedule.seed,
        } | self.schedule.identity()

    def _normalised(self, step: Step) -> Step:
        """Write the end of an epoch as the start of the next one."""
        is_over = step.number > 0 and 0 < self.schedule.steps_in(step.epoch) <= step.number
        return Step(step.epoch + 1, 0) if is_over else step


def _migrated(state: object) -> Mapping[str, Any]:
    """The state in the layout of the latest version."""
    if not isinstance(state, Mapping) or state.get("format") != STATE_FORMAT:
        raise ArgumentError(
            f"state must be a dict that state_dict() gave, got {checks.show(state)}."
        )
    if state.get("version") == 1:
        return {**state, "version": STATE_VERSION, "shares": []}
    checks.format_version("The state", state.get("version"), STATE_VERSION)
    return state

"""How far a run has come, which is all that a loader or sampler saves in a checkpoint."""

from collections.abc import Callable, Mapping
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.sampling.schedule import Schedule, Step

STATE_FORMAT = "evenfeed.position"
STATE_VERSION = 1


class Position:
    """The next step of the global stream. It is the same on every rank.

    Attributes:
        epoch: The epoch of the next step.
        step: How many steps of that epoch have been delivered.
    """

    def __init__(self, schedule: Schedule, dataset_fingerprint: Callable[[], str | None]) -> None:
        self.schedule = schedule
        self._dataset_fingerprint = dataset_fingerprint
        self.epoch = self.step = 0

    @property
    def current(self) -> Step:
        """The step after the last one delivered."""
        return Step(self.epoch, self.step)

    def move_to(self, step: Step) -> None:
        self.epoch, self.step = step

    def set_epoch(self, epoch: int) -> bool:
        """Move to the start of `epoch`, unless already in it. Returns whether it moved."""
        if epoch == self.epoch:
            return False
        self.move_to(Step(epoch, 0))
        return True

    def state_dict(self, step: Step | None = None) -> dict[str, Any]:
        """The state from which `step` comes next: by default, the current one."""
        epoch, number = _normalised(step or self.current, self.schedule.steps)
        header = {"format": STATE_FORMAT, "version": STATE_VERSION}
        return header | self._stream_identity() | {"epoch": epoch, "step": number}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.get("format") != STATE_FORMAT:
            raise ArgumentError(
                f"state must be a dict that state_dict() gave, got {checks.show(state)}."
            )
        checks.format_version("The state", state.get("version"), STATE_VERSION)
        stream = self._stream_identity()
        # A sampler knows no dataset, so its state fits a Loader of any dataset, and the reverse.
        if None in (stream["dataset"], state.get("dataset", "")):
            del stream["dataset"]
        differences = [
            f"{name} is {state.get(name)!r} in the state and {ours!r} here"
            for name, ours in stream.items()
            if state.get(name) != ours
        ]
        if differences:
            raise ArgumentError(
                f"The state belongs to another stream: {'; '.join(differences)}. Resume with the "
                "same settings (batch_size x world_size must stay the same), or start a new "
                "stream with set_epoch."
            )
        epoch = checks.integer("The state's epoch", state.get("epoch"))
        step = checks.integer("The state's step", state.get("step"), 0, self.schedule.full_steps)
        self.move_to(_normalised(Step(epoch, step), self.schedule.steps))

    def _stream_identity(self) -> dict[str, Any]:
        """The settings that decide which items come at which step."""
        return {
            "dataset": self._dataset_fingerprint(),
            "strategy": self.schedule.strategy._identity,
            "seed": self.schedule.seed,
            "global_batch_size": self.schedule.global_batch_size,
        }


def _normalised(step: Step, steps_per_epoch: int) -> Step:
    """Write the end of an epoch as the start of the next one."""
    return Step(step.epoch + 1, 0) if 0 < steps_per_epoch <= step.number else step

"""How far a run has come, which is all that a loader or sampler saves in a checkpoint."""

import copy
import re
from collections.abc import Callable, Mapping
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.core.hashing import digest
from evenfeed.sampling.schedule import BaseSchedule, Step
from evenfeed.sampling.strategies.strategy import plan_length

STATE_FORMAT = "evenfeed.position"
STATE_VERSION = 3

# The fields that follow from the data, which a later release may read more correctly.
_OF_THE_DATA = {"dataset", "strategy", "lengths"}
# In a strategy's identity, what follows from the data: hashes, numbers of items, and whether any
# item has no class.
_FROM_LABELS = re.compile(r"(?<==)[0-9a-f]{16}\b|(?<=epoch_size=)\w+|(?<=\()\d+|, bare=True")


class Position:
    """The next step of the global stream. It is the same on every rank.

    Attributes:
        epoch: The epoch of the next step.
        step: How many steps of that epoch have been delivered.
    """

    def __init__(
        self, schedule: BaseSchedule[Any], dataset_fingerprint: Callable[[], str] | None = None
    ) -> None:
        self.schedule, self._dataset_fingerprint = schedule, dataset_fingerprint
        self.epoch = self.step = 0
        self._latest_hash: tuple[object, str] = None, ""

    @property
    def current(self) -> Step:
        """The step after the last one delivered."""
        return Step(self.epoch, self.step)

    def move_to(self, step: Step) -> None:
        self.epoch, self.step = step

    def state_dict(self, step: Step | None = None) -> dict[str, Any]:
        """The state from which `step` comes next: by default, the current one."""
        step = self._normalised(step or self.current)
        state = {
            "format": STATE_FORMAT,
            "version": STATE_VERSION,
            **self._stream_identity(),
            "epoch": step.epoch,
            "step": self.schedule.saved_step(step),
            "shares": self.schedule.saved_shares(),
        }
        return state | {"plan": own} if (own := self._own_plan_hash(state)) else state

    def load_state_dict(self, state: Mapping[str, Any], rescale: bool = False) -> None:
        """A state that is refused changes nothing."""
        state, schedule = _migrated(state), self.schedule
        corrections = self._check_stream(state, checks.flag("rescale", rescale))
        epoch = checks.integer("The state's epoch", state.get("epoch"))
        if corrections and self._is_past_the_end(state):
            epoch, state = epoch + 1, {**state, "step": 0}
        step = schedule.check_saved_step(state)
        if state["version"] >= 3 and state.get("plan") != self._own_plan_hash(state):
            raise ArgumentError(
                f"The state belongs to another stream: {schedule.strategy!r} does not give "
                "the plan that it was saved in. Resume with the same code and settings, or start "
                "a new stream with set_epoch."
            )
        if corrections:
            warn(
                f"An earlier release read the data otherwise: {corrections}. The stream goes on "
                f"at step {step} of epoch {epoch}, so some items of that epoch may come twice or "
                "not at all."
            )
        schedule.use_saved_shares(state.get("shares"))
        self.move_to(self._normalised(schedule.resume(Step(epoch, step), state)))

    def _check_stream(self, state: Mapping[str, Any], rescale: bool) -> str:
        """Refuse the state of another stream. Gives the differences in the data that may pass."""
        stream, size = self._stream_identity(), self.schedule.size_field
        # A sampler knows no dataset, so its state fits a Loader of any dataset, and the reverse.
        if None in (stream["dataset"], state.get("dataset", "")):
            del stream["dataset"]
        differences = {
            name: f"{name} is {state.get(name)!r} in the state and {ours!r} here"
            for name, ours in stream.items()
            if state.get(name) != ours
        }
        in_both = differences.keys() & state.keys()
        resized = in_both & {size}
        settings = {_FROM_LABELS.sub("", str(each.get("strategy"))) for each in (state, stream)}
        may_be_corrected = state["version"] < STATE_VERSION and len(settings) == 1
        corrected = in_both & _OF_THE_DATA if may_be_corrected else set()
        if differences.keys() - (resized | corrected if rescale else set()):
            rule = " (batch_size x world_size must stay the same)" if size != "budget" else ""
            message = (
                f"The state belongs to another stream: {'; '.join(differences.values())}. Resume "
                f"with the same settings{rule}, or start a new stream with set_epoch."
            )
            if resized and not rescale:
                message += f" To go on with another {size}, pass rescale=True."
            if corrected and not rescale:
                message += (
                    " An earlier release wrote the state, and may have misread the data or its "
                    "labels. If your files are the same, pass rescale=True."
                )
            raise ArgumentError(message)
        return "; ".join(text for name, text in differences.items() if name in corrected)

    def _own_plan_hash(self, state: Mapping[str, Any]) -> str | None:
        """A user's strategy has no settings that we know, so its latest plan stands for them."""
        if not self.schedule.strategy._has_own_plan:
            return None
        strategy = self.schedule.strategy._with_saved_changes(state.get("shares"))
        size = state.get("global_batch_size", 1)
        epoch = max(state["epoch"] - (not state["step"]), 0)
        if self._latest_hash[0] != (key := (size, epoch, state["shares"])):
            plan = strategy.plan(size, seed=self.schedule.seed, epoch=epoch)
            self._latest_hash = copy.deepcopy(key), digest(plan)
        return self._latest_hash[1]

    def _is_past_the_end(self, state: Mapping[str, Any]) -> bool:
        """Whether the state has taken more items than an epoch of the corrected data has."""
        size, step = state.get("global_batch_size"), state.get("step")
        if not (isinstance(size, int) and isinstance(step, int) and size > 0):
            return False
        return step * size > plan_length(self.schedule.strategy, size, self.schedule.seed)

    def _stream_identity(self) -> dict[str, Any]:
        """The settings that decide which items come at which step."""
        return {
            "dataset": self._dataset_fingerprint() if self._dataset_fingerprint else None,
            "strategy": self.schedule.strategy._identity,
            "seed": self.schedule.seed,
        } | self.schedule.identity()

    def _normalised(self, step: Step) -> Step:
        """Write the end of an epoch as the start of the next one."""
        is_over = step.number > 0 and 0 < self.schedule.steps_in(step.epoch) <= step.number
        return Step(step.epoch + 1, 0) if is_over else step


def _migrated(state: object) -> Mapping[str, Any]:
    """The state in the latest layout. It keeps its version, which says what release wrote it."""
    if not isinstance(state, Mapping) or state.get("format") != STATE_FORMAT:
        raise ArgumentError(
            f"state must be a dict that state_dict() gave, got {checks.show(state)}."
        )
    if state.get("version") not in (1, 2):
        checks.format_version("The state", state.get("version"), STATE_VERSION)
    return {**state, "shares": []} if state["version"] == 1 else state

"""Iterating from a position, within its epoch or across epochs, in a way that suits every host."""

import sys
import weakref
from collections.abc import Mapping
from typing import Any, Protocol

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.sampling.hosts import accelerate, lightning
from evenfeed.sampling.hosts.progress import Progress
from evenfeed.sampling.position import Position
from evenfeed.sampling.schedule import Step
from evenfeed.sampling.strategies.strategy import Revision


class Walk(Protocol):
    """A sequence of steps that moves a Position as they are delivered."""

    def ahead(self, count: int) -> list[Step]:
        """The next `count` steps, or as many as are left."""

    def advance(self) -> None:
        """Count the next step as delivered."""


class Passes:
    """Makes the passes of one loader or sampler, which all move the same position.

    A pass that stops early was a peek, and is undone, or else the next pass has the next epoch.

    Attributes:
        position: Read it directly, but change it only through this class.
        start: Where the latest pass began, while it is unfinished. Otherwise it is the position.
        latest: The pass that last moved the position, until another epoch is named.
        commits: How often `start` has been set. That retires every pass that is running.
    """

    def __init__(self, position: Position) -> None:
        self.position, self.start, self.commits = position, position.current, 0
        self.latest: Progress | None = None
        self._running: weakref.ref[Pass] | None = None
        self._loaded: Step | None = None
        self._knows_epoch = self._next_is_empty = False
        self._deferred: Revision | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    @property
    def loaded(self) -> Step | None:
        """The position that was loaded, until more than a peek has been taken from there."""
        latest = self.latest
        is_fresh = latest is None or (latest.first == self._loaded and latest.is_peek())
        return self._loaded if is_fresh else None

    @property
    def is_running(self) -> bool:
        """Whether someone still holds the latest pass, and so may go on with it."""
        return bool(self._running and self._running())

    def set_epoch(self, epoch: int) -> bool:
        """Returns False for a host's own count, where that is not the number of the epoch."""
        epoch, loaded = checks.integer("epoch", epoch), self.loaded
        if lightning.is_fabric_iterating():
            return False
        if accelerate.is_iterating() and (self._knows_epoch or epoch <= self.position.epoch):
            return False
        if (loop := lightning.fit_loop("on_advance_start")) or accelerate.is_trainer_calling():
            # Lightning may resume in an epoch whose last batch it has trained on already.
            reach = epoch + bool(loop and loop.restarting)
            self._refuse_losing_load(Step(reach, sys.maxsize))
        is_within_earlier = loaded is not None and loaded.number > 0 and loaded.epoch < epoch
        if loop and is_within_earlier and lightning.resumes_unfinished_epoch(loop):
            return False
        self._knows_epoch = True
        self._next_is_empty = loaded == (epoch + 1, 0)
        if self.latest and self.latest.first.epoch == epoch:
            self.latest.named_at = self.latest.reached
        elif not self._next_is_empty:
            self.latest = None
        if not self._next_is_empty and self.position.set_epoch(epoch):
            self._loaded = None
            self.commit(self.position.current)
        return True

    def jump_to(self, step: Step) -> None:
        """For a trainer that keeps the count."""
        self._refuse_losing_load(step)
        self.position.schedule.forget_resume()
        self._place(step)

    def take_back_unused(self) -> None:
        """Go back over the batches that a DataLoader's workers took, and that it has dropped."""
        if self.latest and self.latest.is_ahead:
            self._place(self.latest.last_delivered())

    def follow_lightning(self, sampler: object) -> None:
        """Lightning starts a DataLoader's workers before it names the epoch, and never the step."""
        if self.loaded is None and (loop := lightning.fit_loop("setup_data")):
            self.jump_to(lightning.trainer_step(loop, sampler, self.position.schedule))
            self._loaded = self.start

    def revise(self, revision: Revision) -> None:
        position, schedule = self.position, self.position.schedule
        is_within_first = bool(self.latest and self.latest.is_opened and not self.latest.reached)
        epoch = position.epoch + (is_within_first or not position.is_at_epoch_start)
        schedule.use(schedule.strategy._revised(revision, epoch))
        self._deferred = revision

    def state_dict(self) -> dict[str, Any]:
        """The position, if it is the trainer's too."""
        latest = self.latest
        if not (latest and (latest.is_ahead or latest.is_last_held_back)):
            return self.position.state_dict()
        if latest.reached < latest.end and latest.is_peek() and not self.is_running:
            return self.position.state_dict(latest.first)
        raise ArgumentError(
            "The DataLoader has taken batches ahead of training, which a resume would skip. Call "
            "a sampler's state_dict(steps_done=k), where k counts this epoch's finished batches "
            "from its start. Under Accelerate, count those of all processes, and leave a Loader "
            "out of prepare."
        )

    def load_state_dict(self, state: Mapping[str, Any], rescale: bool = False) -> None:
        self.position.load_state_dict(state, rescale)
        self._place(self.position.current)
        self._loaded = self.start

    def one_pass(self, peek: int = 1) -> "Pass":
        """The rest of the epoch. If it stops within `peek` batches, it was a peek."""
        self.position.schedule.check_pass()
        self._check_hosts()
        if self._next_is_empty:
            self._next_is_empty, self._loaded = False, None
            return self.empty_pass()
        self._undo_peek()
        first, latest = self.start, self.latest
        if accelerate.is_skipping(self._knows_epoch or first != (0, 0)):
            self.position.schedule.forget_resume()
            first = Step(first.epoch, 0)
        elif latest and self.position.current != first and latest.named_at != latest.reached:
            first = Step(first.epoch + 1, 0)
        walk = Pass(self, Progress(self.position.schedule, first, peek))
        # Within a loop that may still go on, this may be a peek, which must not end the epoch.
        walk.is_tentative = first.epoch > self.start.epoch
        if not (walk.is_tentative and self.is_running):
            self.follow(walk)
        return walk

    def empty_pass(self) -> "Pass":
        """A pass that stands at the end of the previous epoch, and so has no steps."""
        schedule, epoch = self.position.schedule, self.position.epoch - 1
        return Pass(self, Progress(schedule, Step(epoch, schedule.steps_in(epoch))))

    def across_epochs(self, count: int | None, full_steps: int) -> Walk:
        """`count` full batches, of which an epoch has `full_steps`, or endless ones for None.

        They follow the last batch delivered, not counting a peek.
        """
        self._check_hosts()
        self._undo_peek()
        self._place(self.position.current)
        return _AcrossEpochs(self, count, full_steps)

    def follow(self, walk: "Pass") -> None:
        """Have the position follow this pass."""
        if walk.is_tentative:
            self._refuse_moving_on_alone()
            walk.is_tentative = False
        self.latest, self._running = walk.progress, weakref.ref(walk)
        self.start, self._deferred = walk.progress.first, None
        self.position.move_to(self.start)

    def commit(self, step: Step) -> None:
        """Move the position to `step`, and let the next pass begin there."""
        self.position.move_to(step)
        self.start, self._deferred = step, None
        self.commits += 1

    def _place(self, step: Step) -> None:
        self.commit(step)
        self.latest, self._loaded, self._knows_epoch, self._next_is_empty = None, None, True, False

    def _undo_peek(self) -> None:
        """A peek, which one rank may make alone, must not put off new shares by an epoch either."""
        if self.latest and self.latest.is_peek():
            self.start, self.latest = self.latest.first, None
            self.position.move_to(self.start)
            if self._deferred is not None:
                self.revise(self._deferred)
        elif self.latest:
            self._loaded = None

    def _refuse_losing_load(self, furthest: Step) -> None:
        if (loaded := self.loaded) and furthest < loaded:
            raise ArgumentError(
                f"The loaded state is at epoch {loaded.epoch}, step {loaded.number}, but the "
                "trainer starts before that. Resume the trainer from its own checkpoint, with "
                "ckpt_path= or resume_from_checkpoint=. For a new run, load no state."
            )

    def _refuse_moving_on_alone(self) -> None:
        """The ranks never communicate, so none knows that the others have stopped too."""
        ranks = max(self.position.schedule.ranks.place().world_size, accelerate.dealing()[0])
        if ranks > 1:
            epoch, step = self.position.current
            raise ArgumentError(
                f"This rank's last pass stopped at step {step} of epoch {epoch}, and the other "
                f"ranks' may not have. Call set_epoch on all {ranks}: set_epoch({epoch + 1}) to "
                f"move on, or set_epoch({epoch}) to repeat the pass."
            )

    def _check_hosts(self) -> None:
        world_size = self.position.schedule.ranks.place().world_size
        accelerate.refuse_second_division(world_size)
        lightning.refuse_second_division(world_size)


class Pass:
    """The steps to the end of one epoch.

    If the position is set elsewhere meanwhile, the pass still finishes its epoch, but it no longer
    moves the position.

    Attributes:
        is_tentative: Whether it leaves an unfinished epoch, and has not yet moved the position.
    """

    def __init__(self, passes: Passes, progress: Progress) -> None:
        self.progress, self.is_tentative = progress, False
        self._passes, self._commits = passes, passes.commits

    def ahead(self, count: int) -> list[Step]:
        progress = self.progress
        numbers = range(progress.reached, min(progress.reached + count, progress.end))
        return [Step(progress.first.epoch, number) for number in numbers]

    def advance(self) -> None:
        passes, progress = self._passes, self.progress
        progress.reached = reached = progress.reached + 1
        if passes.commits != self._commits:
            return
        if passes.latest is not progress:
            if self.is_tentative and progress.is_peek(is_taking=True):
                return
            passes.follow(self)
        passes.position.step = reached
        if reached == progress.end:
            passes.commit(Step(progress.first.epoch + 1, 0))


class _AcrossEpochs:
    """Full batches only. It follows the position wherever that is set, and is never rewound."""

    def __init__(self, passes: Passes, count: int | None, full_steps: int) -> None:
        self._passes = passes
        self._left = count
        self._steps = full_steps

    def ahead(self, count: int) -> list[Step]:
        count = count if self._left is None else min(count, self._left)
        first = self._next_index()
        return [Step(*divmod(index, self._steps)) for index in range(first, first + count)]

    def advance(self) -> None:
        if self._left is not None:
            self._left -= 1
        self._passes.commit(Step(*divmod(self._next_index() + 1, self._steps)))

    def _next_index(self) -> int:
        """The number of the next step, counted from the start of epoch 0."""
        epoch, number = self._passes.start
        return epoch * self._steps + min(number, self._steps)

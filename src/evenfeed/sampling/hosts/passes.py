"""Iterating from a position, within its epoch or across epochs, in a way that suits every host.

Hosts read ahead, so a pass may have come further than the trainer has. That decides whether it was
a peek, such as `next(iter(loader))`, and whether the position is fit to be saved.
"""

import math
import sys
import weakref
from collections.abc import Mapping, Sized
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.sampling.hosts import accelerate, keras, lightning
from evenfeed.sampling.hosts.callers import calling
from evenfeed.sampling.position import Position
from evenfeed.sampling.ranks import job_size
from evenfeed.sampling.schedule import BaseSchedule, Step
from evenfeed.sampling.strategies.strategy import Revision

_DATALOADERS = ("torch.utils.data.", "torchdata.")


def host_batch_size() -> int | None:
    """The size of the batches that the calling DataLoader makes of single indices, if it does."""
    batcher = calling(_DATALOADERS, "BatchSampler", "_BatchSamplerIterator")
    return getattr(batcher, "batch_size", None)


class Progress:
    """The record of one pass. Make it within the host's call that begins the pass.

    Attributes:
        first: The step that it began with.
        end: How many steps its epoch has.
        reached: How many steps of its epoch the host has taken.
        named_at: What `reached` was when `set_epoch` last named its epoch.
        is_opened: Whether an IndexSampler has handed out an index, which may be less than a step.
    """

    def __init__(self, schedule: BaseSchedule[Any], first: Step, peek: int = 1) -> None:
        self.first, self.reached, self.end = first, first.number, schedule.steps_in(first.epoch)
        self.named_at: int | None = None
        self.is_opened = False
        self._schedule = schedule
        self._peek = self.end if keras.is_probing() else peek
        # This is the DataLoader's own table of the batches that are with its workers.
        workers = calling(_DATALOADERS, "_try_put_index")
        self._with_workers: Sized = getattr(workers, "_task_info", ())
        prepared = accelerate.prepared_loader()
        self._has_workers, self._held = workers is not None, int(prepared is not None)
        # A strong reference would form a cycle, and so keep the loader's workers alive.
        self._prepared = None if prepared is None else weakref.ref(prepared)
        # An IndexSampler's step need not be as large as the DataLoader's batch.
        rows = getattr(schedule, "batch_size", 1)
        self._steps_per_batch = accelerate.dealing()[1] * (host_batch_size() or rows) / rows

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": None}

    @property
    def is_ahead(self) -> bool:
        """Whether the host has taken batches that the trainer has not got."""
        return bool(len(self._with_workers) or (self._held and self.reached < self.end))

    @property
    def is_last_held_back(self) -> bool:
        """Whether Accelerate has yet to hand the last batch on. Its next pass resets the answer."""
        return not getattr(self._prepared and self._prepared(), "end_of_dataloader", True)

    def last_delivered(self) -> Step:
        """The step that follows the last batch that a DataLoader has handed on."""
        (epoch, first), size = self.first, self._steps_per_batch
        batches = math.ceil((self.reached - first) / size) - len(self._with_workers)
        return Step(epoch, first + int(batches * size))

    def is_peek(self, *, is_taking: bool = False) -> bool:
        """Whether the trainer has got no more than a peek does.

        While a DataLoader `is_taking` a batch, that one is not yet in its table.
        """
        taken = (self.reached - self.first.number) / self._steps_per_batch
        ahead = len(self._with_workers) + self._held + (is_taking and self._has_workers)
        return taken - ahead <= self._peek and (self.reached < self.end or self.is_ahead)

    def trainer_step(self, steps_done: int) -> Step:
        """The trainer's next step, given how many batches of the epoch it has finished."""
        done, (epoch, first) = checks.integer("steps_done", steps_done), self.first
        # A host that deals the batches to its processes fills the last round, and so counts more.
        dealt_to = job_size() // self._schedule.ranks.place().world_size
        done = self.end if self.end < done < self.end + dealt_to else done
        if not (first <= done <= self.reached or done == self.end):
            raise ArgumentError(
                f"steps_done must be from {first} to {self.reached}, got {done}. It counts the "
                f"finished batches of epoch {epoch} from its start, including any before a resume."
            )
        return Step(epoch, done)


class Passes:
    """Makes the passes of one loader or sampler, which all move the same position.

    A pass that stops early was a peek, and is undone, or else the next pass has the next epoch.

    Attributes:
        position: Read it directly, but change it only through this class.
        start: Where the latest pass began, while it is unfinished. Otherwise it is the position.
        latest: The pass that last moved the position, until another epoch is named.
        commits: How often `start` has been set. That retires every pass that is running.
        named_epoch: The epoch that was last named, or None if none has been.
    """

    def __init__(self, position: Position) -> None:
        self.position, self.start, self.commits = position, position.current, 0
        self.latest: Progress | None = None
        self.named_epoch: int | None = None
        self._running: weakref.ref[Pass] | None = None
        self._in_lightning: weakref.ref[Any] | None = None
        self._loaded: Step | None = None
        self._knows_epoch = self._next_is_empty = False
        self._deferred: Revision | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None, "_in_lightning": None}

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

    def set_epoch(self, epoch: int) -> None:
        """A host's own count is passed over, where that is not the number of the epoch."""
        epoch, loaded = checks.integer("epoch", epoch), self.loaded
        if lightning.is_fabric_iterating() or keras.is_naming_epoch():
            return
        if accelerate.is_iterating() and (self._knows_epoch or epoch <= self.position.epoch):
            return
        loop = lightning.fit_loop("on_advance_start")
        if loop and self._in_lightning and lightning.is_naming_epoch():
            self._follow_loop(loop, self._in_lightning())
            return
        if accelerate.is_trainer_calling() or (loop and not loop.trainer.ckpt_path):
            self._refuse_losing_load(Step(epoch, sys.maxsize))
        self.named_epoch, self._knows_epoch = epoch, True
        self._next_is_empty = loaded == (epoch + 1, 0)
        if self.latest and self.latest.first.epoch == epoch:
            self.latest.named_at = self.latest.reached
        elif not self._next_is_empty:
            self.latest = None
        if not self._next_is_empty and epoch != self.position.epoch:
            self.position.schedule.forget_resume()
            self._loaded = None
            self.commit(Step(epoch, 0))

    def jump_to(self, step: Step) -> None:
        """For a trainer that keeps the count."""
        self._refuse_losing_load(step)
        self.position.schedule.forget_resume()
        self._place(step)

    def take_back_unused(self) -> None:
        """Go back over the batches that a DataLoader's workers took, and that it has dropped."""
        if self.latest and self.latest.is_ahead:
            self._place(self.latest.last_delivered())

    def follow_lightning(self, sampler: object = None) -> None:
        """Lightning starts a DataLoader's workers before it names the epoch, and never the step.

        Args:
            sampler: What Lightning's DataLoader holds. By default, what was last given.
        """
        if loop := lightning.setting_up():
            self._in_lightning = self._in_lightning if sampler is None else weakref.ref(sampler)
            if self._in_lightning:
                self._follow_loop(loop, self._in_lightning())

    def revise(self, revision: Revision) -> None:
        position, schedule = self.position, self.position.schedule
        is_within_first = bool(self.latest and self.latest.is_opened and not self.latest.reached)
        epoch = position.epoch + (is_within_first or schedule.saved_step(position.current) > 0)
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
            if accelerate.drops_pass():
                return self.empty_pass()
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
        schedule, epoch = self.position.schedule, max(self.position.epoch - 1, 0)
        return Pass(self, Progress(schedule, Step(epoch, schedule.steps_in(epoch))))

    def across_epochs(self, count: int | None, full_steps: int) -> "Walk":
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

    def _follow_loop(self, loop: Any, sampler: object) -> None:
        """Go to the step that Lightning trains on next, unless a loaded state knows it better."""
        schedule, loaded, latest = self.position.schedule, self._loaded, self.latest
        step = lightning.trainer_step(loop, sampler, schedule)
        if not loop.trainer.ckpt_path:
            self._refuse_losing_load(Step(step.epoch, sys.maxsize))
        self.named_epoch = step.epoch
        is_loaded = loaded and (loaded.epoch == step.epoch or (loaded.number and step.number))
        if is_loaded and step.number < schedule.steps_in(step.epoch):
            return
        if not (latest and latest.first == step and latest.is_peek()):  # Workers may have begun.
            schedule.forget_resume()
            self._place(step)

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
        if (world_size := self.position.schedule.ranks.place().world_size) > 1:
            accelerate.refuse_second_division(world_size)
            lightning.refuse_second_division(world_size)
        if self._in_lightning and not (self._loaded or self.latest):
            lightning.refuse_unknown_step(self._in_lightning())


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
        """The next `count` steps, or as many as are left."""
        progress = self.progress
        numbers = range(progress.reached, min(progress.reached + count, progress.end))
        return [Step(progress.first.epoch, number) for number in numbers]

    def advance(self) -> None:
        """Count the next step as delivered."""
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
        self._passes, self._left, self._steps = passes, count, full_steps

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


Walk = Pass | _AcrossEpochs

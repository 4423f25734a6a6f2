"""Iterating from a position, within its epoch or across epochs, in a way that suits every host."""

from collections.abc import Mapping
from typing import Any, Protocol

from evenfeed.core import checks
from evenfeed.sampling.hosts import accelerate, lightning
from evenfeed.sampling.hosts.fabric import FabricCount
from evenfeed.sampling.hosts.peeking import PeekRewinder
from evenfeed.sampling.position import Position
from evenfeed.sampling.schedule import Step


class Walk(Protocol):
    """A sequence of steps that moves a Position as they are delivered."""

    def ahead(self, count: int) -> list[Step]:
        """The next `count` steps, or as many as are left."""

    def advance(self) -> None:
        """Count the next step as delivered."""


class Passes:
    """Makes the passes of one loader or sampler, which all move the same position.

    Attributes:
        position: Read it directly, but change it only through this class.
        jumps: How often `set_epoch` or `load_state_dict` has moved the position.
    """

    def __init__(self, position: Position) -> None:
        self.position = position
        self.jumps = 0
        self._rewinder = PeekRewinder(position)
        self._lightning = lightning.LightningResume()
        self._accelerate = accelerate.AccelerateResume()
        self._fabric = FabricCount()
        self._deferred_shares: dict[Any, float] | None = None

    @property
    def start(self) -> Step:
        """Where a new pass would begin. It is behind the position while a pass is unfinished."""
        return self._rewinder.start

    def set_epoch(self, epoch: int, peek: int = 1) -> int:
        """Returns the epoch that the caller meant, which for Fabric is not the one it names.

        An unfinished pass of up to `peek` batches was a peek.
        """
        before, was_peek = self.position.current, self._rewinder.unfinished_steps <= peek
        epoch = self._fabric.epoch_meant(checks.integer("epoch", epoch), before.epoch, was_peek)
        self._lightning.on_set_epoch(epoch)
        if not self._lightning.next_pass_is_empty and self.position.set_epoch(epoch):
            self._on_jump()
        self._accelerate.on_set_epoch(epoch, before, self.position.current)
        return epoch

    def jump_to(self, step: Step) -> None:
        """For an adapter whose trainer keeps the count."""
        before = self.position.current
        self.position.schedule.forget_resume()
        self.position.move_to(step)
        self._on_jump()
        self._accelerate.on_set_epoch(step.epoch, before, step)

    def set_shares(self, shares: Mapping[Any, float]) -> None:
        position, schedule = self.position, self.position.schedule
        epoch = position.epoch + (not position.is_at_epoch_start)
        schedule.use(schedule.strategy._with_shares(shares, epoch))
        self._deferred_shares = dict(shares) if self._rewinder.unfinished_steps else None

    def load_state_dict(self, state: Mapping[str, Any], rescale: bool = False) -> None:
        self.position.load_state_dict(state, rescale)
        self._on_jump()
        self._lightning.on_load(self.position.current)
        self._accelerate.on_load()
        self._fabric.on_load()

    def one_pass(self, peek: int = 1) -> "Pass":
        """The rest of this epoch. Repeating more than `peek` batches of an earlier pass warns."""
        self.position.schedule.check_pass()
        self._check_hosts()
        is_empty = self._lightning.next_pass_is_empty
        self._lightning.clear()
        self._rewind(peek)
        return self.empty_pass() if is_empty else Pass(self, self.start)

    def empty_pass(self) -> "Pass":
        """A pass that stands at the end of the previous epoch, and so has no steps."""
        epoch = self.position.epoch - 1
        return Pass(self, Step(epoch, self.position.schedule.steps_in(epoch)))

    def across_epochs(self, count: int | None, full_steps: int) -> Walk:
        """`count` full batches, of which an epoch has `full_steps`, or endless ones for None.

        They follow the last batch delivered. But if an unfinished pass delivered only one batch,
        that was a peek, and the batch is delivered again.
        """
        self._check_hosts()
        if self._rewinder.unfinished_steps > 1:
            self.commit(self.position.current)
        self._lightning.clear()
        self._rewind(peek=1)
        return _AcrossEpochs(self, count, full_steps)

    def commit(self, step: Step) -> None:
        """Move the position to `step`, and let the next pass begin there."""
        self.position.move_to(step)
        self._rewinder.commit()
        self._deferred_shares = None

    def _rewind(self, peek: int) -> None:
        """A peek, which one rank may make alone, must not put off new shares by an epoch."""
        shares, self._deferred_shares = self._deferred_shares, None
        was_peek = self._rewinder.unfinished_steps <= peek
        self._rewinder.rewind(peek)
        if shares is not None and was_peek:
            self.set_shares(shares)

    def _check_hosts(self) -> None:
        world_size = self.position.schedule.ranks.place().world_size
        accelerate.refuse_second_division(world_size)
        lightning.refuse_second_division(world_size)
        self._accelerate.on_pass(self.start)

    def _on_jump(self) -> None:
        self.jumps += 1
        self._deferred_shares = None
        self._rewinder.commit()
        self._lightning.clear()


class Pass:
    """The steps to the end of one epoch.

    If the position is set elsewhere meanwhile, the pass still finishes its epoch, but it no longer
    moves the position.

    Attributes:
        first: The step that it began with.
        end: How many steps its epoch has.
        reached: How many steps of its epoch have been delivered.
    """

    def __init__(self, passes: Passes, first: Step) -> None:
        self.first = first
        self._epoch, self.reached = first
        self._passes, self._position = passes, passes.position
        self._jumps = passes.jumps
        self.end = passes.position.schedule.steps_in(first.epoch)

    def ahead(self, count: int) -> list[Step]:
        end = min(self.reached + count, self.end)
        return [Step(self._epoch, number) for number in range(self.reached, end)]

    def advance(self) -> None:
        position = self._position
        self.reached = reached = self.reached + 1
        if self._passes.jumps == self._jumps and position.epoch == self._epoch:
            position.step = reached
            if reached == self.end:
                self._passes.commit(Step(self._epoch + 1, 0))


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

"""How far a pass has come, and how much of it the trainer has seen.

The two differ, because hosts read ahead. That decides whether a pass was a peek, such as
`next(iter(loader))`, and whether the position is fit to be saved.
"""

import math
import weakref
from collections.abc import Sized
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.sampling.hosts import accelerate
from evenfeed.sampling.hosts.callers import calling
from evenfeed.sampling.ranks import job_size
from evenfeed.sampling.schedule import BaseSchedule, Step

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

    def __init__(self, schedule: BaseSchedule, first: Step, peek: int = 1) -> None:
        self.first, self.reached, self.end = first, first.number, schedule.steps_in(first.epoch)
        self.named_at: int | None = None
        self.is_opened = False
        self._schedule = schedule
        # Keras takes a few batches to learn their shapes.
        is_probe = calling("keras.", "get_tf_dataset", "_symbolic_build") is not None
        self._peek = self.end if is_probe else peek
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

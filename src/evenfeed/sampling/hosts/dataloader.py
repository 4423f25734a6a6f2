"""A torch DataLoader with workers takes batches from its sampler ahead of the trainer.

So the sampler's position is not the trainer's, and may even be in the next epoch. And when a user
peeks at one batch of the DataLoader, the sampler sees a pass of many.
"""

import multiprocessing

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.torch_data import iterable_dataset_worker
from evenfeed.sampling.hosts.passes import Pass, Passes
from evenfeed.sampling.ranks import Ranks, job_size
from evenfeed.sampling.schedule import Step

# A peek looks like a pass that was cut short, so only this many in a row are taken for peeks.
_MOST_PEEKS = 2


def worker_count() -> int:
    """A sampler cannot see its DataLoader, so every child process counts as a worker."""
    return len(multiprocessing.active_children())


def refuse_repeating_workers(ranks: Ranks) -> None:
    """Each worker runs its own copy of an IterableDataset, and so of a Loader inside it."""
    worker, workers = iterable_dataset_worker() or (0, 1)
    if workers > 1 and not ranks.separates_workers(worker, workers):
        raise ArgumentError(
            f"Each of this DataLoader's {workers} workers would repeat the same batches. Use "
            "ef.adapters.torch.as_dataloader(loader), which needs no workers. Or make a Loader in "
            "each worker, with a rank= of its own and a world_size= that counts all workers."
        )


class DataLoaderPrefetch:
    """Begins a sampler's passes, and remembers the one that the trainer may still be in.

    Attributes:
        longest_peek: The most batches that a peek at the latest pass would have taken.
    """

    def __init__(self, passes: Passes) -> None:
        self._passes = passes
        self._latest_pass: Pass | None = None
        self.longest_peek = 1
        self._abandoned_in_a_row = 0

    def begin_pass(self) -> Pass:
        was_abandoned = self._passes.position.current != self._passes.start
        self._abandoned_in_a_row = self._abandoned_in_a_row + 1 if was_abandoned else 0
        may_be_peek = self._abandoned_in_a_row <= _MOST_PEEKS
        self._latest_pass = self._passes.one_pass(self.longest_peek if may_be_peek else 1)
        # When a user peeks, the host looks a batch ahead, and takes a few more for each worker.
        self.longest_peek = 2 + 4 * worker_count()
        return self._latest_pass

    def on_set_epoch(self, epoch: int) -> None:
        if self._latest_pass and self._latest_pass.first.epoch != epoch:
            self._latest_pass = None

    def on_load(self) -> None:
        self._latest_pass = None

    def trainer_step(self, steps_done: int) -> Step:
        """The trainer's next step, given how many batches of its epoch it has finished."""
        done, latest = checks.integer("steps_done", steps_done), self._latest_pass
        if latest and (done or latest.reached < latest.end):
            (epoch, first), reached, steps = latest.first, latest.reached, latest.end
        else:
            epoch, first = self._passes.start
            reached, steps = first, self._passes.position.schedule.steps_in(epoch)
        # A host that deals the batches to its processes fills the last round, and so counts more.
        dealt_to = job_size() // self._passes.position.schedule.ranks.place().world_size
        done = steps if steps < done < steps + dealt_to else done
        if not (first <= done <= reached or done == steps):
            raise ArgumentError(
                f"steps_done must be from {first} to {reached}, got {done}. It counts the finished "
                f"batches of epoch {epoch} from its start, including any before a resume."
            )
        return Step(epoch, done)

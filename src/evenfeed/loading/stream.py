"""What a Loader does: moving through the steps, and reviewing, counting and delivering batches."""

import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from evenfeed.core.errors import DataError, warn
from evenfeed.core.laps import add_seconds
from evenfeed.frameworks.delivery import Batch, Delivery
from evenfeed.loading.executors import Executor, ExecutorFactory
from evenfeed.loading.job import BatchContext, BatchResult
from evenfeed.loading.threads import ThreadFactory
from evenfeed.recipes.base import pipeline_of
from evenfeed.sampling.hosts.dataloader import refuse_repeating_workers
from evenfeed.sampling.hosts.passes import Passes, Walk
from evenfeed.sampling.schedule import Step
from evenfeed.sampling.strategies.uniform import Sequential


class Stats:
    """Totals over the batches that this rank has delivered.

    Attributes:
        batches: Batches delivered.
        images: Their valid rows.
        seconds: By stage ("decode", "augment", "resize", "targets"), summed over the threads.
        waited: Seconds for which the consumer waited for a batch.
        errors: The message for each file that could not be read.
        overflow: Objects that were left out of padded outputs by `max_instances`.
    """

    def __init__(self, classes: tuple[str, ...]) -> None:
        self.batches = 0
        self.images = 0
        self.seconds: dict[str, float] = {}
        self.waited = 0.0
        self.errors: dict[str, str] = {}
        self.overflow = 0
        self._names = classes
        self._objects = np.zeros(len(classes), np.int64)

    def __repr__(self) -> str:
        stages = "".join(f", {stage} {seconds:.2f} s" for stage, seconds in self.seconds.items())
        return (
            f"<Stats: {self.batches:,} batches, {self.images:,} images{stages}, "
            f"waited {self.waited:.2f} s, {len(self.errors):,} errors>"
        )

    @property
    def classes(self) -> dict[str, int]:
        """By class name, the objects that the model got in valid rows, after cropping."""
        totals: Counter[str] = Counter()
        for name, count in zip(self._names, self._objects.tolist(), strict=True):
            totals[name] += count
        return dict(totals)

    def _add_batch(self, result: BatchResult, waited: float) -> None:
        self.batches += 1
        self.images += int(np.count_nonzero(result.outputs["valid"]))
        self.waited += waited
        self.overflow += result.overflow
        add_seconds(self.seconds, result.laps)
        np.add.at(self._objects, result.labels, 1)


class BatchStream:
    """The Loader's inside, which adapters reach through `stream_of`.

    Attributes:
        delivery: The Loader's own. An adapter may ask for batches through another.
        shared: The outputs that are the same in every batch.
    """

    def __init__(
        self,
        context: BatchContext,
        passes: Passes,
        delivery: Delivery,
        workers: int | None,
        prefetch: int,
    ) -> None:
        self.context, self.passes, self.delivery = context, passes, delivery
        self.shared = pipeline_of(context.recipe).shared()
        self.stats = Stats(context.contents.classes)
        self.executors: ExecutorFactory = ThreadFactory()
        self._workers, self._prefetch = workers, prefetch
        self._running: weakref.WeakSet[Executor] = weakref.WeakSet()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the position, but no running pass."""
        return vars(self) | {"_running": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _running=weakref.WeakSet())

    def one_pass(self, delivery: Delivery) -> Iterator[Batch]:
        """The rest of the epoch."""

        def begin() -> Walk:
            schedule = self.context.schedule
            # A short last batch is refused now, and not an epoch from now.
            for rows in schedule.batch_sizes:
                delivery.check_rows(rows)
            # Every epoch of a plain evaluation is the same, so to cut one short is only a peek.
            is_plain = self.context.recipe.mode != "train" and type(schedule.strategy) is Sequential
            return self.passes.one_pass(schedule.steps if is_plain else 1)

        return self._batches(begin, delivery)

    def across_epochs(self, count: int | None) -> Iterator[Batch]:
        def begin() -> Walk:
            self.context.schedule.require_full_step("steps()")
            return self.passes.across_epochs(count, self.context.schedule.full_steps)

        return self._batches(begin, self.delivery)

    def compute(self, step: Step, delivery: Delivery) -> Batch:
        """One batch, without moving the position or counting in the statistics."""
        with self._start() as executor:
            result = executor.take([step])
        return delivery.deliver(self._reviewed(result), self.shared)

    def close(self) -> None:
        for executor in list(self._running):
            executor.close()
        self.executors.close()
        self.context.pool.clear()
        if self.context.cache.mode == "auto":
            self.context.cache.clear()

    def _start(self) -> closing[Executor]:
        self.delivery.begin()
        world_size = self.context.schedule.ranks.confirm().world_size
        executor = self.executors.start(self.context, self._workers, world_size)
        self._running.add(executor)
        return closing(executor)

    def _batches(self, begin: Callable[[], Walk], delivery: Delivery) -> Iterator[Batch]:
        refuse_repeating_workers(self.context.schedule.ranks)
        # No local here may hold a batch, or its memory could not be reused in time.
        with self._start() as executor:
            walk, ahead = begin(), self._prefetch * executor.parallel_batches
            schedule = self.context.schedule
            strategy = schedule.strategy
            while steps := walk.ahead(ahead + 1):
                if strategy is not schedule.strategy:  # What was made ahead has the old shares.
                    strategy = schedule.strategy
                    executor.prepare(())
                yield self._deliver(executor, walk, steps, ahead, delivery)

    def _deliver(
        self, executor: Executor, walk: Walk, steps: list[Step], ahead: int, delivery: Delivery
    ) -> Batch:
        started = time.perf_counter()
        result = executor.take(steps[: max(ahead, 1)])
        waited = time.perf_counter() - started
        batch = self._reviewed(result)
        self.stats._add_batch(result, waited)
        batch = delivery.deliver(batch, self.shared)
        executor.prepare(steps[1:])
        walk.advance()
        return batch

    def _reviewed(self, result: BatchResult) -> Batch:
        """Warn and raise for the rows in order, so that the threads' timing changes neither."""
        errors = self.stats.errors
        for fault in result.faults.values():
            new = {file: text for file, text in fault.failures.items() if file not in errors}
            errors.update(new)
            if fault.error is not None:
                raise fault.error
            if not fault.is_replaced or len(errors) > self.context.failure_limit:
                raise DataError(
                    f"{len(errors):,} of {len(self.context.contents.ids):,} files could not be "
                    "read, too many for on_error='replace'. Check the image folder; "
                    "loader.stats.errors has each file's fault. The latest is "
                    f"{[*fault.failures][-1]}."
                )
            for text in new.values():
                warn(f"Using another item in place of one that cannot be read. {text}")
        return result.outputs

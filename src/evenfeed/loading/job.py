"""The making of one batch, row by row, on any number of threads."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, SupportsInt

from evenfeed.core import keys
from evenfeed.core.errors import DataError
from evenfeed.core.stopwatch import Stopwatch
from evenfeed.data.dataset import Dataset
from evenfeed.data.images import Stored
from evenfeed.data.sample import Sample
from evenfeed.loading.buffers import BufferPool
from evenfeed.loading.substitutes import Substitutes
from evenfeed.recipes.base import Buffers, Recipe, Written
from evenfeed.sampling.schedule import Rows, Schedule, Step
from evenfeed.sampling.strategy import epoch_key


@dataclass(frozen=True)
class Workshop:
    """All that threads need to make batches. It has no way back to the Loader, which may die."""

    dataset: Dataset
    recipe: Recipe
    schedule: Schedule
    pool: BufferPool
    substitutes: Substitutes | None


@dataclass
class Outcome:
    """What happened to one row."""

    item: int
    watch: Stopwatch = field(default_factory=Stopwatch)
    written: Written | None = None
    failures: dict[str, str] = field(default_factory=dict)
    """The message for each file that was tried and could not be read."""
    error: BaseException | None = None


class Finished(Protocol):
    """A batch whose rows have all been tried, in this process or in another."""

    rows: Rows
    outcomes: dict[int, Outcome]

    def outputs(self) -> dict[str, Any]:
        """What the recipe made. Only for a batch in which every row was written."""


class Job:
    """One batch. Threads share nothing but its buffers, in which each writes only its own row."""

    def __init__(self, workshop: Workshop, step: Step) -> None:
        self.step = step
        self.rows = workshop.schedule.rows(step)
        self._global_rows = workshop.schedule.global_rows(step)
        self.outcomes: dict[int, Outcome] = {}
        self._workshop = workshop
        self._key = epoch_key(workshop.schedule.seed, step.epoch, keys.Purpose.ITEM)
        self._fetched: dict[int, Stored] = {}
        self._buffers: Buffers | None = None
        self._allocation = threading.Lock()
        self.cancelled = False
        self.finished = threading.Event()

    def __len__(self) -> int:
        return len(self.rows.items)

    def cancel(self) -> None:
        """Have the rows that are still queued pass without work."""
        self.cancelled = True

    def buffers(self) -> Buffers:
        # Allocated by the first row, as late as possible: by then the caller has usually let go of
        # an earlier batch, whose memory can serve.
        with self._allocation:
            if self._buffers is None:
                items, positions, _ = self._global_rows
                item_keys = map(self._key_at, positions)
                fields = self._workshop.recipe._fields_for(
                    zip(map(self._sample, map(int, items)), item_keys, strict=True)
                )
                self._buffers = Buffers(fields, len(self), self._workshop.pool.empty)
            return self._buffers

    def outputs(self) -> dict[str, Any]:
        return self._workshop.recipe._present(self.buffers())

    def fetch(self, row: int) -> None:
        """Get a row's image ahead of `run`, which meets any failure again and reports it."""
        item, dataset = int(self.rows.items[row]), self._workshop.dataset
        with suppress(Exception):
            if not (self.cancelled or dataset._contents.images.holds(item)):
                self._fetched[item] = dataset[item]._stored()

    def run(self, row: int) -> None:
        """Make one row. An exception is kept for the consumer, to be raised at this batch."""
        outcome = Outcome(int(self.rows.items[row]))
        try:
            if not self.cancelled:
                self._fill(row, outcome)
        except BaseException as error:
            outcome.error = error
        self.outcomes[row] = outcome
        if len(self.outcomes) == len(self):
            self.finished.set()

    def _sample(self, item: int) -> Sample:
        sample = self._workshop.dataset[item]
        sample._fetched = self._fetched.get(item)
        return sample

    def _key_at(self, position: SupportsInt) -> int:
        return keys.derive(self._key, int(position))

    def _fill(self, row: int, outcome: Outcome) -> None:
        dataset, substitutes = self._workshop.dataset, self._workshop.substitutes
        key = self._key_at(self.rows.positions[row])
        candidates = substitutes.for_item(outcome.item, key) if substitutes else iter(())
        while not self.cancelled:
            try:
                outcome.written = self._workshop.recipe._write(
                    self.buffers(), row, self._sample(outcome.item), key, outcome.watch
                )
            except DataError as error:
                outcome.failures[dataset._contents.name(outcome.item)] = str(error)
                if substitutes is None:
                    raise
                following = next(candidates, None)
                if following is None or len(outcome.failures) > substitutes.failure_limit:
                    return
                outcome.item = following
            else:
                return

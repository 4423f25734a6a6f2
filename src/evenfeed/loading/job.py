"""The making of one batch, row by row, on any number of threads."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from evenfeed.core import keys
from evenfeed.core.errors import DataError
from evenfeed.core.stopwatch import Stopwatch
from evenfeed.data.dataset import Dataset
from evenfeed.loading.buffers import BufferPool
from evenfeed.loading.substitutes import Substitutes
from evenfeed.recipes.base import Buffers, Fields, Finish, Recipe, Written
from evenfeed.sampling.schedule import Rows, Schedule, Step
from evenfeed.sampling.strategies.strategy import epoch_key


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
        self._items: list[int] = self.rows.items.tolist()
        # A row's entries are dropped when it is made, and its image with them.
        self._samples = {row: workshop.dataset[item] for row, item in enumerate(self._items)}
        self._begun: dict[int, Finish] = {}
        self._buffers: Buffers | None = None
        self._beginning = threading.Lock()
        self.cancelled = False
        self.finished = threading.Event()

    def __len__(self) -> int:
        return len(self._items)

    def cancel(self) -> None:
        """Have the rows that are still queued pass without work."""
        self.cancelled = True

    def outputs(self) -> dict[str, Any]:
        return self._workshop.recipe._present(self._begin())

    def fetch(self, row: int) -> None:
        """Get a row's image ahead of `run`, which meets any failure again and reports it."""
        images = self._workshop.dataset._contents.images
        with suppress(Exception):
            if not (self.cancelled or images.holds(self._items[row])):
                self._samples[row]._stored()

    def run(self, row: int) -> None:
        """Make one row. An exception is kept for the consumer, to be raised at this batch."""
        outcome = Outcome(self._items[row])
        try:
            if not self.cancelled:
                self._fill(row, outcome)
        except BaseException as error:
            outcome.error = error
        self.outcomes[row] = outcome
        if len(self.outcomes) == len(self._items):
            self.finished.set()

    def _begin(self) -> Buffers:
        # Done by the first row, as late as possible: by then the caller has usually let go of an
        # earlier batch, whose memory can serve.
        with self._beginning:
            if self._buffers is None:
                recipe, samples = self._workshop.recipe, self._samples
                buffers = Buffers(self._fields(), len(self), self._workshop.pool.empty)
                self._begun = {
                    row: recipe._begin(buffers, row, samples[row], self._key_at(position))
                    for row, position in enumerate(self.rows.positions.tolist())
                }
                self._buffers = buffers
            return self._buffers

    def _fields(self) -> Fields:
        dataset, (items, positions, _) = self._workshop.dataset, self._global_rows
        own = dict(zip(self._items, self._samples.values(), strict=True))
        return self._workshop.recipe._fields_for(
            (own.get(item) or dataset[item], self._key_at(position))
            for item, position in zip(items.tolist(), positions.tolist(), strict=True)
        )

    def _key_at(self, position: int) -> int:
        return keys.derive(self._key, position)

    def _fill(self, row: int, outcome: Outcome) -> None:
        self._begin()
        del self._samples[row]
        if not self._try(self._begun.pop(row), outcome):
            self._substitute(row, outcome)

    def _try(self, finish: Finish, outcome: Outcome) -> bool:
        try:
            outcome.written = finish(outcome.watch)
        except DataError as error:
            outcome.failures[self._workshop.dataset._contents.name(outcome.item)] = str(error)
            if self._workshop.substitutes is None:
                raise
        return outcome.written is not None

    def _substitute(self, row: int, outcome: Outcome) -> None:
        workshop, key = self._workshop, self._key_at(int(self.rows.positions[row]))
        assert workshop.substitutes is not None
        for item in workshop.substitutes.for_item(outcome.item, key):
            if self.cancelled or len(outcome.failures) > workshop.substitutes.failure_limit:
                return
            outcome.item, sample = item, workshop.dataset[item]
            if self._try(workshop.recipe._begin(self._begin(), row, sample, key), outcome):
                return

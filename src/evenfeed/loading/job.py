"""The making of one batch, row by row, on any number of threads."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.errors import DataError
from evenfeed.core.laps import Laps
from evenfeed.data.contents import Contents
from evenfeed.data.source import Source
from evenfeed.loading.buffers import BufferPool
from evenfeed.loading.substitutes import Substitutes
from evenfeed.pipeline.runner import Inputs
from evenfeed.recipes.base import Recipe, runner_of
from evenfeed.sampling.schedule import Rows, Schedule, Step
from evenfeed.sampling.strategies.strategy import epoch_key


@dataclass(frozen=True)
class BatchContext:
    """All that threads need to make batches.

    It holds no reference to the Loader, so that dropping the Loader stops the threads.
    """

    contents: Contents
    recipe: Recipe
    schedule: Schedule
    pool: BufferPool
    substitutes: Substitutes | None


@dataclass
class Fault:
    """What went wrong in one row.

    Attributes:
        failures: The message for each file that was tried and could not be read.
        error: What is to be raised at this batch.
        is_replaced: Whether a substitute has filled the row.
    """

    failures: dict[str, str] = field(default_factory=dict)
    error: BaseException | None = None
    is_replaced: bool = False


@dataclass
class BatchResult:
    """A batch whose rows have been tried, in this process or in another.

    Attributes:
        items: The item in each row, which differs from that in `rows` for a substitute.
        faults: By row, in order.
        laps: Those of each row.
        outputs: What the recipe made. It and the rest are empty unless every row was filled.
        labels: By row, the dense labels of the objects that the model gets.
        overflow: By row, the objects that did not fit in padded outputs.
    """

    rows: Rows
    items: list[int]
    faults: dict[int, Fault]
    laps: list[Laps]
    outputs: dict[str, Any] = field(default_factory=dict)
    labels: list[NDArray[np.int64]] = field(default_factory=list)
    overflow: list[int] = field(default_factory=list)


class Job:
    """One batch. Its rows may be run in any order, each once."""

    def __init__(self, context: BatchContext, step: Step) -> None:
        self.step, self._context = step, context
        self._rows = rows = context.schedule.rows(step)
        self._items: list[int] = rows.items.tolist()
        self.size = len(self._items)
        key = epoch_key(context.schedule.seed, step.epoch, keys.Purpose.ITEM)
        sources = [Source(context.contents, item) for item in self._items]
        self._inputs, everyone = Inputs(sources, keys.derive_each(key, rows.positions)), None
        runner = runner_of(context.recipe)
        if runner.needs_global_batch:
            items, positions, _ = context.schedule.global_rows(step)
            own = dict(zip(self._items, sources, strict=True))
            all_sources = [
                own.get(item) or Source(context.contents, item) for item in items.tolist()
            ]
            everyone = Inputs(all_sources, keys.derive_each(key, positions))
        self._batch = runner.begin(self._inputs, everyone, context.pool.empty)
        self._laps: dict[int, Laps] = {}
        self._faults: dict[int, Fault] = {}
        self.cancelled = False
        self.finished = threading.Event()

    def cancel(self) -> None:
        """Have the rows that are still queued pass without work."""
        self.cancelled = True

    def fetch(self, row: int) -> None:
        """Get a row's image ahead of `run`, which meets any failure again and reports it."""
        with suppress(Exception):
            if not self.cancelled:
                self._batch.fetch(row)

    def run(self, row: int) -> bool:
        """Make one row. Returns False if it has raised, which the consumer does at this batch."""
        laps, source, is_sound = [("start", perf_counter())], self._inputs.sources[row], True
        try:
            try:
                if not self.cancelled:
                    self._batch.make(row, source, laps)
            except DataError as error:
                self._faults[row] = Fault({source.name: str(error)})
                if self._context.substitutes is None:
                    raise
            if row in self._faults:
                self._substitute(row, laps)
        except BaseException as error:
            self._faults.setdefault(row, Fault()).error, is_sound = error, False
        source.fetched = None  # The batch may wait for long, and need not hold its files.
        self._laps[row] = laps
        if len(self._laps) == self.size:
            self.finished.set()
        return is_sound

    def result(self) -> BatchResult:
        faults = dict(sorted(self._faults.items()))
        laps = [*map(self._laps.__getitem__, sorted(self._laps))]
        result = BatchResult(self._rows, self._items, faults, laps)
        if not faults or all(fault.is_replaced for fault in faults.values()):
            result.outputs, buffers = self._batch.outputs(), self._batch.buffers
            result.labels, result.overflow = buffers.labels, buffers.overflow
        return result

    def _substitute(self, row: int, laps: Laps) -> None:
        contents, substitutes = self._context.contents, self._context.substitutes
        assert substitutes is not None
        fault = self._faults[row]
        for item in substitutes.for_item(self._items[row], self._inputs.keys.item(row)):
            if self.cancelled or len(fault.failures) > substitutes.failure_limit:
                return
            try:
                self._batch.make(row, Source(contents, item), laps)
            except DataError as error:
                fault.failures[contents.name(item)] = str(error)
            else:
                self._items[row], fault.is_replaced = item, True
                return

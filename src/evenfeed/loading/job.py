"""The making of one batch, row by row, on any number of threads."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, pairwise, starmap
from queue import SimpleQueue
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.errors import DataError, UnavailableError
from evenfeed.core.laps import Laps
from evenfeed.data.contents import Contents
from evenfeed.data.source import Source
from evenfeed.data.sources import blamed_item
from evenfeed.images.cache import ImageCache
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.loading.batches import BatchRows, FunctionBatch, OpenBatch
from evenfeed.loading.buffers import BufferPool
from evenfeed.loading.image_batch import ImageBatch
from evenfeed.plan.drafting import Inputs
from evenfeed.recipes.base import Function, Recipe, pipeline_of
from evenfeed.sampling.partners import NEARBY_STEPS, partner_positions
from evenfeed.sampling.ranks import ranks_per_machine
from evenfeed.sampling.schedule import Schedule, Step
from evenfeed.sampling.strategies.strategy import epoch_key
from evenfeed.targets.base import Allocator


@dataclass(frozen=True)
class BatchContext:
    """All that threads need to make batches.

    It holds no reference to the Loader, so that dropping the Loader stops the threads.
    """

    contents: Contents
    recipe: Recipe
    schedule: Schedule
    pool: BufferPool
    cache: ImageCache
    labels: Labels | None
    """The dataset's, if an item that cannot be read is to have a substitute."""

    @property
    def failure_limit(self) -> int:
        return max(10, len(self.contents.ids) // 20)

    def begin_pass(self, threads: int) -> None:
        """Tell the cache for how many batches its window must hold an image."""
        schedule, borrows = self.schedule, pipeline_of(self.recipe).augmentation.borrows()
        batches = (NEARBY_STEPS + 2 if borrows else 3) + threads // schedule.batch_size
        self.cache.begin_pass(self._local_ranks, batches, has_partners=borrows)

    @cached_property
    def _local_ranks(self) -> int:
        return ranks_per_machine(self.schedule.ranks.place().world_size)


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
        faults: By row, in order.
        laps: Those of each run of rows.
        outputs: The batch. It and the rest are empty unless every row was filled.
        labels: The dense labels of the objects that the model gets in valid rows.
        overflow: The objects of valid rows that did not fit in padded outputs.
    """

    faults: dict[int, Fault]
    laps: list[Laps]
    outputs: dict[str, Any] = field(default_factory=dict)
    labels: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    overflow: int = 0


def _open_batch(
    recipe: Recipe,
    contents: Contents,
    own: BatchRows,
    global_batch: BatchRows | None,
    allocate: Allocator,
) -> OpenBatch:
    """It is quick, and reads no file. `ImageBatch` describes the arguments."""
    if isinstance(recipe, Function):
        return FunctionBatch(recipe, own, allocate)
    return ImageBatch(pipeline_of(recipe), contents, own, global_batch, allocate)


class Job:
    """One batch. Its rows may be run in any order, each once.

    Attributes:
        following: It is planned halfway through this one, so that no thread waits for a plan.
    """

    following: "Job | None" = None

    def __init__(self, context: BatchContext, step: Step) -> None:
        self.step, self._context = step, context
        context.cache.begin_epoch(step.epoch)
        self._rows = rows = context.schedule.rows(step)
        self._items: list[int] = rows.items.tolist()
        self.size = len(self._items)
        sources = [Source(context.contents, item) for item in self._items]
        self._own, global_batch = self._rows_of(sources, rows.positions), None
        if pipeline_of(context.recipe).image.pads_to_largest:
            items, positions, _ = context.schedule.global_rows(step)
            own = dict(zip(self._items, sources, strict=True))
            every = [own.get(item) or Source(context.contents, item) for item in items.tolist()]
            global_batch = self._rows_of(every, positions)
        self._batch = _open_batch(
            context.recipe, context.contents, self._own, global_batch, context.pool.empty
        )
        self._laps: list[Laps] = []
        self._done: list[int] = []
        self._faults: dict[int, Fault] = {}
        self.cancelled = self.is_finished = self._has_begun = False
        # The last row wakes the consumer through this queue, which costs far less than an Event.
        self.finished: SimpleQueue[bool] = SimpleQueue()

    def cancel(self) -> None:
        """Have the rows that are still queued pass without work."""
        self.cancelled = True

    def runs(self, count: int) -> list[range]:
        """The rows in parts that are each for one thread: at least `count`, if there are enough."""
        length = max(min(self._batch.max_run_length, self.size // count), 1)
        return [*starmap(range, pairwise([*range(0, self.size, length), self.size]))]

    def fetch(self, rows: range) -> None:
        """Get images ahead of `run`, which meets any failure again and reports it."""
        for row in rows:
            with suppress(Exception):
                if not self.cancelled:
                    self._batch.fetch(row)

    def run(self, rows: range) -> bool:
        """Make some rows. False if one has raised, which the consumer does at this batch."""
        self._begin()
        row, laps = rows.start, [("start", perf_counter())]
        self._laps.append(laps)
        try:
            is_made = len(rows) > 1 and not self.cancelled and self._batch.make_run(rows, laps)
            for row in () if is_made else rows:
                self._make(row, laps)
            is_sound = True
        except BaseException as error:
            self._faults.setdefault(row, Fault()).error, is_sound = error, False
        self._done += rows
        if len(self._done) == self.size:
            self.is_finished = True
            self.finished.put(True)
        if (self.size - 1) // 2 in rows and (following := self.following):
            following._plan_ahead()
        return is_sound

    def _plan_ahead(self) -> None:
        if self._begin() and isinstance(self._batch, ImageBatch):
            with suppress(BaseException):  # Its rows meet any failure again, and report it.
                started = perf_counter()
                self._batch.plan()
                self._laps.append([("start", started), ("decode", perf_counter())])

    def _begin(self) -> bool:
        """Move the cache's window on. False if that is done already."""
        is_first, self._has_begun = not (self._has_begun or self.cancelled), True
        if is_first:
            self._context.cache.begin_batch()
        return is_first

    def _make(self, row: int, laps: Laps) -> None:
        source = self._own.sources[row]
        try:
            if not self.cancelled:
                self._batch.make(row, source, laps, {})
        except DataError as error:
            self._recover(row, source, error, laps)
        source.fetched = None  # The batch may wait for long, and need not hold its files.

    def result(self) -> BatchResult:
        faults = dict(sorted(self._faults.items()))
        if not all(fault.is_replaced for fault in faults.values()):
            return BatchResult(faults, self._laps)
        items, valid = np.array(self._items, np.int64), self._rows.valid.copy()
        if self._context.recipe.mode != "train":
            valid &= items == self._rows.items
        outputs = self._batch.outputs() | {"index": items, "valid": valid}
        buffers, is_valid = self._batch.buffers, valid.tolist()
        labels = np.concatenate([items[:0], *compress(buffers.labels, is_valid)])
        overflow = sum(compress(buffers.overflow, is_valid))
        return BatchResult(faults, self._laps, outputs, labels, overflow)

    def _rows_of(self, sources: list[Source], positions: NDArray[np.int64]) -> BatchRows:
        context, (epoch, number) = self._context, self.step
        key, partners = epoch_key(context.schedule.seed, epoch, keys.Purpose.ITEM), None
        if pipeline_of(context.recipe).augmentation.borrows(epoch):
            partners = context.schedule.partners(epoch, positions)
        inputs = Inputs(keys.derive_each(key, positions), epoch, (key, number), partners)
        return BatchRows(sources, inputs)

    def _recover(self, row: int, source: Source, error: DataError, laps: Laps) -> None:
        """Make the row again, with a substitute for each image that fails: its own or borrowed."""
        contents, labels = self._context.contents, self._context.labels
        fault = self._faults[row] = Fault()
        key, stand_ins = self._own.inputs.keys.item(row), dict[int, int]()
        if labels is None or isinstance(error, UnavailableError):
            fault.failures[contents.name(blamed_item(error, source.item))] = str(error)
            raise error
        own = _substitutes(labels, source.item, key)

        def first_readable(items: Iterator[int]) -> int:
            return next((item for item in items if item not in stand_ins), -1)

        while True:
            failed = blamed_item(error, source.item)
            fault.failures[contents.name(failed)], stand_ins[failed] = str(error), failed
            for item in [item for item, stand_in in stand_ins.items() if stand_in == failed]:
                stand_ins[item] = first_readable(_substitutes(labels, item, keys.derive(key, item)))
            if failed == source.item:
                source = Source(contents, first_readable(own))
            is_hopeless = source.item < 0 or len(fault.failures) > self._context.failure_limit
            if self.cancelled or is_hopeless:
                return
            try:
                self._batch.make(row, source, laps, stand_ins)
            except UnavailableError:
                raise
            except DataError as another:
                error = another
            else:
                self._items[row], fault.is_replaced = source.item, True
                return


def _substitutes(labels: Labels, item: int, item_key: int) -> Iterator[int]:
    """Every other item once, in an order that depends on the key alone.

    Those of its rarest class come first, so that the balance holds.
    """
    table, key = count_table_of(labels), keys.derive(item_key, keys.Purpose.SUBSTITUTE)
    classes, same_class = table.labels_of(item), np.array([item])
    if len(classes):
        same_class = table.items_with(classes[labels.item_counts[classes].argmin()])
    shuffled = same_class[keys.permutation(key, len(same_class))]
    yield from map(int, shuffled[shuffled != item])
    shuffled = keys.permutation(keys.derive(key, 1), len(labels))
    yield from map(int, shuffled[~np.isin(shuffled, same_class)])


def single_row(recipe: Recipe, source: Source, contents: Contents, seed: int) -> dict[str, Any]:
    """A bound recipe's batch of one row, without its batch axis. Partners come from `contents`."""
    pipeline, key, partners = pipeline_of(recipe), keys.derive(seed, keys.Purpose.ITEM), None
    if pipeline.augmentation.borrows(0):
        count, partner_key = len(contents.ids), keys.derive(key, keys.Purpose.PARTNERS)
        partners = partner_positions(np.array([source.item]), partner_key, count, count)
    rows = BatchRows([source], Inputs(np.array([key], np.uint64), 0, (key, 0), partners))
    global_batch = rows if pipeline.image.pads_to_largest else None
    batch = _open_batch(recipe, contents, rows, global_batch, lambda _, *form: np.empty(*form))
    batch.make(0, source, [], {})
    outputs = batch.outputs().items()
    row = {name: part if name in pipeline.joined else _first_row(part) for name, part in outputs}
    return row | pipeline.shared()


def _first_row(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {name: _first_row(branch) for name, branch in batch.items()}
    return batch[0]

"""The batch of an image recipe: plan, read, render, targets."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, groupby
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError, UnavailableError
from evenfeed.core.laps import Laps
from evenfeed.data.contents import Contents
from evenfeed.data.source import Source
from evenfeed.data.sources import Blame, Sources, blame, known_sizes
from evenfeed.images.decoding import Size
from evenfeed.loading.batches import BatchRows, OpenBatch
from evenfeed.loading.pictures import OtherSizeError, flatten, read_pictures
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.drafting import Drafter
from evenfeed.plan.frame import Frame
from evenfeed.plan.op import Remaking
from evenfeed.plan.plan import Plan
from evenfeed.plan.sampling import Sampling, sampling_of
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.masks import draw_stencils
from evenfeed.targets.base import Allocator, Buffers

# A row costs less Python in a run of rows. For a tiny one, Python would take most of the time.
_RUN_LENGTH, _TINY_RUN_LENGTH, _TINY_PIXELS = 16, 128, 2**13


class _Planned(NamedTuple):
    """Some adjacent rows, with the images that their plan numbers.

    `held` has the pictures of each row that needs no decoding, until it is written, or else none.
    """

    plan: Plan
    sampling: Sampling
    sources: Sources
    held: list[list[NDArray[Any]]]


class ImageBatch(OpenBatch):
    """Plans all rows at once, on the thread that comes first.

    A row is planned again, alone and in the same way, if an op makes a new image of it, if it has a
    substitute, or if anything has gone wrong. So each fault is raised in its own row.

    Args:
        pipeline: The recipe's.
        contents: The dataset that partners come from.
        own: This rank's rows.
        global_batch: All ranks' rows, if they decide the size of the images.
        allocate: Gives the buffers.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        contents: Contents,
        own: BatchRows,
        global_batch: BatchRows | None,
        allocate: Allocator,
    ) -> None:
        super().__init__(own)
        self._pipeline, self._contents, self._allocate = pipeline, contents, allocate
        self._global_batch = global_batch
        self._frame = pipeline.augmentation.frame_for(*own.inputs.batch_key)
        self._planning = threading.Lock()
        self._planned: list[_Planned | None] = []
        self._unmeasured: list[tuple[int, Source]] = []
        self._unclaimed: Iterator[tuple[int, Source]] | None = None
        self._unreadable = set[Source]()
        size = pipeline.image.size
        self._is_tiny = bool(size and size[0] * size[1] <= _TINY_PIXELS)
        self.max_run_length = _TINY_RUN_LENGTH if self._is_tiny else _RUN_LENGTH

    def make_run(self, rows: range, laps: Laps) -> bool:
        with suppress(Exception):  # The row that is at fault meets it again, alone.
            self.plan()
            planned = self._planned[rows.start]
            if not planned or planned is not self._planned[rows[-1]] or planned.plan.stages:
                return False
            # A large picture is rendered as soon as it is decoded, while the processor has it.
            first = rows.start - planned.plan.rows.start
            if self._is_tiny or all(planned.held[first : first + len(rows)]):
                # After a failure they are planned again, since no target may write a row twice.
                self._planned[rows.start : rows.stop] = [None] * len(rows)
                self._write(planned, rows, laps)
                return True
        return False

    def make(self, row: int, source: Source, laps: Laps, substitutes: Mapping[int, int]) -> None:
        if not self._planned:
            self.plan()
        planned, alone = None if substitutes else self._planned[row], None
        while True:
            try:
                if planned is None:
                    alone = alone or Sources([source], self._contents, substitutes)
                    planned = self._plan_alone(row, alone, laps)
                return self._write(planned, range(row, row + 1), laps)
            except OtherSizeError:
                planned = None

    def _write(self, planned: _Planned, rows: range, laps: Laps) -> None:
        """Read, render, and write the targets."""
        (plan, sampling, sources, held), buffers = planned, self.buffers
        form, first = self._pipeline.image, plan.rows.start
        own = range(rows.start - first, rows.stop - first)
        pictures, held[own.start : own.stop] = held[own.start : own.stop], [[]] * len(own)
        if reads := not all(pictures):
            pictures = [read_pictures(sampling, at, sources, plan.stages, form) for at in own]
        laps.append(("decode", perf_counter()))

        images = buffers[form.name]
        for at in own if plan.has_stencils else ():
            draw_stencils(plan.layers, plan.views, sources, sampling.shown[at])
        if buffers.canvas:
            form.render_rows(images[rows.start : rows.stop], sampling, own, [*chain(*pictures)])
        else:
            for row, at, shown in zip(rows, own, pictures, strict=True):
                shape = form.shape((plan.canvas.item(at, 1), plan.canvas.item(at, 0)))
                images[row] = buffers.empty(f"image {row}", shape, form.pixels.dtype)
                form.render(images[row], sampling, at, shown)
        laps.append(("resize", perf_counter()))

        for target in self._pipeline.row_targets:
            for at in own:
                target.write_row(plan, at, sources, buffers)
        laps.append(("targets", perf_counter()))
        if reads:  # The batch may wait for long, and need not hold its files.
            for layer in range(plan.layers_of[own[0]].start, plan.layers_of[own[-1]].stop):
                sources[plan.layers.image.item(layer)].fetched = None

    def outputs(self) -> dict[str, Any]:
        batch = dict(self.buffers)
        for target in self._pipeline.targets:
            target.present(batch)
        padding, overflow = self._pipeline.padding, self.buffers.overflow
        if padding and (largest := max(overflow, default=0)):
            padding.report_overflow(self._own.sources[overflow.index(largest)].name, largest)
        return batch

    def plan(self) -> None:
        """The buffers are taken here, as late as possible, because by now the caller has usually
        let go of an earlier batch whose memory can serve."""
        with self._planning:
            if self._unclaimed is None:  # Some formats store no sizes.
                others = self._global_batch.sources if self._global_batch else ()
                every = [*dict.fromkeys([*self._own.sources, *others])]
                unknown = (known_sizes(every)[:, 0] < 0).nonzero()[0].tolist()
                self._unmeasured = [(row, every[row]) for row in unknown]
                self._unclaimed = iter(self._unmeasured)
        for row, source in self._unclaimed:  # Every thread that waits for the plan helps.
            self._measure(row, source)
        with self._planning:
            if self._planned:
                return
            for row, source in self._unmeasured:  # Others may still be at work on some.
                if source.known_size is None:
                    self._measure(row, source)
            count, canvas = len(self._own.sources), self._canvas()
            self.buffers = Buffers(self._pipeline.fields(canvas), count, self._allocate, canvas)
            planned: list[_Planned | None] = [None] * count
            with suppress(Exception):  # The row that is at fault meets it again, alone.
                for part in self._plan_together():
                    planned[part.plan.rows] = [part] * len(part.plan.keys)
            self._planned = planned

    def _plan_together(self) -> Iterator[_Planned]:
        """Each run of adjacent rows that need no new image."""
        sources = Sources(self._own.sources, self._contents)
        rows, drafter = self._readable(self._own), self._drafter(self._own, sources)
        draft = drafter.draft(rows, rows)
        if not drafter.waiting and len(rows) == len(self._own.sources):
            yield self._finish(draft, drafter, 0)
            return
        ready = [(n, row) for n, row in enumerate(rows.tolist()) if row not in drafter.waiting]
        for _, run in groupby(enumerate(ready), lambda each: each[1][1] - each[0]):
            places, own = zip(*(each for _, each in run), strict=True)
            yield self._finish(draft.take(np.array(places)), drafter, own[0])

    def _plan_alone(self, row: int, sources: Sources, laps: Laps) -> _Planned:
        """Each image that an op asks for is made, and the list is planned again with that."""
        made: dict[tuple[int, int], int] = {}
        while True:
            drafter = self._drafter(self._own, sources, made)
            draft = drafter.draft(np.array([row]), np.array([0]))
            if (request := drafter.request) is None:
                return self._finish(draft, drafter, row)
            source = flatten(own := request.draft, drafter.stages, self._pipeline)
            visible = own.min_masked if source.has_mask.any() else own.min_visible
            with Blame(source):
                borrowed = sources.substitutes, sources.contents
                job = Remaking(source, request.key, request.reduction, *borrowed, visible)
                made[request.name] = sources.add(request.remake(job))
            laps.append(("augment", perf_counter()))

    def _finish(self, draft: Draft, drafter: Drafter, first_row: int) -> _Planned:
        """Plan these rows, and write all of them that needs no pixels."""
        pipeline, buffers = self._pipeline, self.buffers
        if self._global_batch and buffers.canvas:
            _shrink_into(draft, buffers.canvas[::-1])
        plan = Plan(draft, drafter.stages, pipeline.boxes, first_row)
        buffers.labels[plan.rows] = pipeline.counted(plan)
        for target in pipeline.targets:
            target.write_batch(plan, draft.sources, buffers)
        sampling = sampling_of(plan.layers, plan.views, pipeline.image.filters_below)
        return _Planned(plan, sampling, draft.sources, _held_pictures(sampling, draft.sources))

    def _drafter(
        self, rows: BatchRows, sources: Sources, made: Mapping[tuple[int, int], int] | None = None
    ) -> Drafter:
        return Drafter(self._pipeline.augmentation, rows.inputs, self._frame, sources, made)

    def _readable(self, rows: BatchRows) -> NDArray[np.int64]:
        if not self._unreadable:
            return np.arange(len(rows.sources))
        return np.flatnonzero([source not in self._unreadable for source in rows.sources])

    def _measure(self, row: int, source: Source) -> None:
        """An image that cannot be read is only noted. Its own row reports the fault."""
        if source.known_size is None and source not in self._unreadable:
            try:
                if row < len(self._own.sources):  # Its row will need the whole file anyway.
                    self.fetch(row)
                source.size()
            except DataError as error:
                blame(error, source)
                # The batch's size must not depend on a fault that may pass.
                if self._global_batch and isinstance(error, UnavailableError):
                    raise
                self._unreadable.add(source)

    def _canvas(self) -> Size | None:
        """The (height, width) of this batch's images."""
        image, batch = self._pipeline.image, self._global_batch
        if not batch:
            is_drawn = len(self._pipeline.augmentation.frames) > 1
            return self._frame.size[::-1] if is_drawn else image.size
        sizes = self._canvases(batch, self._readable(batch))
        largest = np.max(sizes, axis=0)[::-1] if sizes else np.array(image.size)
        height, width = (largest + -largest % image.multiple_of).tolist()
        return height, width

    def _canvases(self, batch: BatchRows, rows: NDArray[np.int64]) -> list[list[int]]:
        """Those of these rows, but for any whose partner cannot be read."""
        drafter = self._drafter(batch, Sources(batch.sources, self._contents))
        try:
            return drafter.draft(rows, rows).canvas.tolist() if len(rows) else []
        except UnavailableError:
            raise
        except DataError:
            if len(rows) == 1:
                return []
            return [size for row in rows[:, None] for size in self._canvases(batch, row)]


def _held_pictures(sampling: Sampling, sources: Sources) -> list[list[NDArray[Any]]]:
    """Looking them up for the whole batch is several times as fast as between two kernels."""
    own, stages = sources.of(sampling.layers.image), sampling.layers.stage.tolist()
    rows: list[list[NDArray[Any]]] = []
    for shown in sampling.shown:
        pictures: list[NDArray[Any]] = []
        rows.append(pictures)
        for layer in shown:
            width, height, reduction, _ = sampling.reads[layer]
            picture = own[layer].held(reduction) if stages[layer] < 0 else None
            if not picture or picture[1] != (height, width):
                pictures.clear()
                break
            pictures.append(picture[0])
    return rows


def _shrink_into(draft: Draft, limit: tuple[int, int]) -> None:
    """A substitute, or an image that a function has reshaped, may not fit its batch."""
    is_larger = np.any(draft.canvas > limit, axis=1, keepdims=True)
    if is_larger.any():
        canvas = np.where(is_larger, Frame(limit).fitted(draft.canvas), draft.canvas)
        draft.move(scaling(len(canvas), canvas / draft.canvas), canvas)

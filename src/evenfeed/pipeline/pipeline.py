"""The pipeline of every image recipe: plan, read, render, targets."""

import threading
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError, UnavailableError
from evenfeed.core.laps import Laps
from evenfeed.data.source import Source, known_sizes
from evenfeed.pipeline.blame import blame
from evenfeed.pipeline.boxes import BoxRule
from evenfeed.pipeline.draft import Draft, MixingOp, SourceOp, Step
from evenfeed.pipeline.drafting import Drafter, Ops
from evenfeed.pipeline.image_format import ImageFormat
from evenfeed.pipeline.outputs import Allocator, Buffers, Fields, Target
from evenfeed.pipeline.padding import Padding
from evenfeed.pipeline.placement import VISIBLE, Pair
from evenfeed.pipeline.plan import OtherSizeError, Plan
from evenfeed.pipeline.runner import Inputs, OpenBatch, Runner


class Pipeline(Runner):
    """What a recipe builds for a dataset. It holds no dataset, unless one of its ops does.

    Args:
        ops: The steps of augmentation, and the fit into the output.
        image: The form of the images.
        targets: All else that a batch holds, in the order of its keys.
        boxes: Which boxes are placed on the canvas; None for a recipe that uses none.
        class_of_label: For a detection recipe, the class id that it writes for each dense label.
        padding: The slots of the fields that are padded to `max_instances`.
        box_format: As in `Runner`.
    """

    def __init__(
        self,
        ops: Ops,
        image: ImageFormat,
        targets: Sequence[Target],
        *,
        boxes: BoxRule | None = None,
        class_of_label: NDArray[np.int64] | None = None,
        padding: Padding | None = None,
        box_format: str = "yxyx",
    ) -> None:
        self.ops, self.image, self.targets, self.boxes = ops, image, targets, boxes
        self.class_of_label, self.padding, self.box_format = class_of_label, padding, box_format
        self.batch_targets, self.row_targets, self.presenters = (
            [t for t in targets if getattr(type(t), hook) is not getattr(Target, hook)]
            for hook in ("write_batch", "write_row", "present")
        )
        self.joined = tuple(name for target in targets for name in target.joined)
        self.usual_fields = self.fields(image.size)
        self._mixing_ends, self.source_ops_end = (_end(ops, kind) for kind in (MixingOp, SourceOp))

    @property
    def needs_global_batch(self) -> bool:
        return self.image.pads_to_largest

    def borrows(self, epoch: int) -> bool:
        return epoch < self._mixing_ends

    def begin(self, own: Inputs, everyone: Inputs | None, empty: Allocator) -> OpenBatch:
        return _Batch(self, own, everyone, empty)

    def shared(self) -> dict[str, Any]:
        return {name: value for target in self.targets for name, value in target.shared().items()}

    def padding_warning(self, batch_size: int) -> str | None:
        return self.padding.warning(self.usual_fields, batch_size) if self.padding else None

    def fields(self, canvas: Pair | None) -> Fields:
        fields = self.image.fields(canvas)
        for target in self.targets:
            fields |= target.fields(canvas)
        return fields


def _end(ops: Ops, kind: type[Step]) -> float:
    """The first epoch in which no step of this kind runs."""
    ends = (step.until for step in ops.steps if isinstance(step, kind))
    return max((np.inf if end is None else end for end in ends), default=0)


class _Batch(OpenBatch):
    """Plans all rows at once, on the thread that comes first.

    A row whose sources are not the ones in that plan is planned alone, in the same way. That holds
    for substitutes, for what a `SourceOp` makes, and for an image whose size could not be read.
    Where masks decide boxes, the rows are drafted together and each is finished alone.
    """

    def __init__(
        self, pipeline: Pipeline, own: Inputs, everyone: Inputs | None, empty: Allocator
    ) -> None:
        super().__init__(own.sources)
        self._pipeline, self._own, self._everyone, self._empty = pipeline, own, everyone, empty
        self._frame = pipeline.ops.frame_for(*own.batch_key)
        self._needs_pixels = own.epoch < pipeline.source_ops_end
        self._planning = threading.Lock()
        self._draft: Draft | None = None
        self._plan: Plan | None = None
        self._planned: list[Source | None] = []
        self._borrowed: dict[int, Source] = {}
        self._measured = [*own.sources, *(everyone.sources if everyone else ())]
        self._own_rows = {source: row for row, source in enumerate(own.sources)}
        self._sizes = known_sizes(self._measured)
        needs_sizes = everyone or not self._needs_pixels
        self._unknown = (self._sizes[:, 0] < 0).nonzero()[0].tolist() if needs_sizes else []
        self._unclaimed = iter(self._unknown)

    def make(self, row: int, source: Source, laps: Laps, substitutes: Mapping[int, int]) -> None:
        if not self._planned:
            self._plan_all()
        pipeline, buffers, plan, at = self._pipeline, self.buffers, self._plan, row
        try:
            if self._draft is None or source is not self._planned[row] or substitutes:
                plan, at = self._plan_alone(row, source, laps, substitutes), 0
            elif plan is None:
                plan, at = self._write_plan(self._draft.take(np.array([row])), row), 0
                laps.append(("targets", perf_counter()))
            pictures = plan.pictures(at)
        except OtherSizeError:
            self._planned[row] = None
            return self.make(row, source, laps, substitutes)
        laps.append(("decode", perf_counter()))

        if buffers.canvas is None:
            pipeline.image.lend(plan, at, buffers)
        pipeline.image.render(buffers[pipeline.image.name][row], plan, at, pictures, laps)
        for target in pipeline.row_targets:
            target.write_row(plan, at, buffers)
        if pipeline.class_of_label is not None:  # A classifier's statistics have no such stage.
            laps.append(("targets", perf_counter()))
        for partner in [*self._borrowed.values()] if self._borrowed else ():
            partner.fetched = None  # The batch may wait for long, and need not hold its files.
        return None

    def outputs(self) -> dict[str, Any]:
        batch = {name: a.tolist() if a.dtype == object else a for name, a in self.buffers.items()}
        for target in self._pipeline.presenters:
            target.present(batch)
        padding, overflow = self._pipeline.padding, self.buffers.overflow
        if padding and (most := max(overflow, default=0)):
            padding.report_overflow(self._sources[overflow.index(most)].name, most)
        return batch

    def _plan_all(self) -> None:
        """The buffers are taken here, as late as possible, because by now the caller has usually
        let go of an earlier batch whose memory can serve."""
        for index in self._unclaimed:  # Every thread that waits for the plan helps with this.
            self._measure(index)
        with self._planning:
            if self._planned:
                return
            for index in self._unknown:  # Others may still be at work on some.
                self._measure(index)
            pipeline, sources = self._pipeline, self._own.sources
            canvas = self._canvas()
            is_usual = canvas == pipeline.image.size
            fields = pipeline.usual_fields if is_usual else pipeline.fields(canvas)
            self.buffers = Buffers(fields, len(sources), self._empty, canvas)
            planned: list[Source | None] = [None] * len(sources)
            if not self._needs_pixels:
                sizes, drafter = self._sizes[: len(sources)], self._drafter(self._own, canvas)
                self._draft = drafter.draft(np.arange(len(sources)), sources, np.maximum(sizes, 1))
                if not pipeline.ops.reads_masks:
                    self._plan = self._write_plan(self._draft, 0)
                heights = sizes[:, 0].copy()
                heights[drafter.failed] = 0
                planned = [s if h else None for s, h in zip(sources, heights.tolist(), strict=True)]
            self._planned = planned

    def _measure(self, index: int) -> None:
        """An image that cannot be read gets the size 0. Its own row reports the fault."""
        if self._sizes[index, 0] < 0:
            source = self._measured[index]
            try:
                if source in self._own_rows:  # Its row will need the whole file anyway.
                    self.fetch(self._own_rows[source])
                self._sizes[index] = source.size()
            except DataError as error:
                # The batch's size must not depend on a fault that may pass.
                if self._everyone and isinstance(error, UnavailableError):
                    blame(error, source)
                    raise
                self._sizes[index] = 0

    def _canvas(self) -> Pair | None:
        """The size of this batch's images."""
        image, everyone = self._pipeline.image, self._everyone
        if not everyone:
            return self._frame.size if len(self._pipeline.ops.frames) > 1 else image.size
        sizes, largest = self._sizes[len(self._own.sources) :], np.array(image.size)
        if len(rows := np.flatnonzero(sizes[:, 0])):
            sources = [everyone.sources[row] for row in rows.tolist()]
            draft = self._drafter(everyone, None).draft(rows, sources, sizes[rows])
            largest = image.placements(draft).pairs[:, VISIBLE].max(axis=0)
        height, width = (largest + -largest % image.multiple_of).tolist()
        return height, width

    def _drafter(
        self, inputs: Inputs, limit: Pair | None, substitutes: Mapping[int, int] | None = None
    ) -> Drafter:
        ops, image = self._pipeline.ops, self._pipeline.image
        return Drafter(ops, image, inputs, self._frame, limit, self._borrow, substitutes)

    def _borrow(self, item: int) -> Source:
        """One source for each item, so that a size which the decoder corrects stays corrected."""
        assert self._own.partners is not None
        return self._borrowed.setdefault(item, Source(self._own.partners.contents, item))

    def _plan_alone(
        self, row: int, source: Source, laps: Laps, substitutes: Mapping[int, int]
    ) -> Plan:
        drafter = self._drafter(self._own, self.buffers.canvas, substitutes)
        draft = drafter.draft(np.array([row]), [source], None)
        if self._needs_pixels:
            laps.append(("augment", perf_counter()))
        return self._write_plan(draft, row)

    def _write_plan(self, draft: Draft, first_row: int) -> Plan:
        """Plan these rows, and write all of them that needs no pixels."""
        pipeline, buffers = self._pipeline, self.buffers
        plan = Plan(draft, pipeline.image.placements(draft), pipeline.boxes, first_row)
        buffers.labels[plan.rows] = map(plan.labels.__getitem__, plan.placed.spans)
        for target in pipeline.batch_targets:
            target.write_batch(plan, buffers)
        return plan

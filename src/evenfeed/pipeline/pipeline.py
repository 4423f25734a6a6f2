"""The pipeline of every image recipe: plan, read, render, targets."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.core.laps import Laps
from evenfeed.data.source import Source, known_sizes
from evenfeed.pipeline.boxes import BoxRule
from evenfeed.pipeline.draft import Draft, Op, SourceOp
from evenfeed.pipeline.image_format import ImageFormat
from evenfeed.pipeline.outputs import Allocator, Buffers, Fields, Target
from evenfeed.pipeline.padding import Padding
from evenfeed.pipeline.placement import VISIBLE, Pair, Placements
from evenfeed.pipeline.plan import Plan
from evenfeed.pipeline.runner import Inputs, OpenBatch, Runner


class Pipeline(Runner):
    """What a recipe builds for a dataset. It holds no dataset, unless one of its ops does.

    Args:
        ops: Those that need pixels run first, and then the others, each kind in its order.
        image: The form of the images.
        targets: All else that a batch holds, in the order of its keys.
        boxes: Which boxes are placed on the canvas; None for a recipe that uses none.
        class_of_label: For a detection recipe, the class id that it writes for each dense label.
        padding: The slots of the fields that are padded to `max_instances`.
    """

    def __init__(
        self,
        ops: Sequence[Op | SourceOp],
        image: ImageFormat,
        targets: Sequence[Target],
        *,
        boxes: BoxRule | None = None,
        class_of_label: NDArray[np.int64] | None = None,
        padding: Padding | None = None,
    ) -> None:
        self.source_ops = [op for op in ops if isinstance(op, SourceOp)]
        self.ops = [op for op in ops if isinstance(op, Op)]
        self.image, self.targets, self.boxes = image, targets, boxes
        self.class_of_label, self.padding = class_of_label, padding
        self.row_targets = [t for t in targets if type(t).write_row is not Target.write_row]
        self.usual_fields = self.fields(image.size)

    @property
    def needs_global_batch(self) -> bool:
        return self.image.pads_to_largest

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

    def place(
        self, inputs: Inputs, sizes: NDArray[np.int64], limit: Pair | None
    ) -> tuple[Draft, Placements]:
        """Run the ops that edit a draft, for sources of these `sizes` [rows, 2]."""
        draft, image = Draft(inputs.sources, sizes, inputs.keys, limit), self.image
        for op in self.ops:
            op.edit(draft)
        return draft, Placements(draft, may_reduce=image.may_reduce, antialias=image.antialias)


class _Batch(OpenBatch):
    """Plans all rows at once, on the thread that comes first.

    A row whose source is not the one in that plan is planned alone, in the same way. That holds
    for substitutes, for what a `SourceOp` makes, and for an image whose size could not be read.
    """

    def __init__(
        self, pipeline: Pipeline, own: Inputs, everyone: Inputs | None, empty: Allocator
    ) -> None:
        super().__init__(own.sources)
        self._pipeline, self._own, self._everyone, self._empty = pipeline, own, everyone, empty
        self._planning = threading.Lock()
        self._plan: Plan | None = None
        self._planned: list[Source | None] = []
        self._measured = [*own.sources, *(everyone.sources if everyone else ())]
        self._sizes = known_sizes(self._measured)
        needs_sizes = everyone or not pipeline.source_ops
        self._unknown = (self._sizes[:, 0] < 0).nonzero()[0].tolist() if needs_sizes else []
        self._unclaimed = iter(self._unknown)

    def make(self, row: int, source: Source, laps: Laps) -> None:
        if not self._planned:
            self._plan_all()
        pipeline, buffers, plan, at = self._pipeline, self.buffers, self._plan, row
        if plan is None or source is not self._planned[row]:
            plan, at = self._plan_alone(row, source, laps), 0

        pictures = []
        for layer in plan.layers_of[at]:
            pixels, size = plan.sources[layer].picture(*plan.placements.reads[layer])
            if size != plan.sizes[layer]:
                # The header gave another size than the decoder, whose word the source now takes.
                self._planned[row] = None
                return self.make(row, source, laps)
            pictures.append(pixels)
        laps.append(("decode", perf_counter()))

        pipeline.image.render(plan, at, pictures, buffers, laps)
        for target in pipeline.row_targets:
            target.write_row(plan, at, buffers)
        if pipeline.class_of_label is not None:  # A classifier's statistics have no such stage.
            laps.append(("targets", perf_counter()))
        return None

    def outputs(self) -> dict[str, Any]:
        batch = {name: a.tolist() if a.dtype == object else a for name, a in self.buffers.items()}
        for target in self._pipeline.targets:
            target.present(batch)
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
            canvas, fields = pipeline.image.size, pipeline.usual_fields
            if self._everyone:
                canvas = self._largest(self._everyone) or canvas
                fields = pipeline.fields(canvas)
            self.buffers = Buffers(fields, len(sources), self._empty, canvas)
            planned: list[Source | None] = [None] * len(sources)
            if not pipeline.source_ops:
                sizes = self._sizes[: len(sources)]
                self._plan = self._write_plan(self._own, np.maximum(sizes, 1), 0)
                heights = sizes[:, 0].tolist()
                planned = [
                    s if height else None for s, height in zip(sources, heights, strict=True)
                ]
            self._planned = planned

    def _measure(self, index: int) -> None:
        """An image that cannot be read gets the size 0. Its own row reports the fault."""
        if self._sizes[index, 0] < 0:
            size = (0, 0)
            with suppress(DataError):
                if index < len(self._own.sources):  # Its row will need the whole file anyway.
                    self.fetch(index)
                size = self._measured[index].size()
            self._sizes[index] = size

    def _largest(self, everyone: Inputs) -> Pair | None:
        sizes = self._sizes[len(self._own.sources) :]
        rows = np.flatnonzero(sizes[:, 0])
        if not len(rows):
            return None
        readable = Inputs([everyone.sources[row] for row in rows.tolist()], everyone.keys[rows])
        _, placements = self._pipeline.place(readable, sizes[rows], None)
        height, width = placements.pairs[:, VISIBLE].max(axis=0).tolist()
        return height, width

    def _plan_alone(self, row: int, source: Source, laps: Laps) -> Plan:
        keys = self._own.keys[row : row + 1]
        if self._pipeline.source_ops:
            for op in self._pipeline.source_ops:
                source = op.apply(source, keys.item())
            laps.append(("augment", perf_counter()))
        try:
            size = source.size()
        except DataError:  # The decoder says better than the header what is wrong.
            _, size = source.picture()
        return self._write_plan(Inputs([source], keys), np.array([size], np.int64), row)

    def _write_plan(self, inputs: Inputs, sizes: NDArray[np.int64], first_row: int) -> Plan:
        """Plan these rows, and write all of them that needs no pixels."""
        pipeline, buffers = self._pipeline, self.buffers
        plan = Plan(*pipeline.place(inputs, sizes, buffers.canvas), pipeline.boxes, first_row)
        buffers.labels[plan.rows] = map(plan.labels.__getitem__, plan.placed.spans)
        for target in pipeline.targets:
            target.write_batch(plan, buffers)
        return plan

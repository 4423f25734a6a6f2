"""The objects of a whole batch in one list, as Ultralytics' losses take them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.data.masks.patches import Packed
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.cutting import count_set
from evenfeed.plan.oriented_boxes import oriented_boxes
from evenfeed.plan.plan import Plan
from evenfeed.render.lines import fill
from evenfeed.render.masks import packed_masks, write_masks
from evenfeed.targets.base import RAGGED, Buffers, Field, Fields, Target
from evenfeed.targets.objects import centred_fractions, placed_keypoints


@dataclass(frozen=True)
class YoloObjects(Target):
    """`batch_idx`, `cls`, `bboxes` and a pose task's `keypoints`, as `Yolo` describes them."""

    task: str
    is_cut: bool
    """Whether oriented boxes are cut to what shows."""

    @property
    def joined(self) -> tuple[str, ...]:
        return "batch_idx", "cls", "bboxes", *(["keypoints"] if self.task == "pose" else [])

    def fields(self, canvas: Size | None) -> Fields:
        return dict.fromkeys(self.joined[1:], RAGGED)

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        size = plan.canvas[0]
        if self.task == "obb":
            boxes = oriented_boxes(plan, sources, slice(None), is_cut=self.is_cut)
            boxes[:, :4] /= np.array([*size, *size], float32)
        else:
            boxes = centred_fractions(plan.placed.boxes, size)
        columns = {"cls": plan.labels.astype(float32).reshape(-1, 1), "bboxes": boxes}
        if self.task == "pose":
            columns["keypoints"] = placed_keypoints(plan, sources)
            columns["keypoints"] /= np.array([*size, 1], float32)
        for name, column in columns.items():
            buffers[name][plan.rows] = map(column.__getitem__, plan.placed.spans)

    def present(self, batch: dict[str, Any]) -> None:
        counts = [*map(len, batch["cls"])]
        batch["batch_idx"] = np.arange(len(counts), dtype=float32).repeat(counts)
        for name in self.joined[1:]:
            batch[name] = np.concatenate(batch[name])


@dataclass(frozen=True)
class YoloMasks(YoloObjects):
    """It adds `masks`, `sem_masks` and `has_mask`."""

    ratio: int
    overlaps: bool
    uses_masks = True

    @property
    def joined(self) -> tuple[str, ...]:
        return *super().joined, "has_mask", *([] if self.overlaps else ["masks"])

    def fields(self, canvas: Size | None) -> Fields:
        assert canvas is not None
        classes = Field((canvas[0] // self.ratio, canvas[1] // self.ratio), float32)
        return super().fields(canvas) | {"masks": RAGGED, "sem_masks": classes}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        assert buffers.canvas is not None
        at, objects = plan.rows.start + row, plan.placed.objects[plan.placed.spans[row]]
        classes, (height, width) = buffers["sem_masks"][at], buffers.canvas
        stride, labels = (width / classes.shape[1], height / classes.shape[0]), buffers["cls"][at]
        masks = np.empty(classes.shape, np.uint8 if len(objects) < 256 else np.int32)
        order = _paint(masks, classes, packed_masks(plan, sources, objects, stride), labels)
        if self.overlaps:
            buffers["cls"][at], buffers["bboxes"][at] = labels[order], buffers["bboxes"][at][order]
        else:
            masks = np.empty((len(objects), *classes.shape), np.uint8)
            write_masks(masks, plan, sources, objects, stride)
        buffers["masks"][at], buffers["has_mask"][at] = masks, np.ones(len(objects), bool)

    def present(self, batch: dict[str, Any]) -> None:
        super().present(batch)
        if self.overlaps:
            batch["masks"] = np.stack(batch["masks"])


@kernel
def _paint(
    numbers: NDArray[Any], classes: NDArray[float32], masks: Packed, labels: NDArray[float32]
) -> NDArray[np.int64]:
    """Paints the masks from the largest to the smallest, and returns that order.

    A pixel gets its top mask's place in the order, from 1, and its label. The rest are zeros.
    """
    (pixels, places), count = masks, len(labels)
    starts, areas = np.zeros(count + 1, np.int64), np.empty(count, np.int64)
    order = np.arange(count)
    for n in range(count):
        starts[n + 1] = starts[n] + places[n, 0] * places[n, 1]
        areas[n], at = count_set(pixels[starts[n] : starts[n + 1]]), n
        while at and areas[order[at - 1]] < areas[n]:  # Insertion keeps equal areas in order.
            order[at - 1], order[at], at = n, order[at - 1], at - 1
    fill(numbers.reshape(-1), np.uint8(0))
    fill(classes.reshape(-1), float32(0))
    for at in range(count):
        n = order[at]
        _stamp(numbers, pixels[starts[n] :], places[n], numbers.dtype.type(at + 1))
        _stamp(classes, pixels[starts[n] :], places[n], labels[n, 0])
    return order


@subkernel
def _stamp(
    target: NDArray[Any], pixels: NDArray[np.uint8], place: NDArray[np.int64], value: Any
) -> None:
    rows, columns, top, left = place
    for y in range(min(rows, len(target) - top)):
        line, mask = target[top + y, left : left + columns], pixels[y * columns :]
        for x in range(len(line)):
            line[x] = value if mask[x] else line[x]

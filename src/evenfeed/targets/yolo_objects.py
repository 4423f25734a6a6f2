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
from evenfeed.targets.keypoints import placed_keypoints


class YoloBoxes(Target):
    """float32 `batch_idx` [n], `cls` [n, 1] and `bboxes` [n, 4] of centres and sizes in shares."""

    joined: tuple[str, ...] = ("batch_idx", "cls", "bboxes")

    def fields(self, canvas: Size | None) -> Fields:
        return dict.fromkeys(("cls", "bboxes"), RAGGED)

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        boxes, classes = self._boxes(plan, sources), plan.labels.astype(float32).reshape(-1, 1)
        for at, span in enumerate(plan.placed.spans, plan.rows.start):
            buffers["cls"][at], buffers["bboxes"][at] = classes[span], boxes[span]

    def _boxes(self, plan: Plan, sources: Sources) -> NDArray[float32]:
        low, high = plan.placed.boxes[:, :2], plan.placed.boxes[:, 2:]
        boxes = np.concatenate([(low + high) / 2, high - low], axis=1)
        boxes /= np.tile(plan.canvas[0], 2).astype(float32)
        return boxes

    def present(self, batch: dict[str, Any]) -> None:
        counts = [*map(len, batch["cls"])]
        batch["batch_idx"] = np.arange(len(counts), dtype=float32).repeat(counts)
        batch["cls"], batch["bboxes"] = map(np.concatenate, (batch["cls"], batch["bboxes"]))


class YoloKeypoints(Target):
    """`keypoints` [n, K, 3], whose x and y are shares of the output."""

    joined = ("keypoints",)

    def fields(self, canvas: Size | None) -> Fields:
        return {"keypoints": RAGGED}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        assert buffers.canvas is not None
        points = placed_keypoints(plan, sources, plan.placed.objects)
        points /= np.array([*buffers.canvas[::-1], 1], float32)
        for at, span in enumerate(plan.placed.spans, plan.rows.start):
            buffers["keypoints"][at] = points[span]

    def present(self, batch: dict[str, Any]) -> None:
        batch["keypoints"] = np.concatenate(batch["keypoints"])


@dataclass(frozen=True)
class YoloOrientedBoxes(YoloBoxes):
    """Its `bboxes` are [n, 5]: each oriented box in shares, and its angle."""

    is_cut: bool
    uses_masks = True

    def _boxes(self, plan: Plan, sources: Sources) -> NDArray[float32]:
        boxes = oriented_boxes(plan, sources, slice(None), is_cut=self.is_cut)
        boxes[:, :4] /= np.tile(plan.canvas[0], 2).astype(float32)
        return boxes


@dataclass(frozen=True)
class YoloMasks(YoloBoxes):
    """It adds `masks`, `sem_masks` and `has_mask`, as `Yolo` describes them."""

    ratio: int
    overlaps: bool
    uses_masks = True

    @property
    def joined(self) -> tuple[str, ...]:  # type: ignore[override]
        own = ("has_mask",) if self.overlaps else ("has_mask", "masks")
        return YoloBoxes.joined + own

    def fields(self, canvas: Size | None) -> Fields:
        assert canvas is not None
        classes = Field((canvas[0] // self.ratio, canvas[1] // self.ratio), float32)
        return super().fields(canvas) | {"masks": RAGGED, "sem_masks": classes, "has_mask": RAGGED}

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
        batch["masks"] = (np.stack if self.overlaps else np.concatenate)(batch["masks"])
        batch["has_mask"] = np.concatenate(batch["has_mask"])


@kernel
def _paint(
    numbers: NDArray[Any], classes: NDArray[float32], masks: Packed, labels: NDArray[float32]
) -> NDArray[np.int64]:
    """Paints the masks from the largest to the smallest, and returns that order.

    A pixel gets its top mask's place in the order, from 1, and its label. The rest are zeros.
    """
    (pixels, places), count = masks, len(labels)
    starts, order, areas = (
        np.zeros(count + 1, np.int64),
        np.arange(count),
        np.empty(count, np.int64),
    )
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

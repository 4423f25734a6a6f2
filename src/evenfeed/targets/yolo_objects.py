"""The objects of a whole batch in one list, as Ultralytics' losses take them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.oriented_boxes import oriented_boxes
from evenfeed.plan.plan import Plan
from evenfeed.render.masks import write_masks
from evenfeed.targets.base import RAGGED, Buffers, Field, Fields, Target
from evenfeed.targets.keypoints import placed_keypoints


class YoloBoxes(Target):
    """float32 `batch_idx` [n], `cls` [n, 1] and `bboxes` [n, 4] of centres and sizes in shares."""

    joined: tuple[str, ...] = ("batch_idx", "cls", "bboxes")

    def fields(self, canvas: Size | None) -> Fields:
        return dict.fromkeys(("cls", "bboxes"), RAGGED)

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        low, high = plan.placed.boxes[:, :2], plan.placed.boxes[:, 2:]
        boxes = np.concatenate([(low + high) / 2, high - low], axis=1)
        boxes /= np.tile(plan.canvas[0], 2).astype(float32)
        classes = plan.labels.astype(float32)[:, None]
        for at, span in enumerate(plan.placed.spans, plan.rows.start):
            buffers["cls"][at], buffers["bboxes"][at] = classes[span], boxes[span]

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

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        assert buffers.canvas is not None
        boxes = oriented_boxes(plan, sources, plan.placed.spans[row], is_cut=self.is_cut)
        boxes /= np.array([*buffers.canvas[::-1] * 2, 1], float32)
        buffers["bboxes"][plan.rows.start + row] = boxes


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
        masks = np.empty((len(objects), *classes.shape), np.uint8)
        stride = width / classes.shape[1], height / classes.shape[0]
        has_mask = write_masks(masks, plan, sources, objects, stride)
        numbers = np.empty(classes.shape, np.int32)
        order = _paint(numbers, classes, masks, buffers["cls"][at][:, 0].copy())
        if self.overlaps:
            masks, has_mask = (
                numbers.astype(np.uint8 if len(order) < 256 else np.int32),
                has_mask[order],
            )
            for name in "cls", "bboxes":
                buffers[name][at] = buffers[name][at][order]
        buffers["masks"][at], buffers["has_mask"][at] = masks, has_mask

    def present(self, batch: dict[str, Any]) -> None:
        super().present(batch)
        batch["masks"] = (np.stack if self.overlaps else np.concatenate)(batch["masks"])
        batch["has_mask"] = np.concatenate(batch["has_mask"])


@kernel
def _paint(
    numbers: NDArray[np.int32],
    classes: NDArray[float32],
    masks: NDArray[np.uint8],
    labels: NDArray[float32],
) -> NDArray[np.int64]:
    """Paints the masks from the largest to the smallest, and returns that order.

    A pixel gets its top mask's place in the order, from 1, and its label. The rest are zeros.
    """
    count, flat = len(masks), masks.reshape(len(masks), numbers.size)
    order, areas = np.empty(count, np.int64), np.empty(count, np.int64)
    label_of = np.zeros(count + 1, float32)
    _sort(order, areas, flat)
    for place in range(count):
        label_of[place + 1] = labels[order[place]]
    _fill(numbers.reshape(-1), classes.reshape(-1), flat, order, label_of)
    return order


@subkernel
def _sort(order: NDArray[np.int64], areas: NDArray[np.int64], masks: NDArray[np.uint8]) -> None:
    """By insertion, which keeps equal areas in their order."""
    for n in range(len(masks)):
        mask, area = masks[n], np.uint32(0)
        for i in range(len(mask)):
            area = np.uint32(area + mask[i])
        areas[n], place = area, n
        while place and areas[order[place - 1]] < areas[n]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = n


@subkernel
def _fill(
    numbers: NDArray[np.int32],
    classes: NDArray[float32],
    masks: NDArray[np.uint8],
    order: NDArray[np.int64],
    label_of: NDArray[float32],
) -> None:
    for i in range(len(numbers)):
        numbers[i] = 0
    for place in range(len(order)):
        mask, number = masks[order[place]], np.int32(place + 1)
        for i in range(len(numbers)):
            numbers[i] = number if mask[i] else numbers[i]
    for i in range(len(numbers)):
        classes[i] = label_of[np.uint32(numbers[i])]

"""Each row's boxes, classes and masks, padded to a fixed number of slots."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.box_formats import from_corners
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.oriented_boxes import oriented_boxes
from evenfeed.plan.plan import Plan
from evenfeed.render.masks import Cropper, write_crops, write_masks
from evenfeed.targets.base import Buffers, Field, Fields, Target, yxyx
from evenfeed.targets.keypoints import placed_keypoints
from evenfeed.targets.padding import Slots


@dataclass(frozen=True, eq=False)
class PaddedBoxes(Target):
    """`boxes` and `classes`, padded with -1. Both names get the `prefix`."""

    slots: int
    class_of_label: NDArray[np.int64]
    prefix: str = ""
    box_format: str = "yxyx"

    def fields(self, canvas: Size | None) -> Fields:
        return {
            f"{self.prefix}boxes": Field((self.slots, 4), np.float32, is_padded=True),
            f"{self.prefix}classes": Field((self.slots,), np.int64, is_padded=True),
        }

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        slots, rows = Slots(plan.placed.offsets, self.slots), plan.rows
        boxes = np.stack(from_corners(yxyx(plan.placed.boxes).T, self.box_format), axis=1)
        slots.write(buffers[f"{self.prefix}boxes"][rows], boxes)
        slots.write(buffers[f"{self.prefix}classes"][rows], self.class_of_label[plan.labels])
        buffers.overflow[rows] = slots.overflow

    def counted(self, plan: Plan) -> list[NDArray[np.int64]]:
        return [plan.labels[span][: self.slots] for span in plan.placed.spans]


@dataclass(frozen=True)
class PaddedKeypoints(Target):
    """`keypoints` [slots, K, 3], padded with zeros, which are points that are not visible."""

    slots: int
    count: int

    def fields(self, canvas: Size | None) -> Fields:
        return {"keypoints": Field((self.slots, self.count, 3), np.float32, is_padded=True)}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        points = placed_keypoints(plan, sources, plan.placed.objects)
        Slots(plan.placed.offsets, self.slots).write(buffers["keypoints"][plan.rows], points, 0)


@dataclass(frozen=True)
class PaddedOrientedBoxes(Target):
    """`oriented_boxes` [slots, 5], padded with -1."""

    slots: int
    is_cut: bool
    uses_masks = True

    def fields(self, canvas: Size | None) -> Fields:
        return {"oriented_boxes": Field((self.slots, 5), np.float32, is_padded=True)}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        own = oriented_boxes(plan, sources, plan.placed.spans[row], is_cut=self.is_cut)[
            : self.slots
        ]
        boxes = buffers["oriented_boxes"][plan.rows.start + row]
        boxes[: len(own)], boxes[len(own) :] = own, -1


@dataclass(frozen=True)
class BoxCount(Target):
    """`num_boxes`: the slots that are in use."""

    slots: int

    def fields(self, canvas: Size | None) -> Fields:
        return {"num_boxes": Field((), np.int32)}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        offsets = plan.placed.offsets
        buffers["num_boxes"][plan.rows] = np.minimum(offsets[1:] - offsets[:-1], self.slots)


@dataclass(frozen=True)
class PaddedMasks(Target):
    """uint8 `masks` of the image's size, padded with zeros, and `has_mask`."""

    slots: int
    uses_masks = True

    def fields(self, canvas: Size | None) -> Fields:
        assert canvas is not None
        return {
            "masks": Field((self.slots, *canvas), np.uint8, is_padded=True),
            "has_mask": Field((self.slots,), np.bool_, is_padded=True),
        }

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        at, objects = plan.rows.start + row, plan.placed.objects[plan.placed.spans[row]]
        buffers["has_mask"][at] = write_masks(buffers["masks"][at], plan, sources, objects)


@dataclass(frozen=True)
class MaskCrops(Target):
    """`gt_masks`: each mask on a grid over its box. It is all -1 in a slot without a mask."""

    slots: int
    side: int
    crop: Cropper
    uses_masks = True

    def fields(self, canvas: Size | None) -> Fields:
        return {"gt_masks": Field((self.slots, self.side, self.side), np.float32, is_padded=True)}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        crops, span = buffers["gt_masks"][plan.rows.start + row], plan.placed.spans[row]
        objects, boxes = plan.placed.objects[span][: self.slots], plan.placed.boxes[span]
        has_mask = write_crops([crops], plan, sources, objects, boxes, self.crop)
        crops[: len(objects)][~has_mask] = -1
        crops[len(objects) :] = -1

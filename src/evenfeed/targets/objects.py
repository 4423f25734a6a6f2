"""Each row's boxes, classes, keypoints and masks: padded to a number of slots, or in lists."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.box_formats import from_corners
from evenfeed.core.errors import ArgumentError
from evenfeed.data.contents import Contents
from evenfeed.data.source import Source
from evenfeed.data.sources import Blame, Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.keypoints import moved_keypoints
from evenfeed.plan.oriented_boxes import oriented_boxes
from evenfeed.plan.plan import Plan
from evenfeed.render.masks import Cropper, write_crops, write_masks
from evenfeed.targets.base import RAGGED, Buffers, Field, Fields, Target


@dataclass(frozen=True, eq=False)
class PaddedObjects(Target):
    """`boxes`, `classes` and `num_boxes`, or with a `prefix` only the first two.

    `keypoints` is their number for each object. They are padded with points that are not visible.
    """

    slots: int
    class_of_label: NDArray[np.int64]
    box_format: str = "yxyx"
    keypoints: int = 0
    prefix: str = ""

    def fields(self, canvas: Size | None) -> Fields:
        fields = {
            f"{self.prefix}boxes": Field((self.slots, 4), np.float32, padding=-1),
            f"{self.prefix}classes": Field((self.slots,), np.int64, padding=-1),
        }
        if self.keypoints:
            fields["keypoints"] = Field((self.slots, self.keypoints, 3), np.float32, padding=0)
        return fields if self.prefix else fields | {"num_boxes": Field((), np.int32)}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        boxes = np.stack(from_corners(plan.placed.yxyx.T, self.box_format), axis=1)
        classes = self.class_of_label[plan.labels]
        columns = {f"{self.prefix}boxes": boxes, f"{self.prefix}classes": classes}
        if self.keypoints:
            columns["keypoints"] = placed_keypoints(plan, sources)
        counts = buffers.write_padded(plan.rows, plan.placed.offsets, columns)
        if not self.prefix:
            buffers["num_boxes"][plan.rows] = counts

    def counted(self, plan: Plan) -> list[NDArray[np.int64]]:
        return [plan.labels[span][: self.slots] for span in plan.placed.spans]


@dataclass(frozen=True)
class PaddedOrientedBoxes(Target):
    slots: int
    is_cut: bool

    def fields(self, canvas: Size | None) -> Fields:
        return {"oriented_boxes": Field((self.slots, 5), np.float32, padding=-1)}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        own = oriented_boxes(plan, sources, plan.placed.spans[row], is_cut=self.is_cut)
        boxes = buffers["oriented_boxes"][plan.rows.start + row]
        boxes[: len(own)], boxes[len(own) :] = own[: self.slots], -1


@dataclass(frozen=True)
class PaddedMasks(Target):
    slots: int
    uses_masks = True

    def fields(self, canvas: Size | None) -> Fields:
        assert canvas is not None
        return {
            "masks": Field((self.slots, *canvas), np.uint8, padding=0),
            "has_mask": Field((self.slots,), np.bool_, padding=0),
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
        return {"gt_masks": Field((self.slots, self.side, self.side), np.float32, padding=-1)}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        crops, span = buffers["gt_masks"][plan.rows.start + row], plan.placed.spans[row]
        objects, boxes = plan.placed.objects[span][: self.slots], plan.placed.boxes[span]
        has_mask = write_crops([crops], plan, sources, objects, boxes, self.crop)
        crops[: len(objects)][~has_mask] = -1
        crops[len(objects) :] = -1


@dataclass(frozen=True, eq=False)
class ObjectLists(Target):
    """A list called `name`, with a dict of each image's objects.

    Attributes:
        unit: With "pixel", a dict has `boxes` of (x0, y0, x1, y1) and `labels`. Otherwise it has
            `class_labels`, and `boxes` of centres and sizes as fractions of the row's own "canvas",
            or of the batch's whole "image".
        has_keypoints: Add `keypoints` [n, K, 3] to the dict.
    """

    name: str
    class_of_label: NDArray[np.int64]
    unit: Literal["pixel", "canvas", "image"]
    has_keypoints: bool = False

    def fields(self, canvas: Size | None) -> Fields:
        return {self.name: RAGGED}

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        placed, classes = plan.placed, self.class_of_label[plan.labels]
        columns: dict[str, NDArray[Any]] = {"boxes": placed.boxes.copy(), "labels": classes}
        if self.unit != "pixel":
            sizes = plan.canvas.repeat(np.diff(placed.offsets), axis=0)
            if self.unit == "image":
                sizes = np.array(buffers.canvas)[::-1]
            columns = {"class_labels": classes, "boxes": centred_fractions(placed.boxes, sizes)}
        if self.has_keypoints:
            columns["keypoints"] = placed_keypoints(plan, sources)
        buffers[self.name][plan.rows] = [
            {name: column[span] for name, column in columns.items()} for span in placed.spans
        ]


class MaskedObjectLists(ObjectLists):
    """Each dict also has uint8 `masks` [n, height, width] and `has_mask` [n]."""

    uses_masks = True

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        at, objects = plan.rows.start + row, plan.placed.objects[plan.placed.spans[row]]
        size, entry = buffers.canvas or plan.canvas[row, ::-1].tolist(), buffers[self.name][at]
        entry["masks"] = buffers.empty(f"masks {at}", (len(objects), *size), np.uint8)
        entry["has_mask"] = write_masks(entry["masks"], plan, sources, objects)


@dataclass(frozen=True)
class MaskCheck(Target):
    """It checks each row, because a user's function may supply masks, or leave them behind.

    Attributes:
        asked: What asks for masks, if the dataset has none, so that the function must give some.
        boxes_only: The argument with which the recipe gives no masks, if each object needs one.
    """

    asked: str | None
    boxes_only: str | None

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        if self.asked:
            for source in sources.of(plan.layers.image):
                source.require_masks(self.asked)
        for source in sources.of(plan.layers.image) if sources.has_edits else ():
            with Blame(source):
                if "outlines" in source.outdated and _masks_miss_boxes(source):
                    source.require("outlines")
        if self.boxes_only:
            objects = plan.placed.objects
            for image in plan.owners(objects[~plan.objects.masks[objects].is_present])[1][:1]:
                raise ArgumentError(self.refusal(f"An object of {sources[image].name} has"))

    def refusal(self, subject: str) -> str:
        return (
            f"{subject} no mask, and the loss would teach an empty one. Train on the boxes, with "
            f"{self.boxes_only}, or on the images that have all their masks: data.subset([i for i, "
            "s in enumerate(data) if (s.has_mask | s.is_crowd).all()]). A function of your own can "
            "give an object its mask with sample.replace(masks=...)."
        )


def _masks_miss_boxes(source: Source) -> bool:
    """Whether no mask reaches into its box. Boxes that were only jittered still hold theirs."""
    misses = False
    for number, box in enumerate(source.boxes()):
        if (box[:2] < box[2:]).all() and (mask := source.patches([number])[0]) and mask.pixels.size:
            if (np.maximum(mask.box, box)[:2] < np.minimum(mask.box, box)[2:]).all():
                return False
            misses = True
    return misses


def centred_fractions(boxes: NDArray[np.float32], sizes: NDArray[np.int64]) -> NDArray[np.float32]:
    """(centre x, centre y, width, height) as fractions of one (width, height), or of one each."""
    low, high = boxes[:, :2], boxes[:, 2:]
    extents = sizes[..., [0, 1, 0, 1]].astype(np.float32)
    return np.concatenate([(low + high) / 2, high - low], axis=1) / extents


def placed_keypoints(plan: Plan, sources: Sources) -> NDArray[np.float32]:
    """[n, K, 3] of (x, y, visibility) on the canvas."""
    skeleton = sources.contents.skeleton
    assert skeleton is not None
    sources.require("keypoints", plan.layers.image)
    if skeleton.flip_order is None and (np.linalg.det(plan.layers.matrix) < 0).any():
        refuse_mirror(sources.contents)
    return moved_keypoints(plan, plan.placed.objects, skeleton.flip_order).astype(np.float32)


def refuse_mirror(contents: Contents) -> None:
    assert contents.skeleton is not None
    raise ArgumentError(
        f"The recipe mirrors images, but {contents.origin} does not say which of its "
        f"{len(contents.skeleton.names)} keypoints then change places. Pass load_dataset(..., "
        "flip_order=[0, 2, 1, ...]), with each point's twin or its own number, or do not flip."
    )

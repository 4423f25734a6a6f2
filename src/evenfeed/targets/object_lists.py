"""A list with a dict of each image's objects, for models that take any number of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.plan import Plan
from evenfeed.render.masks import write_masks
from evenfeed.targets.base import RAGGED, Buffers, Fields, Target
from evenfeed.targets.keypoints import placed_keypoints

NO_SLIVERS = BoxRule(min_side=0.01)
"""A sliver can lose its size when a model rescales it in float32, and torchvision then raises."""


@dataclass(frozen=True, eq=False)
class ObjectLists(Target):
    """The list is called `name`.

    Attributes:
        describe: Makes an image's dict from its boxes [n, 4] of (x0, y0, x1, y1) in pixels, its
            classes, and its size.
        uses_masks: Add uint8 `masks` [n, height, width] and `has_mask` [n] to that dict.
        counts_padding: Whether the size that `describe` gets has the batch's padding in it.
        has_keypoints: Add `keypoints` [n, K, 3] to the dict.
    """

    name: str
    describe: Callable[[NDArray[np.float32], NDArray[np.int64], Size], dict[str, Any]]
    class_of_label: NDArray[np.int64]
    uses_masks: bool
    counts_padding: bool = False
    has_keypoints: bool = False

    def fields(self, canvas: Size | None) -> Fields:
        return {self.name: RAGGED}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        at, span = plan.rows.start + row, plan.placed.spans[row]
        own = plan.canvas.item(row, 1), plan.canvas.item(row, 0)
        size = buffers.canvas or own
        boxes = plan.placed.boxes[span].copy()
        classes = self.class_of_label[plan.labels[span]]
        entry = self.describe(boxes, classes, size if self.counts_padding else own)
        if self.has_keypoints:
            entry["keypoints"] = placed_keypoints(plan, sources, plan.placed.objects[span])
        if self.uses_masks:
            entry["masks"] = masks = buffers.empty(f"masks {at}", (len(boxes), *size), np.uint8)
            entry["has_mask"] = write_masks(masks, plan, sources, plan.placed.objects[span])
        buffers[self.name][at] = entry


def detr_labels(
    boxes: NDArray[np.float32], classes: NDArray[np.int64], size: Size
) -> dict[str, Any]:
    """An image's dict for the DETR family, whose boxes are centres and sizes in shares."""
    low, high, extents = boxes[:, :2], boxes[:, 2:], np.array(size[::-1] * 2, np.float32)
    return {"class_labels": classes, "boxes": np.hstack([(low + high) / 2, high - low]) / extents}

"""The `groundtruths` of eval mode: every object, unfiltered, in original pixels."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike, NDArray

from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan
from evenfeed.targets.base import Buffers, Field, Fields, Target


@dataclass(frozen=True, eq=False)
class GroundTruth(Target):
    """It is for rows of one layer, and repeats the batch's `source_id`.

    Attributes:
        has_sizes: Give each image's `height` and `width` too.
        is_counted: The statistics count these objects, since the recipe has no other targets.
    """

    slots: int
    class_of_label: NDArray[np.int64]
    has_sizes: bool = True
    is_counted: bool = False

    def fields(self, canvas: Size | None) -> Fields:
        fields = {
            "boxes": Field((self.slots, 4), float32, padding=-1),
            "classes": Field((self.slots,), np.int64, padding=-1),
            "areas": Field((self.slots,), float32, padding=-1),
            "is_crowds": Field((self.slots,), np.int32, padding=0),
            "num_detections": Field((), np.int32),
        }
        sizes = dict.fromkeys(("height", "width"), Field((), np.int64))
        return fields | sizes if self.has_sizes else fields

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        objects, rows, sizes = plan.objects, plan.rows, plan.original[:, ::-1]
        columns: dict[str, NDArray[Any]] = {
            "boxes": original_boxes(objects.boxes, sizes[objects.groups()]),
            "classes": self.class_of_label[objects.labels],
            "areas": float32_areas(objects.area),
            "is_crowds": objects.is_crowd,
        }
        buffers["num_detections"][rows] = buffers.write_padded(rows, objects.offsets, columns)
        if self.has_sizes:
            buffers["height"][rows], buffers["width"][rows] = sizes.T

    def counted(self, plan: Plan) -> list[NDArray[np.int64]] | None:
        if not self.is_counted:
            return None
        objects = plan.objects
        spans = pairwise(objects.offsets.tolist())
        return [objects.labels[a:b][~objects.is_crowd[a:b]] for a, b in spans]

    def present(self, batch: dict[str, Any]) -> None:
        truth = {name: batch.pop(name) for name in self.fields(None)}
        batch["groundtruths"] = truth | {"source_id": batch["source_id"].copy()}


def original_boxes(boxes_xyxy: NDArray[np.float64], sizes: ArrayLike) -> NDArray[float32]:
    """A dataset's boxes as (y0, x0, y1, x1), rounded as if stored as fractions of the image.

    `sizes` is one (height, width), or one for each box.
    """
    sides = np.asarray(sizes, float32)[..., [0, 1, 0, 1]]
    return (boxes_xyxy[:, [1, 0, 3, 2]] / sides).astype(float32) * sides


def float32_areas(areas: NDArray[np.float64]) -> NDArray[float32]:
    return np.minimum(areas, np.finfo(float32).max).astype(float32)

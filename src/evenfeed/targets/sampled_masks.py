"""ShapeMask's coarse and fine masks, of a few objects drawn at random, in jittered boxes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan
from evenfeed.render.masks import Cropper, write_crops
from evenfeed.targets.base import Buffers, Field, Fields, Target, yxyx
from evenfeed.targets.subsampling import jitter_boxes, sample_objects, scale_boxes


@dataclass(frozen=True, eq=False)
class SampledMasks(Target):
    """`ShapeMask` describes the fields.

    Attributes:
        sides: Those of the coarse and of the fine masks.
        class_of_label: What `mask_classes` holds for each dense label, in that field's dtype.
        is_trained: By dense label, whether the class's masks are valid.
    """

    slots: int
    sides: tuple[int, int]
    jitter: float
    outer_scale: float
    class_of_label: NDArray[np.int64] | NDArray[np.float32]
    is_trained: NDArray[np.bool_]
    crop: Cropper
    uses_masks = True

    def fields(self, canvas: Size | None) -> Fields:
        slots, (coarse, fine) = self.slots, self.sides
        return {
            "mask_boxes": Field((slots, 4), np.float32),
            "mask_outer_boxes": Field((slots, 4), np.float32),
            "mask_classes": Field((slots,), self.class_of_label.dtype),
            "mask_targets": Field((slots, coarse, coarse), np.float32),
            "fine_mask_targets": Field((slots, fine, fine), np.float32),
            "mask_is_valid": Field((slots,), np.int32),
        }

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        at, span, key = plan.rows.start + row, plan.placed.spans[row], plan.keys.item(row)
        if span.start == span.stop:
            for name in self.fields(None):
                buffers[name][at] = 0
            return
        limit = tuple(plan.box_limits[row].tolist())
        objects_key = keys.derive(key, keys.Purpose.OBJECTS)
        drawn = span.start + sample_objects(span.stop - span.start, self.slots, objects_key)
        jitter_key = keys.derive(key, keys.Purpose.JITTER)
        boxes = jitter_boxes(plan.placed.boxes[drawn], self.jitter, limit, jitter_key)
        outer, labels = scale_boxes(boxes, self.outer_scale, limit), plan.labels[drawn]
        buffers["mask_boxes"][at], buffers["mask_outer_boxes"][at] = yxyx(boxes), yxyx(outer)
        buffers["mask_classes"][at] = self.class_of_label[labels]

        crops = buffers["mask_targets"][at], buffers["fine_mask_targets"][at]
        objects = plan.placed.objects[drawn]
        has_mask = write_crops(crops, plan, sources, objects, outer, self.crop, binary=True)
        buffers["mask_is_valid"][at] = has_mask & self.is_trained[labels]

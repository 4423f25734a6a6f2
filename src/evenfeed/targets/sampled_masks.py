"""ShapeMask's coarse and fine masks, of a few objects drawn at random, in jittered boxes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan
from evenfeed.render.masks import Cropper, write_crops
from evenfeed.targets.base import Buffers, Field, Fields, Target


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
        objects_key = keys.derive(key, keys.Purpose.OBJECTS)
        drawn = span.start + sample_objects(span.stop - span.start, self.slots, objects_key)
        # The centres shift by normal draws times the size, and the sizes grow by exp of others.
        noise = keys.normal(keys.derive(key, keys.Purpose.JITTER), 4 * self.slots)
        shift, log_growth = (noise.reshape(2, -1, 2) * self.jitter).astype(np.float32)
        growth = np.exp(log_growth.astype(np.float64)).astype(np.float32)
        limit, labels = np.array(plan.box_limits[row].tolist() * 2, np.float32), plan.labels[drawn]
        boxes = _moved(plan.placed.boxes[drawn], shift, growth, limit)
        outer = _moved(boxes, 0, np.float32(self.outer_scale), limit)
        for name, own in ("mask_boxes", boxes), ("mask_outer_boxes", outer):
            buffers[name][at] = own[:, [1, 0, 3, 2]]
        buffers["mask_classes"][at] = self.class_of_label[labels]

        crops = buffers["mask_targets"][at], buffers["fine_mask_targets"][at]
        objects = plan.placed.objects[drawn]
        has_mask = write_crops(crops, plan, sources, objects, outer, self.crop, binary=True)
        buffers["mask_is_valid"][at] = has_mask & self.is_trained[labels]


def sample_objects(count: int, slots: int, key: int) -> NDArray[np.int64]:
    """An object for each slot: distinct if there are enough, else all of them, evenly repeated."""
    return keys.permutation(key, max(count, slots))[:slots] % count


def _moved(boxes: NDArray[np.float32], shift: Any, growth: Any, limit: Any) -> NDArray[np.float32]:
    """Shifted by a share of their size, grown about their centres, and clipped at 0 and `limit`."""
    low, high = boxes[:, :2], boxes[:, 2:]
    sizes = high - low
    centres, halves = (low + high) / 2 + shift * sizes, sizes * (growth / 2)
    corners = np.concatenate([centres - halves, centres + halves], axis=1)
    return np.minimum(np.maximum(corners, 0), limit)

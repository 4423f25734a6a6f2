"""The `groundtruths` output of eval mode: every object, unfiltered, in original pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.sample import Sample
from evenfeed.recipes.base import Buffers, Fields
from evenfeed.recipes.canvas import write_padded
from evenfeed.transforms.boxes import original_boxes
from evenfeed.transforms.geometry import Pair

OBJECT_FIELDS: Fields = {
    "boxes": ((4,), np.float32),
    "classes": ((), np.int64),
    "areas": ((), np.float32),
    "is_crowds": ((), np.int32),
}
ITEM_FIELDS: Fields = {"num_detections": ((), np.int32)}
SIZE_FIELDS: Fields = {"height": ((), np.int64), "width": ((), np.int64)}


def write(
    buffers: Buffers, row: int, sample: Sample, size: Pair, class_of_label: NDArray[np.int64]
) -> int:
    """Overwrite one row, and return how many objects did not fit."""
    pixels = original_boxes(sample.boxes, size)
    count = write_padded(buffers["boxes"][row], pixels)
    write_padded(buffers["classes"][row], class_of_label[sample.labels])
    write_padded(buffers["areas"][row], areas_of(sample))
    write_padded(buffers["is_crowds"][row], sample.is_crowd, padding=0)
    buffers["num_detections"][row] = count
    if "height" in buffers:
        buffers["height"][row], buffers["width"][row] = size
    return len(pixels) - count


def areas_of(sample: Sample) -> NDArray[np.float32]:
    return sample.area.clip(max=np.finfo(np.float32).max).astype(np.float32)


def nest(batch: dict[str, Any], item_fields: Fields) -> None:
    """Move the ground truth's arrays under their own key."""
    truth = {name: batch.pop(name) for name in OBJECT_FIELDS | item_fields}
    batch["groundtruths"] = truth | {"source_id": batch["source_id"].copy()}

"""Each item's annotations, as the Model Garden's evaluators read them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.data.dataset import Dataset, check_dataset
from evenfeed.data.sample import Sample, require_masks
from evenfeed.images.decoding import encode_png, refuse_oversize
from evenfeed.recipes.groundtruths import areas_of
from evenfeed.transforms.boxes import original_boxes


def ground_truth(dataset: Dataset, masks: bool = False) -> Iterator[dict[str, Any]]:
    """A dict per item with all its n objects, crowds included, unpadded. No image is decoded.

    Each has `source_id` (-1 for a text id), `height`, `width`, `num_detections`, `boxes` (float32
    [n, 4] of (y0, x0, y1, x1) in original pixels), `classes` (the file's ids), `is_crowds` and
    `areas`. `masks` adds the bytes of n grey PNGs of 0 and 1; all 0 for an object without a mask.
    """
    contents = check_dataset("dataset", dataset)._contents
    if checks.flag("masks", masks):
        require_masks(contents, "The ground truth's masks")
    return (_truth_of(sample, masks) for sample in dataset)


def _truth_of(sample: Sample, masks: bool) -> dict[str, Any]:
    size = sample._size()
    truth = {
        "source_id": np.int64(sample._source_id),
        "height": np.int64(size[0]),
        "width": np.int64(size[1]),
        "num_detections": np.int32(len(sample.labels)),
        "boxes": original_boxes(sample.boxes, size),
        "classes": sample._contents.class_ids[sample.labels],
        "is_crowds": sample.is_crowd.copy(),
        "areas": areas_of(sample),
    }
    if masks:
        refuse_oversize(size, sample._name)
        truth["masks"] = [_png(sample, number) for number in range(len(sample.labels))]
    return truth


def _png(sample: Sample, number: int) -> bytes:
    mask = np.zeros(sample._size(), np.uint8)
    if (patch := sample._patch(number)) is not None:
        mask[patch.window] = patch.pixels
    return encode_png(mask)

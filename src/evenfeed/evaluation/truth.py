"""Each item's annotations, as the Model Garden's evaluators read them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.data.dataset import Dataset, check_dataset, contents_of
from evenfeed.data.sample import Sample, source_of
from evenfeed.data.source import Source, require_masks, require_objects, source_ids
from evenfeed.images.decoding import encode_png, refuse_oversize
from evenfeed.targets.ground_truth import float32_areas, original_boxes


def ground_truth(dataset: Dataset, masks: bool = False) -> Iterator[dict[str, Any]]:
    """A dict per item with all its n objects, crowds included, unpadded. No image is decoded.

    Each has `source_id` (-1 for a text id), `height`, `width`, `num_detections`, `boxes` (float32
    [n, 4] of (y0, x0, y1, x1) in original pixels), `classes` (the file's ids), `is_crowds` and
    `areas`. `masks` adds the bytes of n grey PNGs of 0 and 1; all 0 for an object without a mask.
    """
    contents = contents_of(check_dataset("dataset", dataset))
    require_objects(contents, "ground_truth")
    if checks.flag("masks", masks):
        require_masks(contents, "The ground truth's masks")
    return (_truth_of(sample, masks) for sample in dataset)


def _truth_of(sample: Sample, masks: bool) -> dict[str, Any]:
    source = source_of(sample)
    size = source.size()
    truth = {
        "source_id": np.int64(source_ids([source])[0]),
        "height": np.int64(size[0]),
        "width": np.int64(size[1]),
        "num_detections": np.int32(len(sample.labels)),
        "boxes": original_boxes(sample.boxes, size),
        "classes": source.contents.source_class_ids[sample.labels],
        "is_crowds": sample.is_crowd.copy(),
        "areas": float32_areas(sample.area),
    }
    if masks:
        refuse_oversize(size, source.name)
        truth["masks"] = [_png(source, number) for number in range(len(sample.labels))]
    return truth


def _png(source: Source, number: int) -> bytes:
    mask = np.zeros(source.size(), np.uint8)
    if (patch := source.patches([number])[0]) is not None:
        mask[patch.window] = patch.pixels
    return encode_png(mask)

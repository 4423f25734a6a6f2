"""Padded images and normalised boxes, as the DETR models of Transformers take them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.dataset import Dataset
from evenfeed.ops.scale_jitter import FitToSides
from evenfeed.pipeline.image_format import ImageFormat
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.placement import Pair
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import active_augment, augment_ops, bind_classes
from evenfeed.targets.image_info import ImageInfo, PixelMask
from evenfeed.targets.object_lists import NO_SLIVERS, ObjectLists


@dataclass(frozen=True)
class Detr(ImageRecipe):
    """Batches with `pixel_values`, `pixel_mask` and `labels`, as Transformers' processor gives.

    Images are normalised, and padded to the largest in the global batch. Each of `labels` has dense
    `class_labels`, and `boxes` [n, 4] of (centre x, centre y, width, height) as fractions of the
    padded size. Crowds are left out. A batch also has `image_info`, `source_id` and `flipped`.

    Args:
        min_size: An image's shorter side, unless the longer would then pass `max_size`.
        max_size: The greatest longer side.
        masks: Add uint8 `masks` [n, height, width] and `has_mask` [n] to each of `labels`.
        mode: "train", "eval" or "predict". Only "train" augments.
        augment: The augmentation, or None for none.
    """

    min_size: int = 800
    max_size: int = 1333
    masks: bool = False

    def _build(self, dataset: Dataset) -> Pipeline:
        ops = augment_ops(self, dataset, uses_masks=self.masks)
        sides_for = partial(_sides_for, self.min_size, self.max_size)
        classes, square = bind_classes(dataset, "dense"), as_pair(self.min_size)
        return Pipeline(
            [*ops, FitToSides(sides_for, active_augment(self).scale)],
            ImageFormat(square, channels_first=True, name="pixel_values", pads_to_largest=True),
            [PixelMask(), ObjectLists("labels", _labels, classes, self.masks), ImageInfo()],
            boxes=NO_SLIVERS,
            class_of_label=classes,
        )


def _sides_for(min_size: int, max_size: int, short: int, long: int) -> Pair:
    """It rounds as the processor does, so the longer side may be a pixel under `max_size`."""
    side = max_size * short / long if long / short * min_size > max_size else min_size
    return (short, long) if round(side) == short else (round(side), int(side * long / short))


def _labels(boxes: NDArray[np.float32], classes: NDArray[np.int64], size: Pair) -> dict[str, Any]:
    low, high, extents = boxes[:, :2], boxes[:, 2:], np.array(size[::-1] * 2, np.float32)
    return {"class_labels": classes, "boxes": np.hstack([(low + high) / 2, high - low]) / extents}

"""Images with padded boxes, for models that assign their own targets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.data.sample import Sample
from evenfeed.recipes.base import Buffers, Fields, Written
from evenfeed.recipes.canvas import CanvasRecipe, Layout, write_masks, write_padded
from evenfeed.transforms.boxes import PlacedBoxes, place_boxes
from evenfeed.transforms.geometry import Placement


@dataclass(frozen=True)
class Detection(CanvasRecipe):
    """Resized images and their boxes, with no anchors.

    In every mode a row has `image`, `image_info` [4, 2], `source_id`, `flipped`, `boxes`
    [max_instances, 4] of (y0, x0, y1, x1) in output pixels, `classes` [max_instances] and
    `num_boxes`. Boxes and classes are padded with -1.

    Args:
        size: The output's side, or its (height, width). Images keep their aspect ratio and are
            padded with zeros at the bottom and right.
        masks: Add uint8 `masks` [max_instances, height, width], padded with zeros, and `has_mask`.
        mode: "train", "eval" or "predict". Only "train" augments.
        augment: The augmentation, or None for none.
        class_ids: "dense" writes 0..C-1, "from_one" 1..C, and "source" the file's ids.
        max_instances: The length of padded outputs; by default the dataset's largest count.
        skip_crowds: Leave crowd boxes out. If False they are ordinary objects.
        dtype: "float32", "bfloat16" or "float16", normalised by ImageNet's mean and deviation;
            or "uint8", not normalised.
        channels_first: Give images as [3, height, width].
    """

    masks: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.set_frozen_fields(self, masks=checks.flag("masks", self.masks))

    @property
    def _uses_masks(self) -> bool:
        return self.masks

    def _padded_objects(self, is_crowd: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return ~(is_crowd & self.skip_crowds)

    def _object_fields(self) -> Fields:
        fields: Fields = {"boxes": ((4,), np.float32), "classes": ((), np.int64)}
        masks: Fields = {"masks": (self._canvas, np.uint8), "has_mask": ((), np.bool_)}
        return fields | masks if self.masks else fields

    def _fields(self) -> Fields:
        return super()._fields() | {"num_boxes": ((), np.int32)}

    def _place_boxes(self, sample: Sample, placement: Placement) -> PlacedBoxes:
        skipped = sample.is_crowd if self.skip_crowds else None
        return place_boxes(sample.boxes, skipped, placement, compat=False)

    def _write_objects(self, buffers: Buffers, row: int, layout: Layout, key: int) -> Written:
        write_padded(buffers["boxes"][row], layout.boxes)
        buffers["num_boxes"][row] = count = write_padded(buffers["classes"][row], layout.classes)
        if self.masks:
            buffers["has_mask"][row] = write_masks(
                buffers["masks"][row], layout.sample, layout.rows, layout.placement
            )
        return Written(layout.labels[:count], overflow=len(layout.labels) - count)

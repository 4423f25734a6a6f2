"""Lists of images and targets, as torchvision's detection models take them."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.dataset import Dataset
from evenfeed.ops.scale_jitter import FitToSides
from evenfeed.pipeline.frame import Frame
from evenfeed.pipeline.outputs import Target
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.render.pixels import Color
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import (
    active_augment,
    bind_classes,
    bind_keypoints,
    bind_ops,
    geometry_target,
    image_format,
    require_every_mask,
)
from evenfeed.targets.object_lists import NO_SLIVERS, ObjectLists


@dataclass(frozen=True)
class Torchvision(ImageRecipe):
    """Batches for `model(batch["images"], batch["targets"])`. Crowds are left out.

    `images` is a list of float32 [3, height, width] from 0 to 1, which the model normalises. Each
    of `targets` has `boxes` [n, 4] of (x0, y0, x1, y1) in that image's pixels, and `labels` from 1.
    A batch also has `image_info`, `source_id` and `flipped`.

    Args:
        min_size: An image's shorter side, unless the longer would then pass `max_size`. Give the
            model the same two, so that it resizes only the images that `augment` has shrunk.
        max_size: The greatest longer side.
        masks: Add uint8 `masks` [n, height, width] and `has_mask` [n] to each target. Training
            then needs a mask for every object.
        mode: "train", "eval" or "predict". Only "train" augments.
        augment: An `ef.Augment`, a list from `ef.ops`, or None for no augmentation.
        fill: The colour of the padding that ops make, from 0 to 255. By default, black.
        keypoints: Add `keypoints` [n, K, 3] of (x, y, visibility) to each target, for Keypoint
            R-CNN.

    Example:
        >>> recipe = ef.recipes.Torchvision(64, 96, mode="eval")
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["images"][0].shape, batch["targets"][0]["boxes"].shape
        ((3, 85, 64), (4, 4))
    """

    min_size: int = 800
    max_size: int = 1333
    masks: bool = False
    _: KW_ONLY
    fill: float | Color | None = None
    keypoints: bool = False

    def _build(self, dataset: Dataset) -> Pipeline:
        sides_for = partial(_sides_for, self.min_size, self.max_size)
        fit = FitToSides(sides_for, active_augment(self).scale)
        classes = bind_classes(dataset, "from_one")
        if self.keypoints:
            bind_keypoints(self, dataset)
        ops = bind_ops(self, dataset, [Frame(as_pair(self.min_size))], fit, uses_masks=self.masks)
        lists = ObjectLists("targets", _target, classes, self.masks, has_keypoints=self.keypoints)
        targets: list[Target] = [lists, geometry_target(self)]
        if self.masks and self.mode == "train":
            targets.append(require_every_mask(self, dataset, "masks=False"))
        return Pipeline(
            ops,
            image_format(
                self, None, channels_first=True, name="images", mean=(0, 0, 0), std=(1, 1, 1)
            ),
            targets,
            boxes=NO_SLIVERS,
            class_of_label=classes,
            box_format="xyxy",
        )


def _sides_for(min_size: int, max_size: int, short: int, long: int) -> Pair:
    if long * min_size > short * max_size:
        return short * max_size // long, max_size
    return min_size, long * min_size // short


def _target(boxes: NDArray[np.float32], classes: NDArray[np.int64], size: Pair) -> dict[str, Any]:
    return {"boxes": boxes, "labels": classes}

"""Lists of images and targets, as torchvision's detection models take them."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.dataset import Dataset
from evenfeed.images.decoding import Size
from evenfeed.plan.frame import Frame
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import bind_classes, bind_keypoints, make_pipeline, require_every_mask
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.pixels import Color
from evenfeed.targets.base import Target
from evenfeed.targets.object_lists import NO_SLIVERS, ObjectLists


@dataclass(frozen=True)
class Torchvision(ImageRecipe):
    """Batches for `model(batch["images"], batch["targets"])`. Crowds are left out.

    `images` is a list of float32 [3, height, width] from 0 to 1, which the model normalises. Each
    of `targets` has `boxes` [n, 4] of (x0, y0, x1, y1) in that image's pixels, and `labels` from 1.
    A batch also has `matrix`, `image_info`, `source_id` and `flipped`.

    `mode`, `augment` and `targets` are as for `Detection`.

    Args:
        min_size: An image's shorter side, unless the longer would then pass `max_size`. Give the
            model the same two, so that it resizes only the images that `augment` has shrunk.
        max_size: The greatest longer side.
        masks: Add uint8 `masks` [n, height, width] and `has_mask` [n] to each target. Training
            then needs a mask for every object.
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
        classes = bind_classes(dataset, "from_one")
        if self.keypoints:
            bind_keypoints(self, dataset)
        lists = ObjectLists("targets", _target, classes, self.masks, has_keypoints=self.keypoints)
        targets: list[Target] = [lists]
        if self.masks and self.mode == "train":
            targets.append(require_every_mask(self, dataset, "masks=False"))
        return make_pipeline(
            self,
            dataset,
            [Frame(as_pair(self.min_size), sides_for=sides_for)],
            image_format(self, dataset, None, channels_first=True, name="images", mean=0, std=1),
            targets,
            boxes=NO_SLIVERS,
            has_masks=self.masks,
            class_of_label=classes,
            box_format="xyxy",
        )


def _sides_for(min_size: int, max_size: int, short: int, long: int) -> tuple[int, int]:
    if long * min_size > short * max_size:
        return short * max_size // long, max_size
    return min_size, long * min_size // short


def _target(boxes: NDArray[np.float32], classes: NDArray[np.int64], size: Size) -> dict[str, Any]:
    return {"boxes": boxes, "labels": classes}

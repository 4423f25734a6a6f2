"""Padded images and normalised boxes, as the DETR models of Transformers take them."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

from evenfeed.data.dataset import Dataset
from evenfeed.plan.frame import Frame
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import PHOTO_MEAN, PHOTO_STD, ImageRecipe
from evenfeed.recipes.binding import bind_classes, make_pipeline, require_every_mask
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.pixels import Color
from evenfeed.targets.base import Target
from evenfeed.targets.image_info import PixelMask
from evenfeed.targets.object_lists import NO_SLIVERS, ObjectLists, detr_labels


@dataclass(frozen=True)
class Detr(ImageRecipe):
    """Batches with `pixel_values`, `pixel_mask` and `labels`, as Transformers' DETR takes them.

    Images are normalised, and padded to the largest in the global batch. Each of `labels` has dense
    `class_labels`, and `boxes` [n, 4] of (centre x, centre y, width, height) as fractions of its
    own image: the part where `pixel_mask` is 1. Crowds are left out. A batch also has `matrix`,
    `image_info`, `source_id` and `flipped`.

    The arguments that are not listed here are as for `Detection`.

    Args:
        min_size: An image's shorter side, unless the longer would then pass `max_size`.
        max_size: The greatest longer side.
        masks: Add uint8 `masks` [n, height, width] and `has_mask` [n] to each of `labels`. Training
            then needs a mask for every object.
        multiple_of: The padded sides are rounded up to a multiple of this.

    Example:
        >>> recipe = ef.recipes.Detr(64, 96, mode="eval")
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["pixel_values"].shape, batch["pixel_mask"].shape
        ((4, 3, 85, 64), (4, 85, 64))
    """

    min_size: int = 800
    max_size: int = 1333
    masks: bool = False
    _: KW_ONLY
    mean: float | Color | str = PHOTO_MEAN
    std: float | Color | str = PHOTO_STD
    fill: float | Color | None = None
    multiple_of: int = 1

    def _build(self, dataset: Dataset) -> Pipeline:
        sides_for = partial(_sides_for, self.min_size, self.max_size)
        classes, square = bind_classes(dataset, "dense"), as_pair(self.min_size)
        labels = ObjectLists("labels", detr_labels, classes, self.masks)
        targets: list[Target] = [PixelMask(), labels]
        if self.masks and self.mode == "train":
            targets.append(require_every_mask(self, dataset, "masks=False"))
        return make_pipeline(
            self,
            dataset,
            [Frame(square, sides_for=sides_for)],
            image_format(
                self,
                dataset,
                square,
                channels_first=True,
                name="pixel_values",
                pads_to_largest=True,
                multiple_of=self.multiple_of,
            ),
            targets,
            boxes=NO_SLIVERS,
            has_masks=self.masks,
            class_of_label=classes,
            box_format="xyxy",
        )


def _sides_for(min_size: int, max_size: int, short: int, long: int) -> tuple[int, int]:
    """It rounds as the processor does, so the longer side may be a pixel under `max_size`."""
    side = max_size * short / long if long / short * min_size > max_size else min_size
    return (short, long) if round(side) == short else (round(side), int(side * long / short))

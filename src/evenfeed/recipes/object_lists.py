"""For the models of torchvision and Transformers, which take a dict of objects for each image."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from evenfeed.data.dataset import Dataset
from evenfeed.images.decoding import Size
from evenfeed.ops import presets
from evenfeed.ops.lists import Augments
from evenfeed.plan.frame import Frame
from evenfeed.recipes.arguments import Default, as_pair
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import PHOTO_MEAN, PHOTO_STD, ImageRecipe
from evenfeed.recipes.binding import NO_SLIVERS, bind_classes, bind_keypoints, make_pipeline
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.image_format import ImageFormat
from evenfeed.render.pixels import Color
from evenfeed.targets.image_info import PixelMask
from evenfeed.targets.objects import MaskedObjectLists, ObjectLists

_RTDETR_OPS, _ZEROS, _ONES = Default(presets.rtdetr()), Default((0.0,) * 3), Default((1.0,) * 3)
_PIXEL_VALUES = {"name": "pixel_values", "channels_first": True}


@dataclass(frozen=True)
class _OwnShapeRecipe(ImageRecipe):
    """One whose images keep their aspect ratios, and so differ in size."""

    min_size: int = 800
    max_size: int = 1333
    masks: bool = False

    @abstractmethod
    def _sides_for(self, short: int, long: int) -> tuple[int, int]:
        """The shorter and the longer side of the output, given those of the image."""

    def _pipeline_for(self, dataset: Dataset, image: ImageFormat, lists: ObjectLists) -> Pipeline:
        return make_pipeline(
            self,
            dataset,
            [Frame(as_pair(self.min_size), sides_for=self._sides_for)],
            image,
            [PixelMask(), lists] if image.pads_to_largest else [lists],
            boxes=NO_SLIVERS,
            boxes_only="masks=False" if self.mode == "train" else None,
            class_of_label=lists.class_of_label,
        )


@dataclass(frozen=True, kw_only=True)
class Torchvision(_OwnShapeRecipe):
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

    fill: float | Color | None = None
    keypoints: bool = False

    def _sides_for(self, short: int, long: int) -> tuple[int, int]:
        if long * self.min_size > short * self.max_size:
            return short * self.max_size // long, self.max_size
        return self.min_size, long * self.min_size // short

    def _build(self, dataset: Dataset) -> Pipeline:
        if self.keypoints:
            bind_keypoints(self, dataset)
        image = image_format(self, dataset, None, channels_first=True, name="images", mean=0, std=1)
        kind = MaskedObjectLists if self.masks else ObjectLists
        lists = kind("targets", bind_classes(dataset, "from_one"), "pixel", self.keypoints)
        return self._pipeline_for(dataset, image, lists)


@dataclass(frozen=True, kw_only=True)
class Detr(_OwnShapeRecipe):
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

    mean: float | Color | str = PHOTO_MEAN
    std: float | Color | str = PHOTO_STD
    fill: float | Color | None = None
    multiple_of: int = 1

    def _sides_for(self, short: int, long: int) -> tuple[int, int]:
        """It rounds as the processor does, so the longer side may be a pixel under `max_size`."""
        is_too_long = long / short * self.min_size > self.max_size
        side = self.max_size * short / long if is_too_long else self.min_size
        return (short, long) if round(side) == short else (round(side), int(side * long / short))

    def _build(self, dataset: Dataset) -> Pipeline:
        padding = {"pads_to_largest": True, "multiple_of": self.multiple_of}
        image = image_format(self, dataset, as_pair(self.min_size), **_PIXEL_VALUES, **padding)
        kind = MaskedObjectLists if self.masks else ObjectLists
        lists = kind("labels", bind_classes(dataset, "dense"), "canvas")
        return self._pipeline_for(dataset, image, lists)


@dataclass(frozen=True)
class RTDetr(ImageRecipe):
    """Batches with `pixel_values` and `labels`. Crowds are left out.

    `pixel_values` is float32 [3, height, width], from 0 to 1. Each of `labels` has dense
    `class_labels`, and `boxes` [n, 4] of (centre x, centre y, width, height) as fractions of the
    output.

    The arguments that are not listed here are as for `Detection`.

    Args:
        size: The output's side, or its (height, width). The models need multiples of 32.
        sizes: In train mode, each global batch draws one of these in place of `size`.
        augment: By default, `ef.ops.rtdetr()`.

    Example:
        >>> recipe = ef.recipes.RTDetr(64)
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["pixel_values"].shape, sorted(batch["labels"][0])
        ((4, 3, 64, 64), ['boxes', 'class_labels'])
    """

    size: int | Size = 640
    _: KW_ONLY
    augment: Augments = _RTDETR_OPS
    sizes: Sequence[int | Size] | None = None
    mean: float | Color | str = _ZEROS
    std: float | Color | str = _ONES
    fill: float | Color | None = 0
    fit: str = "stretch"

    def _build(self, dataset: Dataset) -> Pipeline:
        sizes = self.sizes if self.sizes and self.mode == "train" else [self.size]
        frames = [Frame(as_pair(size)[::-1], self.fit) for size in sizes]
        image = image_format(self, dataset, as_pair(sizes[0]), **_PIXEL_VALUES)
        classes = bind_classes(dataset, "dense")
        targets = [ObjectLists("labels", classes, "image")]
        return make_pipeline(
            self, dataset, frames, image, targets, boxes=NO_SLIVERS, class_of_label=classes
        )

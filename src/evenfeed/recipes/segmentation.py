"""Images with a class for each pixel."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.label_maps.coding import MAX_CLASSES
from evenfeed.data.source import require_masks
from evenfeed.ops import Apply, CopyPaste, Crop, Drop, Flip, IoUCrop, MixUp, Photometric
from evenfeed.ops.augment import Augment
from evenfeed.ops.base import ListOp
from evenfeed.pipeline.frame import Frame
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.render.pixels import MEAN, STD, Color
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import (
    active_augment,
    active_list,
    bind_ops,
    geometry_target,
    image_format,
)
from evenfeed.targets.label_map import LabelMap

_MEANINGLESS = {
    MixUp: "MixUp would give a pixel two classes. Use ef.ops.Mosaic() to mix images.",
    Drop: "Drop removes objects, and a label map keeps every pixel. Leave it out.",
}


@dataclass(frozen=True)
class Segmentation(ImageRecipe):
    """A row has `image`, and int64 `label_map` [height, width] of dense classes.

    The map is never interpolated: each pixel takes the class under its centre. A dataset with
    instance masks gives a map too, in which all that no mask covers is void.

    Args:
        size: The output's side, or its (height, width).
        ignore: What void and padding become. It may not be one of the classes.
        mode: "train", "eval" or "predict". Only "train" augments; the others fit the whole image.
        augment: The augmentation, or None for none. By default `Crop((0.5, 2))`, `Flip` and
            `Photometric`.
        dtype: "float32", "bfloat16" or "float16", normalised by `mean` and `std`; or "uint8",
            not normalised.
        channels_first: Give images as [3, height, width].
        mean: Subtracted from each channel, on the scale from 0 to 1. By default, ImageNet's.
        std: What each channel is then divided by.
        fill: The padding's colour, from 0 to 255. By default, padding is zeros in the output.
        fit: "corner", "center" or "stretch".

    Example:
        >>> recipe = ef.recipes.Segmentation(64, channels_first=True)
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["image"].shape, batch["label_map"].shape
        ((4, 3, 64, 64), (4, 64, 64))
    """

    size: int | Pair = 512
    _: KW_ONLY
    augment: Augment | Sequence[ListOp] | None = (Crop((0.5, 2)), Flip(), Photometric())
    ignore: int = 255
    dtype: str = "float32"
    channels_first: bool = False
    mean: float | Color = MEAN
    std: float | Color = STD
    fill: float | Color | None = None
    fit: str = "corner"
    _needs_objects = False

    def __post_init__(self) -> None:
        super().__post_init__()
        ignore = checks.integer("ignore", self.ignore, -(2**31), 2**31 - 1)
        checks.set_frozen_fields(self, ignore=ignore)
        for op in self.augment if isinstance(self.augment, tuple) else ():
            if fault := _MEANINGLESS.get(type(op)):
                raise ArgumentError(fault)

    def _build(self, dataset: Dataset) -> Pipeline:
        self._check(dataset)
        size = as_pair(self.size)
        return Pipeline(
            bind_ops(self, dataset, [Frame(size, self.fit)], uses_boxes=False),
            image_format(self, size),
            [LabelMap(self.ignore), geometry_target(self)],
        )

    def _check(self, dataset: Dataset) -> None:
        contents, count = contents_of(dataset), len(dataset.classes)
        if 0 <= self.ignore < count:
            raise ArgumentError(
                f"ignore={self.ignore} is the label of {dataset.classes[self.ignore]!r}. Choose a "
                f"value outside 0 to {count - 1}, such as -100. To make a class void, drop it: "
                "data.remap({name: None})."
            )
        if count > MAX_CLASSES:
            raise ArgumentError(f"Label maps may have {MAX_CLASSES:,} classes, got {count:,}.")
        kinds, augment = {*map(type, active_list(self) or ())}, active_augment(self)
        if contents.label_maps and (augment.copy_paste or kinds & {CopyPaste, IoUCrop}):
            raise ArgumentError(
                f"Copy-paste and IoUCrop choose objects, and {contents.origin} has label maps, and "
                "no objects. Leave them out. ef.ops.Crop and ef.ops.Mosaic work on any dataset."
            )
        if Apply not in kinds and augment.transform is None:
            require_masks(contents, "Label maps")

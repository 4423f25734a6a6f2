"""Images with a class for each pixel."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.label_maps.coding import MAX_CLASSES
from evenfeed.data.source import require_masks
from evenfeed.images.decoding import Size
from evenfeed.ops import CopyPaste, Crop, Drop, Flip, IoUCrop, MixUp, Photometric
from evenfeed.ops.lists import Augments, ordered_ops
from evenfeed.plan.frame import Frame
from evenfeed.recipes.arguments import Default, as_pair
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import FormattedRecipe
from evenfeed.recipes.binding import active_ops, has_function, make_pipeline
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.targets.label_map import LabelMap

_IGNORE = 255
_DEFAULT_OPS = Default((Crop((0.5, 2)), Flip(), Photometric()))
_MEANINGLESS = {
    MixUp: "MixUp would give a pixel two classes. Use ef.ops.CutMix() or Mosaic() to mix images.",
    Drop: "Drop removes objects, and a label map keeps every pixel. Leave it out.",
}


@dataclass(frozen=True)
class Segmentation(FormattedRecipe):
    """A row has `image`, and int64 `label_map` [height, width] of dense classes.

    The map is never interpolated: each pixel takes the class under its centre. Instance masks
    give a map too, in which the smaller object lies on top.

    The arguments that are not listed here are as for `Detection`.

    Args:
        size: The output's side, or its (height, width).
        ignore: What void and padding become. It may not be one of the classes.
        background: For instance masks, give what no mask covers the class `len(data.classes)`, so
            that a model needs one more output. Crowds, and the boxes of objects without a mask,
            are then void. If False, the map is each sample's `label_map`. Label maps get no such
            class, and a bound recipe's `background` says whether there is one.
        augment: The augmentation, or None for none. By default `Crop((0.5, 2))`, `Flip` and
            `Photometric`.

    Example:
        >>> recipe = ef.recipes.Segmentation(64, channels_first=True)
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["image"].shape, batch["label_map"].shape
        ((4, 3, 64, 64), (4, 64, 64))
    """

    size: int | Size = 512
    _: KW_ONLY
    augment: Augments = _DEFAULT_OPS
    ignore: int = _IGNORE
    background: bool = True
    fit: str = "corner"
    _needs_objects = False
    _refusals = _MEANINGLESS

    def __post_init__(self) -> None:
        super().__post_init__()
        for op in ordered_ops(self.augment):
            if fault := self._refusals.get(type(op)):
                raise ArgumentError(fault)

    def bind(self, dataset: Dataset) -> Self:
        """A copy whose `background` says whether its maps of this dataset have that class."""
        bound = super().bind(dataset)
        checks.set_frozen_fields(bound, background=(self._unbound or self)._adds_class(dataset))
        return bound

    def _adds_class(self, dataset: Dataset) -> bool:
        contents = contents_of(dataset)
        return self.background and not (contents.label_maps or contents.masks_are_label_maps)

    def _build(self, dataset: Dataset) -> Pipeline:
        self._check(dataset)
        size, count = as_pair(self.size), len(dataset.classes)
        background = count if self._adds_class(dataset) else None
        # A user who makes `ignore` that number trains on it, so crowds must keep their classes.
        background = None if background == self.ignore else background
        frames, targets = [Frame(size[::-1], self.fit)], [LabelMap(self.ignore, background)]
        return make_pipeline(
            self, dataset, frames, image_format(self, dataset, size), targets, background=background
        )

    def _check(self, dataset: Dataset) -> None:
        contents, names = contents_of(dataset), dataset.classes
        if self.ignore == _IGNORE and self._adds_class(dataset):
            names += ("background",)
        count = len(names)
        if 0 <= self.ignore < count:
            raise ArgumentError(
                f"ignore={self.ignore} is the label of {names[self.ignore]!r}. Choose a "
                f"value outside 0 to {count - 1}, such as -100. To make a class void, drop it: "
                "data.remap({name: None})."
            )
        if count > MAX_CLASSES:
            raise ArgumentError(f"Label maps may have {MAX_CLASSES:,} classes, got {count:,}.")
        if contents.label_maps and {*map(type, active_ops(self))} & {CopyPaste, IoUCrop}:
            raise ArgumentError(
                f"Copy-paste and IoUCrop choose objects, and {contents.origin} has label maps, and "
                "no objects. Leave them out. ef.ops.Crop and ef.ops.Mosaic work on any dataset."
            )
        if not has_function(self):
            require_masks(contents, "Label maps")

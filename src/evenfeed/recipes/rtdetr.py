"""Stretched images and normalised boxes, as RT-DETR and D-FINE in Transformers take them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset
from evenfeed.images.decoding import Size
from evenfeed.ops import presets
from evenfeed.ops.lists import Augments
from evenfeed.plan.frame import Frame
from evenfeed.recipes.arguments import as_pair, check_size
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import (
    bind_classes,
    image_format,
    make_pipeline,
)
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.pixels import Color
from evenfeed.targets.object_lists import NO_SLIVERS, ObjectLists, detr_labels


@dataclass(frozen=True)
class RTDetr(ImageRecipe):
    """Batches with `pixel_values` and `labels`. Crowds are left out.

    `pixel_values` is float32 [3, height, width], from 0 to 1. Each of `labels` has dense
    `class_labels`, and `boxes` [n, 4] of (centre x, centre y, width, height) as fractions of the
    output.

    Args:
        size: The output's side, or its (height, width). The models need multiples of 32.
        sizes: In train mode, each global batch draws one of these in place of `size`.
        mode: "train", "eval" or "predict". Only "train" augments.
        augment: The augmentation, or None for none. By default, `ef.ops.rtdetr()`.
        targets: Your own `targets(row) -> dict of arrays`, as for `Detection`.
        mean: Subtracted from each channel, on the scale from 0 to 1.
        std: What each channel is then divided by.
        fill: The padding's colour, from 0 to 255.
        fit: "stretch", "corner" or "center".

    Example:
        >>> recipe = ef.recipes.RTDetr(64)
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["pixel_values"].shape, sorted(batch["labels"][0])
        ((4, 3, 64, 64), ['boxes', 'class_labels'])
    """

    size: int | Size = 640
    _: KW_ONLY
    augment: Augments = tuple(presets.rtdetr())
    sizes: Sequence[int | Size] | None = None
    mean: float | Color = (0.0, 0.0, 0.0)
    std: float | Color = (1.0, 1.0, 1.0)
    fill: float | Color | None = 0
    fit: str = "stretch"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sizes is not None:
            sizes = checks.sequence("sizes", self.sizes, "a list of sizes, such as [576, 640, 704]")
            if not sizes:
                raise ArgumentError("sizes is empty. Give some, such as [576, 640, 704], or None.")
            checks.set_frozen_fields(self, sizes=tuple(check_size("sizes", size) for size in sizes))

    def _build(self, dataset: Dataset) -> Pipeline:
        sizes = self.sizes if self.sizes and self.mode == "train" else [self.size]
        frames = [Frame(as_pair(size)[::-1], self.fit) for size in sizes]
        classes = bind_classes(dataset, "dense")
        labels = ObjectLists("labels", detr_labels, classes, uses_masks=False, counts_padding=True)
        return make_pipeline(
            self,
            dataset,
            frames,
            image_format(self, as_pair(sizes[0]), channels_first=True, name="pixel_values"),
            [labels],
            boxes=NO_SLIVERS,
            class_of_label=classes,
            box_format="xyxy",
        )

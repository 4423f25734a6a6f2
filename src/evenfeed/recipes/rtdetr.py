"""Stretched images and normalised boxes, as RT-DETR and D-FINE in Transformers take them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from evenfeed.data.dataset import Dataset
from evenfeed.images.decoding import Size
from evenfeed.ops import presets
from evenfeed.ops.lists import Augments
from evenfeed.plan.frame import Frame
from evenfeed.recipes.arguments import Default, as_pair
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import bind_classes, make_pipeline
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.pixels import Color
from evenfeed.targets.object_lists import NO_SLIVERS, ObjectLists, detr_labels

_DEFAULT_OPS, _ZEROS, _ONES = Default(presets.rtdetr()), Default((0.0,) * 3), Default((1.0,) * 3)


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
    augment: Augments = _DEFAULT_OPS
    sizes: Sequence[int | Size] | None = None
    mean: float | Color | str = _ZEROS
    std: float | Color | str = _ONES
    fill: float | Color | None = 0
    fit: str = "stretch"

    def _build(self, dataset: Dataset) -> Pipeline:
        sizes = self.sizes if self.sizes and self.mode == "train" else [self.size]
        frames = [Frame(as_pair(size)[::-1], self.fit) for size in sizes]
        classes = bind_classes(dataset, "dense")
        labels = ObjectLists("labels", detr_labels, classes, uses_masks=False, counts_padding=True)
        return make_pipeline(
            self,
            dataset,
            frames,
            image_format(
                self, dataset, as_pair(sizes[0]), channels_first=True, name="pixel_values"
            ),
            [labels],
            boxes=NO_SLIVERS,
            class_of_label=classes,
            box_format="xyxy",
        )

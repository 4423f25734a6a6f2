"""Images with padded boxes, for models that assign their own targets."""

from dataclasses import KW_ONLY, dataclass

from evenfeed.data.dataset import Dataset
from evenfeed.ops.scale_jitter import FitToSize
from evenfeed.pipeline.boxes import BoxRule
from evenfeed.pipeline.image_format import ImageFormat
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.placement import Pair
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import active_augment, augment_ops, bind_classes, bind_padding
from evenfeed.targets.image_info import ImageInfo
from evenfeed.targets.padded_objects import BoxCount, PaddedBoxes, PaddedMasks


@dataclass(frozen=True)
class Detection(ImageRecipe):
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

    size: int | Pair = 640
    masks: bool = False
    _: KW_ONLY
    class_ids: str = "dense"
    max_instances: int | None = None
    skip_crowds: bool = True
    dtype: str = "float32"
    channels_first: bool = False

    def _build(self, dataset: Dataset) -> Pipeline:
        size, scale = as_pair(self.size), active_augment(self).scale
        ops = augment_ops(self, dataset, uses_masks=self.masks)
        is_kept = ~(dataset.objects.is_crowd & self.skip_crowds)
        padding = bind_padding(self, dataset, self.max_instances, is_kept)
        classes, slots = bind_classes(dataset, self.class_ids), padding.slots
        masks = [PaddedMasks(slots)] if self.masks else []
        return Pipeline(
            [*ops, FitToSize(size, scale)],
            ImageFormat(size, self.dtype, self.channels_first),
            [ImageInfo(), PaddedBoxes(slots, classes), *masks, BoxCount(slots)],
            boxes=BoxRule(sets_crowds_aside=self.skip_crowds),
            class_of_label=classes,
            padding=padding,
        )

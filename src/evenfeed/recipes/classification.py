"""Images and their classes, cropped as pretrained classifiers expect."""

from dataclasses import KW_ONLY, dataclass

from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.ops.windows import CentreWindow, RandomWindow
from evenfeed.pipeline.image_format import ImageFormat
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.placement import Pair
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import active_augment, augment_ops
from evenfeed.targets.class_label import ClassLabel
from evenfeed.targets.image_info import Flipped

_USUAL_AREAS = (0.08, 1.0)


@dataclass(frozen=True)
class Classification(ImageRecipe):
    """A row has `image`, `flipped` and `label`. Resizing is antialiased.

    `label` is an int64 dense class, or -1 for an item without any. If any item of the dataset has
    several classes, it is float32 multi-hot [classes] instead. Crowds do not count.

    Training takes a random crop of 8% to 100% of the area, with an aspect ratio from 3:4 to 4:3. An
    `Augment` whose `scale` ends at 1 or below sets that range of areas instead. Otherwise, and with
    the scale (1, 1), the image is resized to cover 8/7 of `size`, and its centre is taken.

    Args:
        size: The output's side, or its (height, width).
        mode: "train", "eval" or "predict". Only "train" augments.
        augment: The augmentation, or None for none. It may not paste objects.
        dtype: "float32", "bfloat16" or "float16", normalised by ImageNet's mean and deviation;
            or "uint8", not normalised.
        channels_first: Give images as [3, height, width].
    """

    size: int | Pair = 224
    _: KW_ONLY
    dtype: str = "float32"
    channels_first: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.augment and self.augment.copy_paste:
            raise ArgumentError(
                "copy_paste adds objects, which would change an image's class. Use 0."
            )

    def _build(self, dataset: Dataset) -> Pipeline:
        size, scale = as_pair(self.size), active_augment(self).scale
        areas = scale if scale[1] <= 1 else _USUAL_AREAS
        window = CentreWindow(size) if scale == (1, 1) else RandomWindow(size, areas)
        is_multi_hot = bool(count_table_of(Labels(dataset)).classes_per_item().max(initial=1) > 1)
        return Pipeline(
            [window, *augment_ops(self, dataset)],
            ImageFormat(size, self.dtype, self.channels_first, antialias=True),
            [ClassLabel(len(dataset.classes), is_multi_hot), Flipped()],
        )

"""Images and their classes, cropped as pretrained classifiers expect."""

from dataclasses import KW_ONLY, dataclass

from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.ops import Apply, CopyPaste, MixUp, Mosaic
from evenfeed.ops.augment import Augment
from evenfeed.ops.windows import CentreView, CentreWindow, RandomWindow
from evenfeed.pipeline.draft import Op, SourceOp
from evenfeed.pipeline.drafting import Ops
from evenfeed.pipeline.frame import Frame
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.render.pixels import MEAN, STD, Color
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import (
    active_augment,
    active_list,
    augment_steps,
    bind_ops,
    image_format,
)
from evenfeed.targets.class_label import ClassLabel, MixedLabel
from evenfeed.targets.image_info import Flipped, Matrix

_USUAL_AREAS = (0.08, 1.0)


@dataclass(frozen=True)
class Classification(ImageRecipe):
    """A row has `image`, `flipped` and `label`. Resizing is antialiased.

    `label` is an int64 dense class, or -1 for an item without any. If any item of the dataset has
    several classes, it is float32 multi-hot [classes] instead. Crowds do not count.

    Training takes a random crop of 8% to 100% of the area, with an aspect ratio from 3:4 to 4:3. An
    `Augment` whose `scale` ends at 1 or below sets that range of areas instead. Otherwise, and with
    the scale (1, 1), the image is resized to cover 8/7 of `size`, and its centre is taken.

    With a list of ops, a row has `matrix` in place of `flipped`. With `MixUp` in it, `label` is
    float32 [classes] in every mode.

    Args:
        size: The output's side, or its (height, width).
        mode: "train", "eval" or "predict". Only "train" augments.
        augment: An `ef.Augment`, a list from `ef.ops`, or None for no augmentation. It may not
            paste objects, or make a mosaic.
        dtype: "float32", "bfloat16" or "float16", normalised by `mean` and `std`; or "uint8",
            not normalised.
        channels_first: Give images as [3, height, width].
        mean: Subtracted from each channel, on the scale from 0 to 1. By default, ImageNet's.
        std: What each channel is then divided by.
        fill: The padding's colour, from 0 to 255. By default, padding is zeros in the output.
        fit: "corner", "center" or "stretch" fits the whole image in, in place of either crop. An
            `Augment`'s `scale` then zooms, as it does for `Detection`.

    Example:
        >>> images = [np.zeros((48, 64, 3), np.uint8)] * 2
        >>> data = ef.Dataset.from_arrays(images, labels=["cat", "lynx"])
        >>> batch = ef.Loader(data, ef.recipes.Classification(32, mode="eval"), 2).batch(0, 0)
        >>> batch["image"].shape, batch["label"].tolist()
        ((2, 32, 32, 3), [0, 1])
    """

    size: int | Pair = 224
    _: KW_ONLY
    dtype: str = "float32"
    channels_first: bool = False
    mean: float | Color = MEAN
    std: float | Color = STD
    fill: float | Color | None = None
    fit: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.augment, Augment) and self.augment.copy_paste:
            raise ArgumentError(
                "copy_paste adds objects, which would change an image's class. Use 0."
            )
        kinds = [*map(type, self.augment)] if isinstance(self.augment, tuple) else []
        for kind in CopyPaste, Mosaic:
            if kind in kinds:
                raise ArgumentError(
                    f"{kind.__name__} adds objects, which would change an image's class. Leave it "
                    "out, or blend images and their labels with ef.ops.MixUp()."
                )
        if MixUp in kinds and Apply in kinds[kinds.index(MixUp) :]:
            raise ArgumentError(
                "Apply after MixUp would lose each class's share of the blend. Put it first: "
                "[ef.ops.Apply(function), ef.ops.MixUp()]."
            )

    def _build(self, dataset: Dataset) -> Pipeline:
        size, ops, classes = as_pair(self.size), active_list(self), len(dataset.classes)
        frames, scale = [Frame(size, self.fit or "corner")], active_augment(self).scale
        is_multi_hot = bool(count_table_of(Labels(dataset)).classes_per_item().max(initial=1) > 1)
        listed = self.augment if isinstance(self.augment, tuple) else ()
        is_mixed = any(isinstance(op, MixUp) for op in listed)
        targets = [
            MixedLabel(classes) if is_mixed else ClassLabel(classes, is_multi_hot),
            Flipped() if ops is None else Matrix(has_source_id=False),
        ]
        if ops is not None or self.fit:
            steps = bind_ops(
                self, dataset, frames, None if self.fit else CentreView(), uses_boxes=False
            )
            return Pipeline(steps, image_format(self, size, filters_below=1.0), targets)

        areas = scale if scale[1] <= 1 else _USUAL_AREAS
        window: Op = CentreWindow() if scale == (1, 1) else RandomWindow(areas)
        # The window is one of the image itself, so only the steps that make that image precede it.
        others = augment_steps(self, dataset)
        first = [step for step in others if isinstance(step, SourceOp)]
        ordered = [*first, window, *others[len(first) :]]
        image = image_format(self, size, antialias=True, filters_below=0.0)
        return Pipeline(Ops(ordered, frames), image, targets)

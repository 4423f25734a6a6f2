"""Images and their classes, cropped as pretrained classifiers expect."""

from dataclasses import KW_ONLY, dataclass

from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset
from evenfeed.images.decoding import Size
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.ops import CopyPaste, MirrorPaste, Mosaic
from evenfeed.ops.lists import ordered_ops
from evenfeed.plan.frame import Frame
from evenfeed.plan.op import has_partners, needs_sample
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import FormattedRecipe
from evenfeed.recipes.binding import make_pipeline
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.targets.class_label import ClassLabel


@dataclass(frozen=True)
class Classification(FormattedRecipe):
    """A row has `image` and `label`. Resizing is antialiased.

    `label` is an int64 dense class, or -1 for an item without any. If any item of the dataset has
    several classes, it is float32 multi-hot [classes] instead. Crowds do not count.

    Training takes a random crop of 8% to 100% of the area, with an aspect ratio from 3:4 to 4:3. An
    `Augment` whose `scale` ends at 1 or below sets that range of areas instead. Otherwise, and with
    the scale (1, 1), the image is resized to cover `size / crop`, and its centre is taken.

    With `MixUp`, `CutMix` or `smoothing`, `label` is float32 [classes] in every mode. As in every
    image recipe, `matrix`, `image_info` and `flipped` say where the image went.

    The arguments that are not listed here are as for `Detection`.

    Args:
        size: The output's side, or its (height, width).
        augment: An `ef.Augment`, a list from `ef.ops`, or None for no augmentation. It may not
            paste objects, or make a mosaic.
        fit: "corner", "center" or "stretch" fits the whole image in, in place of either crop. An
            `Augment`'s `scale` then zooms, as it does for `Detection`.
        crop: The share of the shorter side that the central crop keeps. It is timm's `crop_pct`.
        smoothing: In train mode, this share of `label` is spread evenly over the classes. Where
            items have several classes, each value moves by this share towards 0.5.

    Example:
        >>> images = [np.zeros((48, 64, 3), np.uint8)] * 2
        >>> data = ef.Dataset.from_arrays(images, labels=["cat", "lynx"])
        >>> batch = ef.Loader(data, ef.recipes.Classification(32, mode="eval"), 2).batch(0, 0)
        >>> batch["image"].shape, batch["label"].tolist()
        ((2, 32, 32, 3), [0, 1])
    """

    size: int | Size = 224
    _: KW_ONLY
    fit: str | None = None
    crop: float = 0.875
    smoothing: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fit and self.crop != Frame.crop:
            raise ArgumentError(f"fit={self.fit!r} keeps the whole image. Leave it or crop out.")
        mix = None
        for op in ordered_ops(self.augment):
            name = type(op).__name__
            if isinstance(op, CopyPaste | MirrorPaste | Mosaic):
                raise ArgumentError(
                    f"{name} adds objects, which would change an image's class. Leave it out, or "
                    "mix images and their labels with ef.ops.MixUp() or ef.ops.CutMix()."
                )
            if mix and needs_sample(op):
                raise ArgumentError(
                    f"{name} after {mix} would lose each class's share of the mix. Put it first: "
                    f"[ef.ops.{name}(...), ef.ops.{mix}()]."
                )
            mix = name if has_partners(op) else mix

    def _build(self, dataset: Dataset) -> Pipeline:
        size, classes = as_pair(self.size), len(dataset.classes)
        is_multi_hot = bool(count_table_of(Labels(dataset)).classes_per_item().max(initial=1) > 1)
        is_mixed = any(has_partners(op) for op in ordered_ops(self.augment))
        label = ClassLabel(
            classes,
            has_shares=is_multi_hot or is_mixed or self.smoothing > 0,
            smoothing=self.smoothing if self.mode == "train" else 0,
            prior=0.5 if is_multi_hot else 1 / max(classes, 1),
        )
        frame = Frame(size[::-1], self.fit or "crop", crop=self.crop)
        image = image_format(self, dataset, size, filters_below=1.0)
        return make_pipeline(self, dataset, [frame], image, [label], has_source_id=False)

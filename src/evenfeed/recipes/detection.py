"""Images with padded boxes, for models that assign their own targets."""

from dataclasses import KW_ONLY, dataclass

from evenfeed.data.dataset import Dataset
from evenfeed.images.decoding import Size
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.frame import Frame
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import PaddedRecipe
from evenfeed.recipes.binding import bind_classes, bind_keypoints, bind_padding, make_pipeline
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.targets.base import Target
from evenfeed.targets.objects import PaddedMasks, PaddedObjects, PaddedOrientedBoxes


@dataclass(frozen=True)
class Detection(PaddedRecipe):
    """Resized images and their boxes, with no anchors.

    In every mode a row has `image`, `matrix`, `source_id`, `boxes` [max_instances, 4], `classes`
    [max_instances] and `num_boxes`. Boxes and classes are padded with -1. Unless the ops turn, warp
    or mix images, it also has `image_info` [4, 2] and `flipped`.

    Args:
        size: The output's side, or its (height, width).
        masks: Add uint8 `masks` [max_instances, height, width], padded with zeros, and `has_mask`.
        mode: "train", "eval" or "predict". Only "train" augments.
        augment: An `ef.Augment`, a list from `ef.ops`, or None for no augmentation.
        class_ids: "dense" writes 0..C-1, "from_one" 1..C, and "source" the file's ids.
        max_instances: The length of padded outputs; by default the most that a row can have.
        skip_crowds: Leave crowd boxes out. If False they are ordinary objects.
        dtype: "float32", "bfloat16" or "float16", normalised by `mean` and `std`; or "uint8",
            not normalised.
        channels_first: Give images as [bands, height, width].
        mean: Subtracted from each band, on the scale from 0 to 1, or that of floats without a
            `value_range`. "auto" measures it. By default it is ImageNet's for RGB, and else 0.
        std: What each band is then divided by.
        fill: The padding's colour, from 0 to 255. By default, padding is zeros in the output.
        fit: Where an image lies: in the top left "corner" or in the "center", with its aspect
            ratio kept, or over the whole output ("stretch").
        box_format: "yxyx", "xyxy", "xywh" or "cxcywh", always in output pixels.
        keypoints: Add `keypoints` [max_instances, K, 3] of (x, y, visibility), padded with zeros.
        oriented: Add `oriented_boxes` [max_instances, 5] of (centre x, centre y, width, height,
            radians), padded with -1. In training they are cut to what shows.
        targets: Your own `targets(row) -> dict of arrays`, whose outputs join the batch. It gets
            one finished row, read-only and without a batch axis, on a worker thread.

    Example:
        >>> recipe = ef.recipes.Detection(64, max_instances=20, box_format="xyxy")
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["image"].shape, batch["boxes"].shape, batch["classes"].shape
        ((4, 64, 64, 3), (4, 20, 4), (4, 20))
    """

    size: int | Size = 640
    masks: bool = False
    _: KW_ONLY
    box_format: str = "yxyx"
    keypoints: bool = False
    oriented: bool = False

    def _build(self, dataset: Dataset) -> Pipeline:
        size, classes = as_pair(self.size), bind_classes(dataset, self.class_ids)
        padding = bind_padding(self, dataset, ~(dataset.objects.is_crowd & self.skip_crowds))
        slots, keypoints = padding.slots, bind_keypoints(self, dataset) if self.keypoints else 0
        targets: list[Target] = [PaddedObjects(slots, classes, self.box_format, keypoints)]
        targets += [PaddedMasks(slots)] if self.masks else []
        targets += [PaddedOrientedBoxes(slots, self.mode == "train")] if self.oriented else []
        return make_pipeline(
            self,
            dataset,
            [Frame(size[::-1], self.fit)],
            image_format(self, dataset, size),
            targets,
            boxes=BoxRule(self.skip_crowds, is_oriented=self.oriented),
            class_of_label=classes,
            padding=padding,
            box_format=self.box_format,
        )

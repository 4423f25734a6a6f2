"""Images and flat lists of objects, as the losses of Ultralytics take them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from evenfeed.core import checks
from evenfeed.data.dataset import Dataset
from evenfeed.ops import presets
from evenfeed.ops.augment import Augment
from evenfeed.ops.base import ListOp
from evenfeed.pipeline.frame import Frame
from evenfeed.pipeline.outputs import Target
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.render.pixels import Color
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import (
    bind_classes,
    bind_keypoints,
    bind_ops,
    geometry_target,
    image_format,
    require_every_mask,
)
from evenfeed.targets.object_lists import NO_SLIVERS
from evenfeed.targets.yolo_objects import YoloBoxes, YoloKeypoints, YoloMasks, YoloOrientedBoxes

_DEFAULT_OPS = {task: tuple(presets.yolo(task=task)) for task in presets.LEAST_VISIBLE}


@dataclass(frozen=True)
class Yolo(ImageRecipe):
    """Batches for the losses of Ultralytics. Crowds are left out.

    `img` is uint8 RGB [3, height, width]. The n objects of the whole batch are joined, as float32:
    `batch_idx` [n], `cls` [n, 1] of dense classes, and `bboxes` [n, 4] of (centre x, centre y,
    width, height) as fractions of the output.

    Args:
        size: The output's side, or its (height, width).
        task: "detect"; "segment", which adds `masks`, `sem_masks` (each pixel's class, and 0
            for the background) and `has_mask` [n], and needs a mask for every object; "pose", which
            adds `keypoints` [n, K, 3] in fractions; or "obb", whose `bboxes` [n, 5] are oriented
            boxes with their angle. In training, those are cut to what shows.
        mask_ratio: How many times smaller than the image the masks are.
        overlap_mask: Give one map for each image, of its objects' numbers from 1. They are then
            sorted from the largest to the smallest, which lies on top. If False, `masks` has a
            uint8 mask for each of the n objects.
        mode: "train", "eval" or "predict". Only "train" augments.
        augment: The augmentation, or None for none. By default, `ef.ops.yolo(task=task)`.
        fill: The padding's colour, from 0 to 255.
        fit: "center", "corner" or "stretch".

    Example:
        >>> recipe = ef.recipes.Yolo(64, mode="eval")
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["img"].shape, batch["bboxes"].shape
        ((4, 3, 64, 64), (15, 4))
    """

    size: int | Pair = 640
    _: KW_ONLY
    augment: Augment | Sequence[ListOp] | None = _DEFAULT_OPS["detect"]
    task: str = "detect"
    mask_ratio: int = 4
    overlap_mask: bool = True
    fill: float | Color | None = 114
    fit: str = "center"

    def __post_init__(self) -> None:
        task = checks.choice("task", self.task, presets.LEAST_VISIBLE)
        is_default = any(self.augment is default for default in _DEFAULT_OPS.values())
        super().__post_init__()
        if is_default:  # It stays the default, and so follows the task through `replace`.
            checks.set_frozen_fields(self, augment=_DEFAULT_OPS[task])
        most_ratio = min(as_pair(self.size)) if task == "segment" else 2**16
        checks.set_frozen_fields(
            self,
            mask_ratio=checks.integer("mask_ratio", self.mask_ratio, 1, most_ratio),
            overlap_mask=checks.flag("overlap_mask", self.overlap_mask),
        )

    def _build(self, dataset: Dataset) -> Pipeline:
        size, has_masks = as_pair(self.size), self.task == "segment"
        frames, is_oriented = [Frame(size, self.fit, rounds_up=True)], self.task == "obb"
        ops = bind_ops(self, dataset, frames, uses_masks=has_masks, is_oriented=is_oriented)
        targets: list[Target] = [YoloBoxes(), geometry_target(self)]
        if has_masks:
            targets.append(require_every_mask(self, dataset, "task='detect'"))
            targets.append(YoloMasks(self.mask_ratio, self.overlap_mask))
        elif is_oriented:
            targets.append(YoloOrientedBoxes(is_cut=self.mode == "train"))
        elif self.task == "pose":
            bind_keypoints(self, dataset)
            targets.append(YoloKeypoints())
        return Pipeline(
            ops,
            image_format(self, size, dtype="uint8", channels_first=True, name="img"),
            targets,
            boxes=NO_SLIVERS,
            class_of_label=bind_classes(dataset, "dense"),
            box_format="xyxy",
        )

"""Images and flat lists of objects, as the losses of Ultralytics take them."""

from dataclasses import KW_ONLY, dataclass, replace

from evenfeed.core import checks
from evenfeed.data.dataset import Dataset
from evenfeed.images.decoding import Size
from evenfeed.ops import presets
from evenfeed.ops.lists import Augments
from evenfeed.plan.frame import Frame
from evenfeed.recipes.arguments import Default, as_pair
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import NO_SLIVERS, bind_classes, bind_keypoints, make_pipeline
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.pixels import Color
from evenfeed.targets.yolo_objects import YoloMasks, YoloObjects

_BYTES = {"name": "img", "dtype": "uint8", "channels_first": True, "mean": 0, "std": 1}
_DEFAULT_OPS = {task: Default(presets.yolo(task=task)) for task in presets.MIN_VISIBLE}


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
        targets: Your own `targets(row) -> dict of arrays`, as for `Detection`.
        fill: The padding's colour, from 0 to 255.
        fit: "center", "corner" or "stretch".

    Example:
        >>> recipe = ef.recipes.Yolo(64, mode="eval")
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["img"].shape, batch["bboxes"].shape
        ((4, 3, 64, 64), (15, 4))
    """

    size: int | Size = 640
    _: KW_ONLY
    augment: Augments = _DEFAULT_OPS["detect"]
    task: str = "detect"
    mask_ratio: int = 4
    overlap_mask: bool = True
    fill: float | Color | None = 114
    fit: str = "center"

    def __post_init__(self) -> None:
        task = checks.choice("task", self.task, presets.MIN_VISIBLE)
        is_default = isinstance(self.augment, Default) and self.augment in _DEFAULT_OPS.values()
        super().__post_init__()
        if is_default:  # It stays the default, and so follows the task through `replace`.
            checks.set_frozen_fields(self, augment=_DEFAULT_OPS[task])
        max_ratio = min(as_pair(self.size)) if task == "segment" else 2**16
        ratio = checks.integer("mask_ratio", self.mask_ratio, 1, max_ratio)
        checks.set_frozen_fields(self, mask_ratio=ratio)

    def _build(self, dataset: Dataset) -> Pipeline:
        size, is_cut = as_pair(self.size), self.mode == "train"
        objects = YoloObjects(self.task, is_cut)
        if self.task == "segment":
            objects = YoloMasks(self.task, is_cut, self.mask_ratio, self.overlap_mask)
        elif self.task == "pose":
            bind_keypoints(self, dataset)
        return make_pipeline(
            self,
            dataset,
            [Frame(size[::-1], self.fit, rounds_up=True)],
            image_format(self, dataset, size, **_BYTES),
            [objects],
            boxes=replace(NO_SLIVERS, is_oriented=self.task == "obb"),
            boxes_only="task='detect'",
            class_of_label=bind_classes(dataset, "dense"),
        )

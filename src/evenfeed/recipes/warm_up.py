"""Loading a recipe's kernels before any thread needs them."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenfeed.data.dataset import Dataset
from evenfeed.data.masks.shapes import Polygons, draw
from evenfeed.data.sample import source_of
from evenfeed.images.decoding import encode_png
from evenfeed.ops import Affine, Apply, CopyPaste, IoUCrop, MixUp, Mosaic
from evenfeed.ops.augment import Augment
from evenfeed.ops.base import ListOp
from evenfeed.ops.lists import OpList, can_rotate, images_per_row
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.render.antialias import resize_window
from evenfeed.recipes.base import ImageRecipe, Recipe, runner_of
from evenfeed.recipes.binding import active_augment, active_list
from evenfeed.recipes.segmentation import Segmentation


def load_kernels(recipe: Recipe) -> None:
    """Run a recipe on a tiny image in this thread, where Ctrl-C and a later fork are safe.

    No function of the user's sees that image.
    """
    if not isinstance(recipe, ImageRecipe):
        return
    pipeline = runner_of(recipe)
    assert isinstance(pipeline, Pipeline)
    augment, ops = active_augment(recipe), active_list(recipe)
    pastes = augment.copy_paste or any(isinstance(op, Apply | CopyPaste) for op in ops or ())
    has_masks = pastes or pipeline.ops.reads_masks or any(t.uses_masks for t in pipeline.targets)
    image = np.zeros((4, 4, 3), np.uint8)
    fields: dict[str, Any] = {"boxes": [[[0, 0, 4, 4]]]}
    fields |= {"masks": [np.ones((1, 4, 4))]} if has_masks else {}
    if getattr(recipe, "keypoints", False) or getattr(recipe, "task", "") == "pose":
        fields |= {"keypoints": [np.ones((1, 1, 3))], "flip_order": [0]}
    tiny = Dataset.from_arrays([image], labels=[0], **fields)
    # The tiny image's row may overflow a `max_instances` that the real rows do not.
    unset: dict[str, Any] = {n: None for n in ("targets", "max_instances") if hasattr(recipe, n)}
    for plain in (
        [Augment(0, (1, 1), augment.color)] if ops is None else [(), _stand_ins(ops, recipe)]
    ):
        replace(recipe, augment=plain, **unset).bind(tiny)(tiny[0])
    if pipeline.image.filters_below:
        resize_window(image, (0, 0, 4, 4), (1, 1))
    if has_masks:
        source_of(tiny[0]).patches([0])
        draw(Polygons.of([[0, 0, 0, 1, 1, 1]]), (4, 4), "A tiny image")
    if isinstance(recipe, Segmentation):
        for label_map in np.zeros((4, 4), np.uint8), encode_png(image[..., 0]):
            _ = Dataset.from_arrays([image], label_maps=[label_map])[0].label_map


def _stand_ins(ops: OpList, recipe: ImageRecipe) -> OpList:
    """Ops that are sure to reach the kernels which these may."""
    kinds = {*map(type, ops)}
    chosen: list[ListOp] = [Affine(degrees=10 if can_rotate(ops) else 0, translate=0.1)]
    if Apply in kinds:
        chosen.append(Apply(lambda sample, _: sample))
    if IoUCrop in kinds:
        chosen.append(IoUCrop())
    if images_per_row(ops) > 1:
        chosen.append(Mosaic() if isinstance(recipe, Segmentation) else MixUp(1))
    return tuple(chosen)

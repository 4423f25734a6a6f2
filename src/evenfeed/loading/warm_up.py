"""Loading a recipe's kernels before any thread needs them."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset
from evenfeed.data.masks.shapes import Polygons, draw
from evenfeed.data.sample import source_of
from evenfeed.images.decoding import encode_png
from evenfeed.recipes.base import ImageRecipe, Recipe, pipeline_of
from evenfeed.render.antialias import resize_window


def load_kernels(recipe: Recipe, contents: Contents) -> None:
    """Run a recipe on a tiny image in this thread, where Ctrl-C and a later fork are safe.

    The image has the kinds of label that `contents` has. No function of the user's sees it.
    """
    if not isinstance(recipe, ImageRecipe):
        return
    pipeline, image = pipeline_of(recipe), np.zeros((5, 7, 3), np.uint8)
    augmentation = pipeline.augmentation
    draws_masks = augmentation.remakes_images() or any(t.uses_masks for t in pipeline.targets)
    fields: dict[str, Any] = {"boxes": [[[0, 0, 7, 5]]]}
    if draws_masks or contents.objects.masks.has_any:
        fields["masks"] = [np.ones((1, 5, 7))]
    if contents.skeleton:
        fields |= {"keypoints": [np.ones((1, 1, 3))], "flip_order": [0]}
    tiny = Dataset.from_arrays([image], labels=[0], **fields)
    # The tiny image's row may overflow a `max_instances` that the real rows do not.
    unset: dict[str, Any] = {n: None for n in ("targets", "max_instances") if hasattr(recipe, n)}
    for augment in None, augmentation.rehearsals():
        replace(recipe, augment=augment, **unset).bind(tiny)(tiny[0])
    if pipeline.image.filters_below:
        resize_window(image, (0, 0, 4, 4), (1, 1))
    if draws_masks:
        source_of(tiny[0]).patches([0])
        draw(Polygons.of([[0, 0, 0, 1, 1, 1]]), (4, 4), "A tiny image")
    if contents.label_maps:
        for label_map in image[..., 0], encode_png(image[..., 0]):
            _ = Dataset.from_arrays([image], label_maps=[label_map])[0].label_map

"""Loading a recipe's kernels before any thread needs them."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset
from evenfeed.images.bands import RGB
from evenfeed.images.decoding import encode_png
from evenfeed.recipes.base import ImageRecipe, Recipe, pipeline_of


def load_kernels(recipe: Recipe, contents: Contents) -> None:
    """Run a recipe on a tiny image in this thread, where Ctrl-C and a later fork are safe.

    The image has the kinds of label that `contents` has. No function of the user's sees it.
    """
    if not isinstance(recipe, ImageRecipe):
        return
    pipeline, form = pipeline_of(recipe), contents.images.pixel_format()
    augmentation, image = pipeline.augmentation, np.zeros((5, 7, form.bands), form.dtype)
    draws_masks = augmentation.remakes_images() or any(t.uses_masks for t in pipeline.targets)
    draws_masks |= bool(pipeline.boxes and pipeline.boxes.is_oriented)
    # The object fills the image, so that any crop cuts it. Its mask is a polygon, or is drawn.
    masks = [[[[0, 0, 7, 0, 7, 5, 0, 5]]], np.ones((1, 5, 7))][: 1 + draws_masks]
    fields: dict[str, Any] = {"labels": [[0]] * len(masks), "boxes": [[[0, 0, 7, 5]]] * len(masks)}
    if draws_masks or contents.objects.masks.has_any:
        fields["masks"] = masks
    if contents.skeleton:
        fields |= {"keypoints": [np.ones((1, 1, 3))] * len(masks), "flip_order": [0]}
    if form != RGB:
        fields |= {"bands": "all", "dtype": form.dtype.name, "value_range": (0, 1)}
    tiny = Dataset.from_arrays([image] * len(masks), **fields)
    # The tiny image's row may overflow a `max_instances` that the real rows do not.
    unset: dict[str, Any] = {n: None for n in ("targets", "max_instances") if hasattr(recipe, n)}
    if hasattr(recipe, "mean"):  # That of the real images may be in other units.
        unset |= {"mean": 0, "std": 1}
    for augment in None, augmentation.rehearsals():
        bound = replace(recipe, augment=augment, **unset).bind(tiny)
        for sample in tiny:
            bound(sample)
    if contents.label_maps:
        plane = np.zeros((5, 7), np.uint8)
        for label_map in plane, encode_png(plane):
            _ = Dataset.from_arrays([plane], label_maps=[label_map])[0].label_map

"""The parts of a pipeline that recipes take from their dataset and their `Augment`."""

import math

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, warn
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.source import require_masks
from evenfeed.ops.augment import Augment
from evenfeed.ops.color import ColorJitter
from evenfeed.ops.copy_paste import CopyPaste
from evenfeed.ops.flip import Flip
from evenfeed.ops.transform import Transform
from evenfeed.pipeline.draft import Op, SourceOp
from evenfeed.pipeline.padding import Padding
from evenfeed.recipes.base import ImageRecipe

_NO_AUGMENT = Augment(flip=0, scale=(1, 1))


def active_augment(recipe: ImageRecipe) -> Augment:
    """The augmentation that the recipe's mode applies."""
    return recipe.augment if recipe.augment and recipe.mode == "train" else _NO_AUGMENT


def augment_ops(
    recipe: ImageRecipe, dataset: Dataset, *, uses_masks: bool = False
) -> list[Op | SourceOp]:
    """All steps of the active `Augment` but its `scale`, which each recipe reads in its own way."""
    augment, contents = active_augment(recipe), contents_of(dataset)
    masks_for = f"{type(recipe).__name__}'s masks" if uses_masks else None
    ops: list[Op | SourceOp] = []
    if augment.transform is not None:
        ops.append(Transform(augment.transform, masks_for))
    elif masks_for:
        require_masks(contents, masks_for)
    if augment.copy_paste:
        ops.append(CopyPaste(contents, augment.copy_paste))
    if augment.color:
        ops.append(ColorJitter(augment.color))
    return [*ops, Flip(augment.flip)] if augment.flip else ops


def bind_padding(
    recipe: ImageRecipe,
    dataset: Dataset,
    max_instances: int | None,
    is_padded: NDArray[np.bool_] | bool,
) -> Padding:
    """`is_padded` says which of the dataset's objects can appear in the recipe's padded outputs."""
    contents = contents_of(dataset)
    items = contents.objects.groups()
    counts = np.bincount(items[np.broadcast_to(is_padded, len(items))], minlength=len(dataset))
    if max_instances is not None and (crowded := np.count_nonzero(counts > max_instances)):
        warn(
            f"{crowded:,} item(s) have more than max_instances={max_instances} objects, up to "
            f"{counts.max():,} in {contents.name(int(counts.argmax()))}. Padded outputs "
            "keep the first ones, and loader.stats.overflow counts the rest. Leave max_instances "
            "out to keep them all."
        )
    pastes = math.ceil(active_augment(recipe).copy_paste)
    largest = int(np.diff(contents.objects.offsets).max(initial=1)) + pastes
    usual = int(np.quantile(counts, 0.99, method="lower")) if len(counts) else 0
    return Padding(max_instances or largest, max_instances is not None, usual)


def bind_classes(dataset: Dataset, scheme: str) -> NDArray[np.int64]:
    """The class id that is written for each dense label."""
    if scheme != "source":
        return np.arange(len(dataset.classes), dtype=np.int64) + (scheme == "from_one")
    for name, class_id in zip(dataset.classes, dataset.class_ids.tolist(), strict=True):
        if not 0 <= class_id < 2**31:
            raise ArgumentError(
                f"class_ids='source' needs ids from 0 to 2^31 - 1, since negative values mark "
                f"background and padding, but {name!r} has the id {class_id}. Use 'dense'."
            )
    return dataset.class_ids

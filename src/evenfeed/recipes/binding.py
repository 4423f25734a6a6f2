"""The parts of a pipeline that recipes take from their dataset and their common arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.source import require_masks
from evenfeed.ops.augment import Augment
from evenfeed.ops.augment_steps import ColorJitter, Mirror
from evenfeed.ops.base import Setting
from evenfeed.ops.copy_paste import CopyPaste, Paster
from evenfeed.ops.lists import OpList, images_per_row, steps_of
from evenfeed.ops.scale_jitter import FitToSides, FitToSize
from evenfeed.ops.transform import Apply, Transform
from evenfeed.ops.turns import Flip
from evenfeed.pipeline.draft import Cuts, Op, Step
from evenfeed.pipeline.drafting import Ops
from evenfeed.pipeline.frame import Frame
from evenfeed.pipeline.image_format import ImageFormat
from evenfeed.pipeline.outputs import Target
from evenfeed.pipeline.padding import Padding
from evenfeed.pipeline.placement import Pair
from evenfeed.recipes.base import ImageRecipe
from evenfeed.targets.every_mask import EveryMask
from evenfeed.targets.image_info import ImageInfo, Matrix

_NO_AUGMENT = Augment(flip=0, scale=(1, 1))
_FORMAT_ARGUMENTS = ("dtype", "channels_first", "mean", "std", "fill")
# A bilinear sample skips pixels, and so aliases, where an image shrinks to under half.
_FILTERS_BELOW = 0.5


def active_augment(recipe: ImageRecipe) -> Augment:
    """The `Augment` that the recipe's mode applies. Under a list of ops, it does nothing."""
    is_active = isinstance(recipe.augment, Augment) and recipe.mode == "train"
    return recipe.augment if is_active else _NO_AUGMENT  # type: ignore[return-value]


def active_list(recipe: ImageRecipe) -> OpList | None:
    """The list of ops that the recipe's mode applies, if it has one."""
    return recipe.augment if isinstance(recipe.augment, tuple) and recipe.mode == "train" else None


def has_function(recipe: ImageRecipe) -> bool:
    """Whether a user's function edits the samples, and so may supply what the dataset lacks."""
    ops = active_list(recipe) or ()
    return active_augment(recipe).transform is not None or any(isinstance(op, Apply) for op in ops)


def bind_ops(
    recipe: ImageRecipe,
    dataset: Dataset,
    frames: Sequence[Frame],
    fit: Op | None = None,
    *,
    uses_masks: bool = False,
    uses_boxes: bool = True,
    is_oriented: bool = False,
    background: int | None = None,
) -> Ops:
    """The recipe's augmentation, and then `fit`: by default, into the frame at the drawn scale."""
    ops, contents = active_list(recipe), contents_of(dataset)
    masks_for = f"{type(recipe).__name__}'s masks" if uses_masks else None
    fit = fit or FitToSize(active_augment(recipe).scale)
    cuts = Cuts(uses_masks, not uses_boxes, outlines_decide=is_oriented, background=background)
    masks = contents.objects.masks
    # Oriented boxes of four points are cut without being drawn.
    is_drawn = masks.is_present & ~masks.four_cornered() if is_oriented else masks.is_present
    reads_masks = uses_masks or (uses_boxes and bool(is_drawn.any()))
    if ops is None:
        steps = [*augment_steps(recipe, dataset, masks_for), fit]
        return Ops(steps, frames, cuts, reads_masks) if is_oriented else Ops(steps, frames)
    if masks_for and not has_function(recipe):
        require_masks(contents, masks_for)
    exact_fit = FitToSize() if isinstance(fit, FitToSides) else fit
    steps = steps_of(ops, Setting(contents, exact_fit, masks_for=masks_for))
    return Ops([*steps, fit], frames, cuts, reads_masks)


def augment_steps(
    recipe: ImageRecipe, dataset: Dataset, masks_for: str | None = None
) -> list[Step]:
    """All steps of the active `Augment` but its `scale`, which each recipe reads in its own way."""
    augment, contents = active_augment(recipe), contents_of(dataset)
    steps: list[Step] = []
    if augment.transform is not None:
        steps.append(Transform(augment.transform, masks_for))
    elif masks_for:
        require_masks(contents, masks_for)
    if augment.copy_paste:
        steps.append(Paster(contents, augment.copy_paste))
    if augment.color:
        steps.append(ColorJitter(augment.color))
    return [*steps, Mirror(augment.flip)] if augment.flip else steps


def image_format(recipe: ImageRecipe, size: Pair | None, **fixed: Any) -> ImageFormat:
    """From those of `dtype`, `channels_first`, `mean`, `std` and `fill` that the recipe has."""
    given = {name: getattr(recipe, name) for name in _FORMAT_ARGUMENTS if hasattr(recipe, name)}
    # An image in the corner is the Model Garden's case, whose pixels have no filter.
    if active_list(recipe) is not None or getattr(recipe, "fit", "corner") != "corner":
        given["filters_below"] = _FILTERS_BELOW
    return ImageFormat(size, **given | fixed)


def geometry_target(recipe: ImageRecipe) -> Target:
    """What says where each row's image went."""
    return ImageInfo() if active_list(recipe) is None else Matrix()


def require_every_mask(recipe: ImageRecipe, dataset: Dataset, boxes_only: str) -> Target:
    """Refuse at once what the dataset shows. The target refuses the rest, at its row."""
    contents, target = contents_of(dataset), EveryMask(boxes_only)
    objects = contents.objects
    items = objects.groups()[~(objects.masks.is_present | objects.is_crowd)]
    if len(items) and not has_function(recipe):
        first = contents.name(int(items[0]))
        raise DataError(target.refusal(f"{len(items):,} object(s), the first in {first}, have"))
    return target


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
    crowded = max_instances and np.count_nonzero(counts > max_instances)
    if crowded:
        warn(
            f"{crowded:,} item(s) have more than max_instances={max_instances} objects, up to "
            f"{counts.max():,} in {contents.name(int(counts.argmax()))}. Padded outputs "
            "keep the first ones, and loader.stats.overflow counts the rest. Leave max_instances "
            "out to keep them all."
        )
    ops = active_list(recipe)
    pastes = active_augment(recipe).copy_paste + sum(
        op.count for op in ops or () if isinstance(op, CopyPaste)
    )
    images = images_per_row(ops or ())
    largest = images * int(np.diff(contents.objects.offsets).max(initial=1)) + math.ceil(pastes)
    usual = images * int(np.quantile(counts, 0.99, method="lower")) if len(counts) else 0
    is_asked = max_instances is not None
    return Padding(max_instances or largest, is_asked, usual, not crowded, ops is not None)


def bind_keypoints(recipe: ImageRecipe, dataset: Dataset) -> int:
    """Their number for each object, once it is sure that the recipe can output them."""
    contents = contents_of(dataset)
    skeleton = contents.skeleton
    if skeleton is None:
        raise DataError(
            f"Keypoints were asked for, but {contents.origin} has none. For COCO, load the "
            "person_keypoints file; for YOLO, put kpt_shape in the data.yaml."
        )
    if not skeleton.names or np.isnan(contents.objects.keypoints).any():
        raise DataError(skeleton.fault)
    flips = [op for op in active_list(recipe) or () if isinstance(op, Flip) and op.until != 0]
    mirrors = active_augment(recipe).flip or any(op.horizontal or op.vertical for op in flips)
    if mirrors and skeleton.flip_order is None:
        raise ArgumentError(
            f"The recipe mirrors images, but {contents.origin} does not say which of its "
            f"{len(skeleton.names)} keypoints then change places. Pass load_dataset(..., "
            "flip_order=[0, 2, 1, ...]), with each point's twin or its own number, or do not flip."
        )
    return len(skeleton.names)


def bind_classes(dataset: Dataset, scheme: str) -> NDArray[np.int64]:
    """The class id that is written for each dense label."""
    if scheme != "source":
        return np.arange(len(dataset.classes), dtype=np.int64) + (scheme == "from_one")
    class_ids = contents_of(dataset).source_class_ids
    for name, class_id in zip(dataset.classes, class_ids.tolist(), strict=True):
        if not 0 <= class_id < 2**31:
            raise ArgumentError(
                f"class_ids='source' needs ids from 0 to 2^31 - 1, since negative values mark "
                f"background and padding, but {name!r} has the id {class_id}. Use 'dense'."
            )
    return class_ids

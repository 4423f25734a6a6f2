"""The parts of a pipeline that recipes take from their dataset and their common arguments."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.source import require_masks
from evenfeed.ops import Albumentations, Apply, CopyPaste, Erase, MirrorPaste
from evenfeed.ops.albumentations import unmoved_by
from evenfeed.ops.erase import with_noise
from evenfeed.ops.lists import ordered_ops, with_fit
from evenfeed.plan.augmentation import Augmentation, images_per_row
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.frame import Frame
from evenfeed.plan.op import Op, mirrors
from evenfeed.recipes.bands import usable_ops
from evenfeed.recipes.base import ImageRecipe, PaddedRecipe
from evenfeed.recipes.pipeline import Padding, Pipeline
from evenfeed.render.image_format import ImageFormat
from evenfeed.targets.base import Target
from evenfeed.targets.image_info import Geometry
from evenfeed.targets.objects import MaskCheck, refuse_mirror

NO_SLIVERS = BoxRule(min_side=0.01)
"""A sliver can lose its size when a model rescales it in float32, and torchvision then raises."""


def active_ops(recipe: ImageRecipe, *, crops: bool = False) -> list[Op]:
    """Those that the recipe's mode applies, in order. `crops` is as for `ordered_ops`."""
    return ordered_ops(recipe.augment if recipe.mode == "train" else None, crops=crops)


def has_function(recipe: ImageRecipe) -> bool:
    """Whether a user's function edits the samples, and so may supply what the dataset lacks."""
    return any(isinstance(op, Apply) for op in active_ops(recipe))


def make_pipeline(
    recipe: ImageRecipe,
    dataset: Dataset,
    frames: Sequence[Frame],
    image: ImageFormat,
    targets: Sequence[Target],
    *,
    boxes: BoxRule | None = None,
    boxes_only: str | None = None,
    has_source_id: bool = True,
    **settings: Any,
) -> Pipeline:
    """With the recipe's ops, and the target that says where each image went.

    `boxes` and `settings` are the fields of a `Pipeline`, and `boxes_only` is as for `MaskCheck`.
    """
    contents = contents_of(dataset)
    ops = usable_ops(recipe, active_ops(recipe, crops=frames[0].fit == "crop"), contents)
    ops = with_fit(ops, frames[0])
    ops = [with_noise(op, image) if isinstance(op, Erase) else op for op in ops]
    has_masks = bool(boxes) and any(target.uses_masks for target in targets)
    if boxes:
        _refuse_unmoved(ops, "boxes")
        boxes = replace(boxes, reads_files=has_masks)
    # A filter needs twice the pixels that it gives. Without one, the decoder must not act as one.
    oversampling = 2 * image.filters_below or math.inf
    augmentation = Augmentation(ops, contents, frames, oversampling)
    if has_masks:
        targets = [_checked_masks(recipe, contents, boxes_only), *targets]
    targets = [Geometry(augmentation.motion, has_source_id), *targets]
    return Pipeline(augmentation, image, targets, boxes, has_masks=has_masks, **settings)


def _refuse_unmoved(ops: Sequence[Op], label: str) -> None:
    for op in (op for op in ops if isinstance(op, Albumentations) and op.until != 0):
        if fault := unmoved_by(op).get(label):
            raise ArgumentError(
                f"Albumentations' {fault} cannot move {label}, which the recipe outputs. Leave "
                "that out, or use ef.ops.Affine or ef.ops.Warp, which move every label."
            )


def _checked_masks(recipe: ImageRecipe, contents: Contents, boxes_only: str | None) -> Target:
    """Refuse at once what the dataset shows. The target refuses the rest, at its row."""
    objects, asked = contents.objects, f"{type(recipe).__name__}'s masks"
    if has_function(recipe):
        return MaskCheck(None if objects.masks.has_any else asked, boxes_only)
    require_masks(contents, asked)
    check = MaskCheck(None, boxes_only)
    is_unmasked = ~(objects.masks.is_present | objects.is_crowd)
    if boxes_only and len(items := objects.groups()[is_unmasked]):
        first = contents.name(int(items[0]))
        raise DataError(check.refusal(f"{len(items):,} object(s), the first in {first}, have"))
    return check


def bind_padding(recipe: PaddedRecipe, dataset: Dataset, is_padded: ArrayLike) -> Padding:
    """`is_padded` says which of the dataset's objects can appear in the recipe's padded outputs."""
    contents, max_instances = contents_of(dataset), recipe.max_instances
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
    ops = active_ops(recipe)
    pastes, images = sum(op.count for op in ops if isinstance(op, CopyPaste)), images_per_row(ops)
    if any(isinstance(op, MirrorPaste) and mirrors(op, contents) for op in ops):
        images, pastes = 2 * images, 2 * math.ceil(pastes)
    largest = images * int(np.diff(contents.objects.offsets).max(initial=1)) + math.ceil(pastes)
    usual = images * int(np.quantile(counts, 0.99, method="lower")) if len(counts) else 0
    return Padding(max_instances or largest, bool(max_instances), usual, not crowded, images > 1)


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
    _refuse_unmoved(ops := active_ops(recipe), "keypoints")
    if skeleton.flip_order is None and any(mirrors(op, contents) for op in ops if op.until != 0):
        refuse_mirror(contents)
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

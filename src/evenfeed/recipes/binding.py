"""The parts of a pipeline that recipes take from their dataset and their common arguments."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.source import require_masks
from evenfeed.ops import Albumentations, Apply, CopyPaste, Erase, MirrorPaste
from evenfeed.ops.albumentations import unmoved_by
from evenfeed.ops.erase import with_noise
from evenfeed.ops.lists import ordered_ops, with_fit
from evenfeed.plan.augmentation import Augmentation, images_per_row
from evenfeed.plan.frame import Frame
from evenfeed.plan.op import Op, mirrors
from evenfeed.recipes.bands import usable_ops
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.image_format import ImageFormat
from evenfeed.targets.base import Target
from evenfeed.targets.every_mask import EveryMask, SomeMasks
from evenfeed.targets.image_info import Geometry
from evenfeed.targets.keypoints import refuse_mirror
from evenfeed.targets.padding import Padding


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
    has_source_id: bool = True,
    **settings: Any,
) -> Pipeline:
    """With the recipe's ops, and the target that says where each image went.

    `settings` are the other fields of a `Pipeline`.
    """
    contents, asked = contents_of(dataset), f"{type(recipe).__name__}'s masks"
    ops = usable_ops(recipe, active_ops(recipe, crops=frames[0].fit == "crop"), contents)
    ops = [
        with_noise(op, image) if isinstance(op, Erase) else op for op in with_fit(ops, frames[0])
    ]
    if settings.get("boxes"):
        _refuse_unmoved(ops, "boxes")
        settings["boxes"] = replace(settings["boxes"], reads_files=bool(settings.get("has_masks")))
    # A filter needs twice the pixels that it gives. Without one, the decoder must not act as one.
    oversampling = 2 * image.filters_below or math.inf
    augmentation = Augmentation(ops, contents, frames, oversampling)
    checks: list[Target] = []
    if settings.get("has_masks") and not has_function(recipe):
        require_masks(contents, asked)
    elif settings.get("has_masks") and not contents.objects.masks.has_any:
        checks.append(SomeMasks(asked))
    geometry = Geometry(augmentation.motion, has_source_id)
    return Pipeline(augmentation, image, [geometry, *checks, *targets], **settings)


def _refuse_unmoved(ops: Sequence[Op], label: str) -> None:
    for op in ops:
        if (
            isinstance(op, Albumentations)
            and op.until != 0
            and (fault := unmoved_by(op).get(label))
        ):
            raise ArgumentError(
                f"Albumentations' {fault} cannot move {label}, which the recipe outputs. Leave "
                "that out, or use ef.ops.Affine or ef.ops.Warp, which move every label."
            )


def require_every_mask(recipe: ImageRecipe, dataset: Dataset, boxes_only: str) -> Target:
    """Refuse at once what the dataset shows. The target refuses the rest, at its row."""
    contents, target = contents_of(dataset), EveryMask(boxes_only)
    objects = contents.objects
    if not has_function(recipe):
        require_masks(contents, f"{type(recipe).__name__}'s masks")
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
    ops = active_ops(recipe)
    pastes, images = sum(op.count for op in ops if isinstance(op, CopyPaste)), images_per_row(ops)
    if any(isinstance(op, MirrorPaste) and mirrors(op, contents) for op in ops):
        images *= 2
    largest = images * int(np.diff(contents.objects.offsets).max(initial=1)) + math.ceil(pastes)
    usual = images * int(np.quantile(counts, 0.99, method="lower")) if len(counts) else 0
    is_asked = max_instances is not None
    return Padding(max_instances or largest, is_asked, usual, not crowded, images > 1)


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

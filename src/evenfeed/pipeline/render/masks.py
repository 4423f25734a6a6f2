"""The masks of a plan's objects, moved as their layer's pixels are."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from evenfeed.pipeline.plan import Plan
from evenfeed.pipeline.render.mask_sampling import crop_into, resize_masks_into
from evenfeed.pipeline.render.mask_warp import warp_masks_into

# A crop's outermost samples lie on its float32 box, which may be on the very edge of the view.
_CROP_SLACK = 0.01


def write_masks(
    masks: NDArray[np.uint8],
    plan: Plan,
    row: int,
    objects: NDArray[np.int64],
    stride: tuple[float, float] = (1, 1),
) -> NDArray[np.bool_]:
    """Overwrite `masks` [slots, height, width] with those of the first `objects`, then zeros.

    Each value stands for `stride` pixels along each axis, and is sampled at their centre. Returns
    which slots have a mask.
    """
    placement, has_mask = plan.placements.each[row], np.zeros(len(masks), bool)
    # A plain resize gives the seam between two masks to both, as the Model Garden does.
    may_resize = stride == (1, 1) and not plan.is_of_list
    for slots, layers, patches in plan.masks(objects[: len(masks)]):
        if may_resize and placement and placement.is_whole and min(placement.offset) >= 0:
            resize_masks_into(masks[slots], patches, placement)
        else:
            grids, sizes = np.empty((len(patches), 2, 2)), plan.layers.size
            grids[:, 0], grids[:, 1] = np.divide(stride, 2), stride
            warps = plan.placements.warps()
            warp_masks_into(masks[slots], patches, layers, grids, sizes, warps, binary=True)
        has_mask[slots] = [patch is not None for patch in patches]
    masks[len(objects) :] = 0
    return has_mask


def write_crops(
    outputs: Sequence[NDArray[np.float32]],
    plan: Plan,
    row: int,
    objects: NDArray[np.int64],
    boxes: NDArray[np.float32],
    *,
    compat: bool,
    binary: bool = False,
) -> NDArray[np.bool_]:
    """Sample each of the n `objects` over its box, into each of `outputs` [n or more, m, m].

    `crop_into` describes the samples. Returns which objects have a mask; the others get zeros.
    """
    placement, has_mask = plan.placements.each[row], np.zeros(len(objects), bool)
    for slots, layers, patches in plan.masks(objects):
        for crops in outputs:
            if placement and placement.is_whole:
                crop_into(
                    crops[slots], patches, boxes[slots], placement, compat=compat, binary=binary
                )
            else:
                warp = partial(warp_masks_into, binary=binary, slack=_CROP_SLACK)
                grids = _crop_grids(boxes[slots].astype(np.float64), crops.shape[1])
                warp(
                    crops[slots], patches, layers, grids, plan.layers.size, plan.placements.warps()
                )
        has_mask[slots] = [patch is not None for patch in patches]
    return has_mask


def _crop_grids(boxes: NDArray[np.float64], side: int) -> NDArray[np.float64]:
    """The outermost samples lie on the box's edges, and a single one in its middle."""
    first, extents = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    return np.stack([first + extents / 2 * (side == 1), extents / max(side - 1, 1)], axis=1)

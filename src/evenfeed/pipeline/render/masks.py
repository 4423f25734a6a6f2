"""The masks of a plan's objects, moved as their layer's pixels are."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.pipeline.placement import VISIBLE
from evenfeed.pipeline.plan import Plan
from evenfeed.pipeline.render.mask_sampling import crop_into, resize_masks_into
from evenfeed.pipeline.render.warp import warp_masks_into


def write_masks(
    masks: NDArray[np.uint8], plan: Plan, row: int, objects: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Overwrite `masks` [slots, height, width] with those of the first `objects`, then zeros.

    Returns which slots have a mask.
    """
    placement, has_mask = plan.placements.each[row], np.zeros(len(masks), bool)
    for slots, layer, patches in plan.masks(objects[: len(masks)]):
        if placement and placement.is_whole:
            resize_masks_into(masks[slots], patches, placement)
        else:
            height, width = plan.placements.pairs[row, VISIBLE].tolist()
            centres = np.tile([0.5, 0.5, height - 0.5, width - 0.5], (len(patches), 1))
            warp_masks_into(
                masks[slots], patches, centres, (height, width), plan.layers, layer, True
            )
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
    for slots, layer, patches in plan.masks(objects):
        for crops in outputs:
            if placement and placement.is_whole:
                crop_into(
                    crops[slots], patches, boxes[slots], placement, compat=compat, binary=binary
                )
            else:
                sides = crops.shape[1], crops.shape[2]
                warp_masks_into(
                    crops[slots], patches, boxes[slots], sides, plan.layers, layer, binary
                )
        has_mask[slots] = [patch is not None for patch in patches]
    return has_mask

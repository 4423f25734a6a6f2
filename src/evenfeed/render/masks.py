"""The masks and label maps of a plan's rows, moved as their layers' pixels are."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.data.masks.patches import Patch
from evenfeed.data.sources import Blame, Sources
from evenfeed.plan.plan import Plan
from evenfeed.render.map_warp import warp_map_into
from evenfeed.render.mask_warp import warp_masks_into

# A crop's outermost samples lie on its float32 box, which may be on the very edge of the view.
_CROP_SLACK = 0.01

Cropper = Callable[
    [NDArray[float32], Sequence[Patch | None], Plan, NDArray[np.int64], NDArray[float32], bool],
    None,
]
"""A function like `crop_into`."""


def write_masks(
    masks: NDArray[np.uint8],
    plan: Plan,
    sources: Sources,
    objects: NDArray[np.int64],
    stride: tuple[float, float] = (1, 1),
) -> NDArray[np.bool_]:
    """Overwrite `masks` [slots, height, width] with those of the first `objects`, then zeros.

    Each value stands for `stride` pixels along x and y, and is sampled at their centre. Returns
    which slots have a mask.
    """
    (layers, *owners), has_mask = plan.owners(objects[: len(masks)]), np.zeros(len(masks), bool)
    grids = np.empty((len(layers), 2, 2))
    grids[:] = (stride[0] / 2, stride[1] / 2), stride
    for part, patches in sources.masks(*owners):
        warp_masks_into(masks[part], patches, layers[part], grids[part], plan.views, binary=True)
        has_mask[part] = [patch is not None for patch in patches]
    masks[len(objects) :] = 0
    return has_mask


def write_crops(
    outputs: Sequence[NDArray[float32]],
    plan: Plan,
    sources: Sources,
    objects: NDArray[np.int64],
    boxes: NDArray[float32],
    crop: Cropper,
    *,
    binary: bool = False,
) -> NDArray[np.bool_]:
    """Sample each of the n `objects` over its box, into each of `outputs` [n or more, m, m].

    Returns which objects have a mask; the others get zeros.
    """
    (layers, *owners), has_mask = plan.owners(objects), np.zeros(len(objects), bool)
    for part, patches in sources.masks(*owners):
        for crops in outputs:
            crop(crops[part], patches, plan, layers[part], boxes[part], binary)
        has_mask[part] = [patch is not None for patch in patches]
    return has_mask


def crop_into(
    crops: NDArray[float32],
    patches: Sequence[Patch | None],
    plan: Plan,
    layers: NDArray[np.int64],
    boxes: NDArray[float32],
    binary: bool,
) -> None:
    """Overwrite `crops` [n, m, m] with samples whose outermost lie on the edges of `boxes` [n, 4].

    A single sample lies in the middle. `binary` gives only 0 and 1.
    """
    grids, side = boxes.reshape(-1, 2, 2).astype(np.float64), crops.shape[1]
    grids[:, 1] = (grids[:, 1] - grids[:, 0]) / max(side - 1, 1)
    if side == 1:
        grids[:, 0] += grids[:, 1] / 2
    warp_masks_into(crops, patches, layers, grids, plan.views, binary=binary, slack=_CROP_SLACK)


def write_label_map(
    target: NDArray[np.int64],
    plan: Plan,
    sources: Sources,
    row: int,
    ignore: int,
    background: int | None = None,
) -> NDArray[np.int64]:
    """Overwrite `target` [height, width], with `ignore` for void and padding. Returns its classes.

    `background` is as for `Source.label_map`, and is not among those classes. One layer's map is
    held at a time.
    """
    views, is_seen = plan.views, np.zeros(len(sources.contents.classes) + 2, bool)
    shown = [n for n in plan.layers_of[row] if views.areas[n] and plan.layers.stage[n] < 0]
    for layer in shown:
        with Blame(source := sources[plan.layers.image[layer]]):
            classes = source.label_map(background)
        geometry = views.borders[layer], views.inverses[layer]
        warp_map_into(target, is_seen, classes, geometry, ignore, pads=layer == shown[0])
    if not shown:
        target.fill(ignore)
    return is_seen[1:-1].nonzero()[0]

"""The masks and label maps of a plan's rows, moved as their layers' pixels are."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.data.masks.patches import Packed, Patch, pack, unpack
from evenfeed.data.sources import Blame, Sources
from evenfeed.plan.layers import STENCIL, Layers, Views
from evenfeed.plan.plan import Plan
from evenfeed.render.map_warp import warp_map_into
from evenfeed.render.mask_warp import warp_masks_into, warp_patches

# A crop's outermost samples lie on its float32 box, which may be on the very edge of the view.
_CROP_SLACK = 0.01

Cropper = Callable[
    [NDArray[float32], Sequence[Patch | None], Plan, NDArray[np.int64], NDArray[float32], bool],
    None,
]
"""A function like `crop_into`."""


def draw_stencils(layers: Layers, views: Views, sources: Sources, numbers: Iterable[int]) -> None:
    """Draw those of these layers on the canvas, unless they are there."""
    for layer in numbers:
        if (stencil := layers.stencil[layer]) is None or views.covers[1][layer, STENCIL]:
            continue
        holes, pastes = views.covers  # Neither takes anything from the stencil itself.
        whole = views._replace(covers=(holes[:, :0].copy(), np.zeros_like(pastes)))
        own, patches = np.full(len(stencil.objects), layer), []
        for part, masks in sources.masks(layers.image[own], stencil.objects):
            patches += unpack(warp_patches(pack(masks), own[part], (1.0, 1.0), whole))
        patches = [patch for patch in patches if patch.pixels.size]
        x0, y0, x1, y1 = zip(*[patch.box for patch in patches] or [(0, 0, 0, 0)], strict=True)
        left, top = min(x0), min(y0)
        stencil.drawings.append(union := np.zeros((max(y1) - top, max(x1) - left), np.uint8))
        for pixels, down, across in patches:
            union[Patch(pixels, down - top, across - left).window] |= pixels
        pastes[layer, STENCIL:] = union.ctypes.data, *union.shape, top, left


def _drawn(
    plan: Plan, sources: Sources, objects: NDArray[np.int64]
) -> Iterator[tuple[slice, list[Patch | None], NDArray[np.int64]]]:
    """Parts of these objects of one row, each with its masks and their layers."""
    layers, *owners = plan.owners(objects)
    if len(objects) and plan.has_stencils:
        row = plan.layers.offsets.searchsorted(layers[0], "right") - 1
        draw_stencils(plan.layers, plan.views, sources, plan.layers_of[row])
    for part, patches in sources.masks(*owners):
        yield part, patches, layers[part]


def packed_masks(
    plan: Plan, sources: Sources, objects: NDArray[np.int64], stride: tuple[float, float] = (1, 1)
) -> Packed:
    """The masks of these objects of one row, as `warp_patches` gives them."""
    parts = [
        warp_patches(pack(patches), layers, (float(stride[0]), float(stride[1])), plan.views)
        for _, patches, layers in _drawn(plan, sources, objects)
    ]
    if len(parts) == 1:
        return parts[0]
    pixels, places = zip(*parts, pack([]), strict=True)
    return np.concatenate(pixels), np.concatenate(places)


def masks_on_canvas(plan: Plan, sources: Sources, objects: NDArray[np.int64]) -> list[Patch | None]:
    """The same as patches, with None for an object that has no mask."""
    patches = unpack(packed_masks(plan, sources, objects))
    own = zip(patches, plan.objects.masks[objects].is_present, strict=True)
    return [Patch.around(*patch) if has_mask else None for patch, has_mask in own]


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
    has_mask, grids = np.zeros(len(masks), bool), np.empty((len(masks), 2, 2))
    grids[:] = (stride[0] / 2, stride[1] / 2), stride
    for part, patches, layers in _drawn(plan, sources, objects[: len(masks)]):
        warp_masks_into(masks[part], patches, layers, grids[part], plan.views, binary=True)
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
    has_mask = np.zeros(len(objects), bool)
    for part, patches, layers in _drawn(plan, sources, objects):
        for crops in outputs:
            crop(crops[part], patches, plan, layers, boxes[part], binary)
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
    held at a time. Where images are blended, the map is that of the heavier.
    """
    views, is_seen = plan.views, np.zeros(len(sources.contents.classes) + 2, bool)
    layers, own = plan.layers, plan.layers_of[row]
    shown = [n for n in own if views.areas[n] and layers.stage[n] < 0 and layers.weight[n] >= 0.5]
    draw_stencils(layers, views, sources, shown)
    for layer in shown:
        with Blame(source := sources[layers.image[layer]]):
            classes = source.shared_map(background)
        if not (target.flags.c_contiguous and target.ndim == classes.ndim == 2 and classes.size):
            raise ValueError(f"{target.shape} and {classes.shape} are not both label maps")
        warp_map_into(target, is_seen, classes, views, layer, ignore, layer == shown[0])
    if not shown:
        target.fill(ignore)
    return is_seen[1:-1].nonzero()[0]

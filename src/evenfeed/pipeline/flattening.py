"""A row of a draft as a new source, for a step that needs its pixels."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.store import Masks
from evenfeed.data.source import Source
from evenfeed.images.decoding import refuse_oversize
from evenfeed.pipeline.boxes import BoxRule
from evenfeed.pipeline.draft import Draft
from evenfeed.pipeline.image_format import ImageFormat
from evenfeed.pipeline.keypoints import moved_keypoints
from evenfeed.pipeline.oriented_boxes import corners_of, four_corners, oriented_boxes
from evenfeed.pipeline.plan import Plan
from evenfeed.pipeline.render.label_maps import write_label_map
from evenfeed.pipeline.render.mask_warp import warp_masks_into

_EVERY_BOX = BoxRule(sets_crowds_aside=False)


def flatten(draft: Draft, image: ImageFormat) -> tuple[Source, NDArray[np.float64]]:
    """The canvas of a draft of one row with its objects, and the matrix from its item to there.

    `image` is the recipe's format, whose fill shows where no layer does.
    """
    image, size = image.as_bytes(), tuple(draft.canvas[0].tolist())
    refuse_oversize(size, f"The canvas that the ops make of {draft.layers.source[0].name}")
    plan = Plan(draft, image.placements(draft), _EVERY_BOX)
    pixels = np.empty((*size, 3), np.uint8)
    image.render(pixels, plan, 0, plan.pictures(0), [])

    rows, boxes = plan.placed.objects, plan.placed.boxes[:, [1, 0, 3, 2]].astype(np.float64)
    if draft.cuts and draft.cuts.keeps_all:
        every_box = np.zeros_like(plan.objects.boxes)
        every_box[rows] = boxes
        rows, boxes = np.arange(len(every_box)), every_box
    stale_masks = max(source.stale_masks for source in plan.sources)
    patches = [None] * len(rows) if stale_masks else _masks_on_canvas(plan, rows, size)
    keeps_corners = draft.cuts and draft.cuts.outlines_decide and not draft.cuts.masks_decide
    corners = _corners_on_canvas(plan) if keeps_corners and not stale_masks else None
    objects = replace(
        plan.objects.take(rows, np.array([0, len(rows)], np.int64)),
        boxes=boxes,
        area=(boxes[:, 2:] - boxes[:, :2]).prod(axis=1),
        masks=Masks.drawn(patches, corners),
    )
    if objects.keypoints.size:
        objects.keypoints = moved_keypoints(plan, rows)
    flat = plan.sources[0].edited(pixels, objects, "", stale_masks)
    flat.are_boxes_moved = any(source.are_boxes_moved for source in plan.sources)
    flat.stale_keypoints = max(source.stale_keypoints for source in plan.sources)
    flat.stale_map = max(source.stale_map for source in plan.sources)
    has_map = flat.contents.label_maps or any(each.own_map is not None for each in plan.sources)
    if has_map and not flat.stale_map:
        write_label_map(classes := np.empty(size, np.int64), plan, 0, -1)
        flat.own_map = classes.astype(np.int16)
    if draft.cuts and draft.cuts.background is not None and not (stale_masks or flat.stale_map):
        write_label_map(classes := np.empty(size, np.int64), plan, 0, -1, draft.cuts.background)
        flat.is_void = classes < 0
    return flat, plan.matrices()[0]


def _corners_on_canvas(plan: Plan) -> dict[int, NDArray[np.float64]]:
    """By their place among the placed objects, the oriented boxes that stand for no other mask."""
    corners = corners_of(oriented_boxes(plan, slice(None), is_cut=True))
    others = four_corners(plan, plan.placed.objects)[1]
    return {n: corners[n] for n in np.delete(np.arange(len(corners)), others).tolist()}


def _masks_on_canvas(
    plan: Plan, objects: NDArray[np.int64], size: tuple[int, ...]
) -> list[Patch | None]:
    return [
        patch and _on_canvas(patch, layer, plan, size)
        for _, layers, patches in plan.masks(objects)
        for layer, patch in zip(layers.tolist(), patches, strict=True)
    ]


def _on_canvas(patch: Patch, layer: int, plan: Plan, size: tuple[int, ...]) -> Patch:
    x0, y0, x1, y1 = patch.box
    corners = plan.layers.matrix[layer, :2] @ [[y0, y0, y1, y1], [x0, x1, x0, x1], [1] * 4]
    low = np.floor(corners.min(axis=1)).clip(0, size).astype(np.int64)
    high = np.ceil(corners.max(axis=1)).clip(0, size).astype(np.int64)
    mask, grids = np.empty((1, *(high - low)), np.uint8), np.array([[low + 0.5, (1, 1)]])
    layers, warps = np.array([layer]), plan.placements.warps()
    warp_masks_into(mask, [patch], layers, grids, plan.layers.size, warps, binary=True)
    return Patch.around(mask[0], *low.tolist())

"""A row of a draft as a new source, for an op that needs its pixels together with its labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.store import Masks
from evenfeed.data.source import Source
from evenfeed.data.sources import Sources
from evenfeed.loading.pictures import render_bytes
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.draft import Draft, Stage
from evenfeed.plan.keypoints import moved_keypoints
from evenfeed.plan.oriented_boxes import corners_of, oriented_boxes
from evenfeed.plan.plan import Plan, make_plan
from evenfeed.plan.sampling import sampling_of
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.mask_warp import warp_masks_into
from evenfeed.render.masks import write_label_map


def flatten(draft: Draft, stages: Sequence[Stage], pipeline: Pipeline) -> Source:
    """The canvas of a draft of one row with its objects, or its own source if no op has acted."""
    layers, sources = draft.layers, draft.sources
    own = sources.of(layers.image)
    is_moved = (layers.matrix != np.eye(3)).any() or (layers.size != draft.canvas).any()
    if not (len(own) > 1 or is_moved or layers.edges.size or layers.color.any()):
        return own[0]
    # The objects count as whole from here on, so what is cut away is judged now. Their sides are
    # judged in the output.
    is_oriented, draft.min_side = bool(pipeline.boxes and pipeline.boxes.is_oriented), 0.0
    plan = make_plan(draft, stages, BoxRule(sets_crowds_aside=False, is_oriented=is_oriented))
    sampling = sampling_of(layers, plan.views, pipeline.image.filters_below)
    pixels = render_bytes(sampling, plan.canvas, sources, stages, pipeline.image)

    rows, boxes = plan.placed.objects, plan.placed.boxes.astype(np.float64)
    if pipeline.boxes is None:  # The objects are the image's classes, whether in view or not.
        every_box = np.zeros_like(plan.objects.boxes)
        every_box[rows] = boxes
        rows, boxes = np.arange(len(every_box)), every_box
    outdated = {field: cause for source in own for field, cause in source.outdated.items()}
    outdated.pop("boxes", None)
    masks = Masks.drawn([None] * len(rows))
    if "masks" not in outdated:
        keeps_corners = is_oriented and not pipeline.has_masks
        corners = _corners_on_canvas(plan, sources) if keeps_corners else None
        masks = Masks.drawn(_masks_on_canvas(plan, sources, rows), corners)
    objects = replace(
        plan.objects.take(rows, np.array([0, len(rows)], np.int64)),
        boxes=boxes,
        area=(boxes[:, 2:] - boxes[:, :2]).prod(axis=1),
        masks=masks,
    )
    if objects.keypoints.size and (skeleton := sources.contents.skeleton):
        objects.keypoints = moved_keypoints(plan, rows, skeleton.flip_order)
        if skeleton.flip_order is None and (np.linalg.det(layers.matrix) < 0).any():
            outdated["keypoints"] = "it was mirrored, and load_dataset was given no flip_order="
    flat = own[0].edited(pixels, objects)
    flat.outdated, classes = outdated, np.empty(pixels.shape[:2], np.int64)
    has_map = flat.contents.label_maps or any(each.own_map is not None for each in own)
    if has_map and "label_map" not in outdated:
        write_label_map(classes, plan, sources, 0, -1)
        flat.own_map = classes.astype(np.int16)
    if pipeline.background is not None and not outdated.keys() & {"masks", "label_map"}:
        write_label_map(classes, plan, sources, 0, -1, pipeline.background)
        flat.is_void = classes < 0
    return flat


def _corners_on_canvas(plan: Plan, sources: Sources) -> dict[int, NDArray[np.float64]]:
    """By their place among the placed objects, the oriented boxes that stand for no other mask."""
    corners = corners_of(oriented_boxes(plan, sources, slice(None), is_cut=True))
    masks = plan.objects.masks[plan.placed.objects]
    return {
        n: corners[n] for n in np.flatnonzero(masks.four_cornered() | ~masks.is_present).tolist()
    }


def _masks_on_canvas(
    plan: Plan, sources: Sources, objects: NDArray[np.int64]
) -> list[Patch | None]:
    layers, *owners = plan.owners(objects)
    return [
        patch and _on_canvas(patch, layer, plan)
        for part, patches in sources.masks(*owners)
        for layer, patch in zip(layers[part].tolist(), patches, strict=True)
    ]


def _on_canvas(patch: Patch, layer: int, plan: Plan) -> Patch:
    (x0, y0, x1, y1), size = patch.box, plan.canvas[0]
    corners = plan.layers.matrix[layer] @ [[x0, x1, x0, x1], [y0, y0, y1, y1], [1] * 4]
    low, high = np.zeros(2, np.int64), size
    if (corners[2] > 0).all():  # Otherwise a corner lies behind the horizon.
        corners = corners[:2] / corners[2]
        low = np.floor(corners.min(axis=1)).clip(0, size).astype(np.int64)
        high = np.ceil(corners.max(axis=1)).clip(0, size).astype(np.int64)
    mask, grids = np.empty((1, *(high - low)[::-1]), np.uint8), np.array([[low + 0.5, (1, 1)]])
    warp_masks_into(mask, [patch], np.array([layer]), grids, plan.views, binary=True)
    return Patch.around(mask[0], *low[::-1].tolist())

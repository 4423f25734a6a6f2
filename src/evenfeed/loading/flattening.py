"""A row of a draft as a new source, for an op that needs its pixels together with its labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.masks.store import Masks
from evenfeed.data.source import Source
from evenfeed.data.sources import Sources
from evenfeed.loading.pictures import render_canvas
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.draft import Draft, Stage
from evenfeed.plan.keypoints import moved_keypoints
from evenfeed.plan.oriented_boxes import corners_of, oriented_boxes
from evenfeed.plan.plan import Plan, make_plan
from evenfeed.plan.sampling import sampling_of
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.masks import masks_on_canvas, write_label_map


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
    pixels = render_canvas(sampling, 0, plan.canvas[0].tolist(), sources, stages, pipeline.image)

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
        masks = Masks.drawn(masks_on_canvas(plan, sources, rows), corners)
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

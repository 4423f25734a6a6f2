"""The pixels of one row: the pictures that it shows, and its canvas so far as a new source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.checks import MAX_PIXELS
from evenfeed.core.errors import DataError
from evenfeed.data.masks.store import Masks
from evenfeed.data.source import Source
from evenfeed.data.sources import Sources, blame
from evenfeed.images.decoding import refuse_oversize
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.draft import Draft, Stage
from evenfeed.plan.keypoints import moved_keypoints
from evenfeed.plan.oriented_boxes import corners_of, oriented_boxes
from evenfeed.plan.plan import Plan
from evenfeed.plan.sampling import Sampling, sampling_of
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.render.image_format import ImageFormat
from evenfeed.render.masks import draw_stencils, masks_on_canvas, write_label_map


class OtherSizeError(Exception):
    """An image's header gave another size than the decoder, whose word its source now takes."""


def read_pictures(
    sampling: Sampling, row: int, sources: Sources, stages: Sequence[Stage], form: ImageFormat
) -> list[NDArray[Any]]:
    """One for each layer in view: a decoded image, or what a function makes of a stage."""
    layers, pictures = sampling.layers, []
    for layer in sampling.shown[row]:
        source = sources[layers.image.item(layer)]
        if (stage := layers.stage.item(layer)) >= 0:
            own, at, canvas, paint, key = stages[stage]
            picture = render_canvas(own(form.filters_below), at, canvas, sources, stages, form)
            pictures.append(paint(picture, key, source))
            continue
        width, height, reduction, depth = sampling.reads[layer]
        try:
            pixels, size = source.picture(reduction, depth)
        except DataError as error:
            blame(error, source)
            raise
        if size != (height, width):
            raise OtherSizeError
        pictures.append(pixels)
    return pictures


def render_canvas(
    sampling: Sampling,
    row: int,
    size: list[int],
    sources: Sources,
    stages: Sequence[Stage],
    form: ImageFormat,
) -> NDArray[Any]:
    """A row's canvas of `size` as [height, width, bands], padded with the format's fill."""
    width, height = size
    if width * height > MAX_PIXELS:
        name = sources[sampling.layers.image[sampling.layers.offsets[row]]].name
        refuse_oversize((height, width), f"The canvas that the ops make of {name}")
    draw_stencils(sampling.layers, sampling.views, sources, sampling.shown[row])
    pixels = np.empty((height, width, form.channels), form.source_dtype)
    form.plain.render(pixels, sampling, row, read_pictures(sampling, row, sources, stages, form))
    return pixels


def flatten(draft: Draft, stages: Sequence[Stage], pipeline: Pipeline) -> Source:
    """The canvas of a draft of one row with its objects, for an op that needs them together.

    It is the row's own source if no op has acted.
    """
    layers, sources = draft.layers, draft.sources
    own = sources.of(layers.image)
    is_moved = (layers.matrix != np.eye(3)).any() or (layers.size != draft.canvas).any()
    if not (len(own) > 1 or is_moved or layers.edges.size or layers.color.any()):
        return own[0]
    # The objects count as whole from here on, so what is cut away is judged now. Their sides are
    # judged in the output.
    is_oriented, draft.min_side = bool(pipeline.boxes and pipeline.boxes.is_oriented), 0.0
    spares_crowds = bool(pipeline.boxes and pipeline.boxes.sets_crowds_aside)
    rule = BoxRule(sets_crowds_aside=False, spares_crowds=spares_crowds, is_oriented=is_oriented)
    plan = Plan(draft, stages, rule)
    sampling = sampling_of(layers, plan.views, pipeline.image.filters_below)
    pixels = render_canvas(sampling, 0, plan.canvas[0].tolist(), sources, stages, pipeline.image)

    rows, boxes = plan.placed.objects, plan.placed.boxes.astype(np.float64)
    if pipeline.boxes is None:  # The objects are the image's classes, whether in view or not.
        every_box = np.zeros_like(plan.objects.boxes)
        every_box[rows] = boxes
        rows, boxes = np.arange(len(every_box)), every_box
    outdated = {
        field: cause
        for source in own
        for field, cause in source.outdated.items()
        if source.has_any(field)
    }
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
    places = np.flatnonzero(masks.four_cornered() | ~masks.is_present).tolist()
    return {n: corners[n] for n in places}

"""Reading the pictures that a row shows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.checks import MAX_PIXELS
from evenfeed.core.errors import DataError
from evenfeed.data.sources import Sources, blame
from evenfeed.images.decoding import refuse_oversize
from evenfeed.plan.draft import Stage
from evenfeed.plan.sampling import Sampling, sampling_of
from evenfeed.plan.views import views_of
from evenfeed.render.image_format import ImageFormat
from evenfeed.render.masks import draw_stencils


class OtherSizeError(Exception):
    """An image's header gave another size than the decoder, whose word its source now takes."""


def read_pictures(
    sampling: Sampling, row: int, sources: Sources, stages: Sequence[Stage], form: ImageFormat
) -> list[NDArray[np.uint8]]:
    """One for each layer in view: a decoded image, or what a function makes of a stage."""
    layers, pictures = sampling.layers, []
    for layer in sampling.shown[row]:
        source = sources[layers.image.item(layer)]
        if (stage := layers.stage.item(layer)) >= 0:
            own_layers, canvas, paint, key = stages[stage]
            own = sampling_of(own_layers, views_of(own_layers, canvas), form.filters_below)
            pictures.append(paint(render_bytes(own, canvas, sources, stages, form), key, source))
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


def render_bytes(
    sampling: Sampling,
    canvas: NDArray[np.int64],
    sources: Sources,
    stages: Sequence[Stage],
    form: ImageFormat,
) -> NDArray[np.uint8]:
    """The `canvas` [1, 2] of one row as [height, width, bands], padded with the format's fill."""
    width, height = canvas[0].tolist()
    if width * height > MAX_PIXELS:
        name = sources[sampling.layers.image.item(0)].name
        refuse_oversize((height, width), f"The canvas that the ops make of {name}")
    draw_stencils(sampling.layers, sampling.views, sources, sampling.shown[0])
    pixels = np.empty((height, width, form.channels), form.source_dtype)
    form.plain.render(pixels, sampling, 0, read_pictures(sampling, 0, sources, stages, form))
    return pixels

"""Reading the pictures that a row shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.checks import MAX_PIXELS
from evenfeed.core.errors import DataError
from evenfeed.data.sources import Sources, blame
from evenfeed.images.decoding import refuse_oversize
from evenfeed.plan.draft import Stage
from evenfeed.plan.sampling import Sampling
from evenfeed.render.image_format import ImageFormat
from evenfeed.render.masks import draw_stencils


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

"""What the decoder and the pixel kernels are told about each layer."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.plan.geometry import Floats, is_affine, is_level, mapped
from evenfeed.plan.layers import MEAN, Covers, Layers, Views

# Rounding must not decide whether an image is exactly halved, or ends on a whole pixel.
_TOLERANCE = 1e-6
# No bound foresees what a user's matrix does. A picture that it would enlarge by more than this is
# decoded larger.
_MAX_ENLARGEMENT = 1.25


class WarpLayers(NamedTuple):
    """The columns that the warp reads, by layer. The others are as in `Layers` and `Views`.

    Attributes:
        samplers: [layers, 3, 3], from an output pixel's column and row to a column and row of the
            picture that is sampled.
        is_filtered: Whether the warp filters the picture, which it can for a level layer.
        painted: [layers, 2], the range of layers whose pixels a stage's layer shows, or zeros.
        is_smooth: For all layers, whether a pixel on a border is shared by area. Otherwise it goes
            to the layer at its centre, as its label does.
    """

    borders: Floats
    extents: Floats
    covers: Covers
    weight: Floats
    color: Floats
    samplers: Floats
    is_filtered: NDArray[np.bool_]
    painted: NDArray[np.int64]
    is_smooth: bool = False


class Sampling(NamedTuple):
    """How the pixels of some rows are made. A layer's *picture* is its image as it is decoded.

    Attributes:
        shown: By row, the layers whose pixels are in view. No other is decoded.
        reads: By layer, the width and height of its image, the decoder's reduction, and how many
            lines of the image are needed.
        filters: For each turned layer whose picture is filtered before it is sampled, the box in
            that picture, and the size that this gets.
        resizes: [layers, 2, 5]. For x and y: the image's size in the picture's pixels, its resized
            size, the canvas's start in that, how much shows, and 1 for a mirror. The first is 0
            unless the picture is merely resized to whole pixels, and begins in the canvas's corner.
    """

    layers: Layers
    views: Views
    shown: list[list[int]]
    reads: list[list[int]]
    filters: dict[int, tuple[list[float], list[int]]]
    resizes: Floats
    warped: WarpLayers


def sampling_of(
    layers: Layers, views: Views, filters_below: float, *, is_smooth: bool = False
) -> Sampling:
    """A picture is filtered if the canvas has fewer than `filters_below` pixels for each of its."""
    count = len(layers.size)
    reads, sizes, painted = np.zeros((3, count, 2), np.int64)
    windows, samplers = np.zeros((count, 4)), np.zeros((count, 3, 3))
    resizes = np.zeros((count, 2, 5))
    own = views.borders, views.extents, views.covers, layers.weight, layers.color
    warped = WarpLayers(*own, samplers, np.zeros(count, bool), painted, is_smooth)
    columns = layers.size, layers.reduction, layers.stage, layers.is_drawn
    _plan_layers((reads, windows, sizes, resizes), warped, columns, views, filters_below)
    numbers = (layers.is_drawn & (views.areas > 0)).nonzero()[0]
    ends, listed = numbers.searchsorted(layers.offsets).tolist(), numbers.tolist()
    shown = [*map(listed.__getitem__, map(slice, ends, ends[1:]))]
    filtered = sizes[:, 0].nonzero()[0].tolist()
    filters = {n: (windows[n].tolist(), sizes[n].tolist()) for n in filtered}
    whole = np.concatenate([layers.size, reads], axis=1).tolist()
    return Sampling(layers, views, shown, whole, filters, resizes, warped)


@brief_kernel
def _plan_layers(
    results: tuple[NDArray[Any], ...],
    warped: WarpLayers,
    layers: tuple[NDArray[Any], ...],
    views: Views,
    filters_below: float,
) -> None:
    reads, windows, sizes, resizes = results
    (image_sizes, reductions, stages, is_drawn), first_undrawn = layers, 0
    for n in range(len(is_drawn)):
        if is_drawn[n]:
            if stages[n] >= 0:
                warped.painted[n, 0], warped.painted[n, 1] = first_undrawn, n
            first_undrawn = n + 1
        if not (is_drawn[n] and views.areas[n]):
            continue
        matrix, inverse, used = views.matrices[n], views.inverses[n], views.windows[n]
        scales, factor = _scales(matrix, used), reductions[n]
        while factor > 1 and factor * max(scales) > _MAX_ENLARGEMENT:
            factor //= 2
        shrinks = min(scales) * factor < filters_below - _TOLERANCE
        warped.is_filtered[n] = shrinks and is_level(inverse)
        grid = windows[n], sizes[n], warped.samplers[n]
        _set_grid(grid, inverse, used, scales, float(factor), shrinks and not is_level(inverse))
        # The filter reaches at most two output pixels past the view.
        depth = math.ceil(min(used[3] + 2 / min(min(scales), 1.0), image_sizes[n, 1]))
        is_plain = not shrinks
        for step in warped.color[n]:
            depth = image_sizes[n, 1] if step[MEAN] else depth
            for term in step:
                is_plain &= term == 0
        if is_plain:
            amount = views.areas[n] * warped.weight[n]
            _set_resize(resizes[n], matrix, image_sizes[n], factor, views.extents[n], amount)
        reads[n, 0], reads[n, 1] = factor, depth


@subkernel
def _scales(m: Floats, window: Floats) -> tuple[float, float]:
    """The canvas's pixels for each of the image's, along its x and y, in the middle of the view."""
    x, y = (window[0] + window[2]) / 2, (window[1] + window[3]) / 2
    depth, (u, v) = abs(m[2, 0] * x + m[2, 1] * y + m[2, 2]), mapped(m, x, y)
    return (
        math.hypot(m[0, 0] - u * m[2, 0], m[1, 0] - v * m[2, 0]) / depth,
        math.hypot(m[0, 1] - u * m[2, 1], m[1, 1] - v * m[2, 1]) / depth,
    )


@subkernel
def _set_grid(
    grid: tuple[Floats, NDArray[np.int64], Floats],
    inverse: Floats,
    used: Floats,
    scales: tuple[float, float],
    factor: float,
    is_filtered: bool,
) -> None:
    window, size, sampler = grid
    for axis in range(3):  # An output pixel is sampled at its centre.
        sampler[axis, 0], sampler[axis, 1] = inverse[axis, 0], inverse[axis, 1]
        sampler[axis, 2] = inverse[axis, 2] + (inverse[axis, 0] + inverse[axis, 1]) / 2
    for axis in range(2):
        start, step = 0.0, 1.0
        if is_filtered:
            # The filtered pixels lie on the output's own grid, so that, without rotation,
            # sampling them blurs nothing further.
            low, high = used[axis] / factor, used[2 + axis] / factor
            step = 1 / (scales[axis] * factor)
            origin = inverse[axis, 2] / factor if is_affine(inverse) else low
            start = origin + np.floor((low - origin) / step + _TOLERANCE) * step
            size[axis] = max(np.ceil((high - start) / step - _TOLERANCE), 1)
            window[axis], window[2 + axis] = start, start + size[axis] * step
        for term in range(3):
            shifted = sampler[axis, term] / factor - start * sampler[2, term]
            sampler[axis, term] = shifted / step - 0.5 * sampler[2, term]


@subkernel
def _set_resize(
    resize: Floats,
    matrix: Floats,
    size: NDArray[np.int64],
    factor: float,
    extent: Floats,
    amount: float,
) -> None:
    """`amount` is the area that shows, times its weight."""
    fits = is_level(matrix) and matrix[1, 1] > 0 and amount > extent[2] * extent[3] * (1 - 1e-9)
    for axis in range(2):
        one, other = matrix[axis, 2], matrix[axis, 2] + matrix[axis, axis] * size[axis]
        low, high, end = min(one, other), max(one, other), extent[2 + axis]
        error = abs(low - np.rint(low)) + abs(high - np.rint(high)) + abs(end - np.rint(end))
        fits &= error + extent[axis] < _TOLERANCE and end > 0.5 and high - low < 2**23
        own = size[axis] / factor, np.rint(high - low), np.rint(-low), np.rint(end)
        resize[axis, 0], resize[axis, 1], resize[axis, 2], resize[axis, 3] = own
        resize[axis, 4] = other < one
    resize[0, 0] *= fits

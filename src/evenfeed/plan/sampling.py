"""What the decoder and the pixel kernels are told about each layer."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.plan.geometry import Floats, is_affine, is_level, mapped
from evenfeed.plan.layers import MEAN, Layers
from evenfeed.plan.views import Views

# Rounding must not decide whether an image is exactly halved, or ends on a whole pixel.
_TOLERANCE = 1e-6
# No bound foresees what a user's matrix does. A picture that it would enlarge by more than this is
# decoded larger.
_MAX_ENLARGEMENT = 1.25


class Sampling(NamedTuple):
    """How the pixels of some rows are made. A layer's *picture* is its image as it is decoded.

    Attributes:
        shown: By row, the layers whose pixels are in view. No other is decoded.
        reads: By layer, the decoder's reduction, and how many lines of the image are needed.
        filters: By layer, the box in its picture that is filtered before it is sampled, and the
            size that this gets. The size is (0, 0) where there is no filter.
        samplers: [layers, 3, 3], from an output pixel's column and row to a column and row of the
            picture that is sampled.
        resizes: By layer, all zeros unless it is its row's only one, and its picture is merely
            resized to whole pixels. It then has that size, the canvas's corner in the result, the
            far corner of the result on the canvas, and 1 for a mirror.
    """

    layers: Layers
    views: Views
    shown: list[list[int]]
    reads: list[list[int]]
    filters: list[tuple[list[float], list[int]]]
    samplers: Floats
    resizes: list[list[int]]


def sampling_of(layers: Layers, views: Views, filters_below: float) -> Sampling:
    """A picture is filtered if the canvas has fewer than `filters_below` pixels for each of its."""
    count, is_shown = len(layers.size), layers.is_drawn & (views.areas > 0)
    reads, sizes = np.zeros((2, count, 2), np.int64)
    windows, samplers = np.zeros((count, 4)), np.zeros((count, 3, 3))
    resizes = np.zeros((count, 7), np.int64)
    _plan_layers(
        (reads, windows, sizes, samplers, resizes),
        (layers.size, layers.reduction, layers.matrix, layers.weight, layers.color),
        (views.inverses, views.windows, views.extents, views.areas),
        (layers.offsets, is_shown),
        filters_below,
    )
    numbers = is_shown.nonzero()[0]
    ends, listed = numbers.searchsorted(layers.offsets).tolist(), numbers.tolist()
    shown = [*map(listed.__getitem__, map(slice, ends, ends[1:]))]
    filters = [*zip(windows.tolist(), sizes.tolist(), strict=True)]
    return Sampling(layers, views, shown, reads.tolist(), filters, samplers, resizes.tolist())


@brief_kernel
def _plan_layers(
    results: tuple[NDArray[Any], ...],
    layers: tuple[NDArray[Any], ...],
    views: tuple[Floats, Floats, Floats, Floats],
    rows: tuple[NDArray[np.int64], NDArray[np.bool_]],
    filters_below: float,
) -> None:
    (reads, windows, sizes, samplers, resizes), (offsets, is_shown) = results, rows
    image_sizes, reductions, matrices, weights, colors = layers
    inverses, used, extents, areas = views
    for row in range(len(offsets) - 1):
        count = 0
        for n in range(offsets[row], offsets[row + 1]):
            count += is_shown[n]
        for n in range(offsets[row], offsets[row + 1]):
            if not is_shown[n]:
                continue
            scales, factor = _scales(matrices[n], used[n]), reductions[n]
            while factor > 1 and factor * max(scales) > _MAX_ENLARGEMENT:
                factor //= 2
            is_filtered = min(scales) * factor < filters_below - _TOLERANCE
            grid = windows[n], sizes[n], samplers[n]
            _set_grid(grid, inverses[n], used[n], scales, float(factor), is_filtered)

            has_color = needs_mean = False
            for step in colors[n]:
                needs_mean |= step[MEAN] != 0
                for term in step:
                    has_color |= term != 0
            if count == 1 and weights[n] == 1 and not has_color:
                _set_resize(resizes[n], matrices[n], image_sizes[n], sizes[n], extents[n], areas[n])
            # The filter reaches at most two output pixels past the view.
            depth = math.ceil(min(used[n, 3] + 2 / min(min(scales), 1.0), image_sizes[n, 1]))
            is_whole = needs_mean or (resizes[n, 0] > 0 and not is_filtered)
            reads[n, 0], reads[n, 1] = factor, image_sizes[n, 1] if is_whole else depth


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
    resize: NDArray[np.int64],
    matrix: Floats,
    image_size: NDArray[np.int64],
    filtered_size: NDArray[np.int64],
    extent: Floats,
    area: float,
) -> None:
    around = (extent[2] - extent[0]) * (extent[3] - extent[1])
    fits = is_level(matrix) and matrix[1, 1] > 0 and area > around * (1 - 1e-9)
    for axis in range(2):
        start, end = np.rint(extent[axis]), np.rint(extent[2 + axis])
        error = abs(extent[axis] - start) + abs(extent[2 + axis] - end)
        low, high = start, start + filtered_size[axis]
        if not filtered_size[axis]:
            one, other = matrix[axis, 2], matrix[axis, 2] + matrix[axis, axis] * image_size[axis]
            low, high = np.rint(min(one, other)), np.rint(max(one, other))
            error += abs(min(one, other) - low) + abs(max(one, other) - high)
        fits &= error < _TOLERANCE and max(low, 0) == start < end and high - low < 2**23
        fits &= high == end or not filtered_size[axis]
        resize[axis], resize[2 + axis], resize[4 + axis] = high - low, -low, end
    resize[6] = matrix[0, 0] < 0
    for n in range(0 if fits else len(resize)):
        resize[n] = 0

"""Samples of a picture along one output row, as a line for each band.

A sample is its first neighbour plus shares of how the others differ from that, so a flat area stays
exactly as it is. Each function is a few short loops over buffers that stay in the cache.
"""

import math
from typing import Any

import numpy as np
from numpy import float32, int32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import inlined
from evenfeed.core.vectors import gather, prefetch, use_widest_vectors
from evenfeed.plan.geometry import Floats, is_affine, level_at, mapped
from evenfeed.render.lines import Line, as_weight, clamp, copy, greater, weighted, widened

RUN = 8
"""The most values that `gather` takes at once, and so the spare room that its arrays need."""
# A cached picture comes from memory, and waiting for it would take a quarter of the time. So each
# slanted line asks for what the line this far below it will need.
_LINES_AHEAD = 8
_PREFETCH_STRIDE = 8
_ROUNDING = 1e-9

Picture = tuple[NDArray[Any], int, int, int]
"""Its values in one flat array, its height and width, and the values from one row to the next."""
Axis = tuple[float, float, float, int]
"""How an axis of a level layer is sampled: the first output pixel's place in the picture, the step
to the next, how far the triangle filter reaches, and the number of neighbours."""
Scratch = tuple[NDArray[uint32], Line, Line, Line, Line]
"""By pixel: starts, weights [2, pixels], gathered values [n, pixels], and samples [bands, pixels].
Then a line for one row of a picture."""


@inlined
def axis_of(sampler: Floats, axis: int, size: int, is_filtered: bool) -> Axis:
    """Unfiltered, the triangle reaches one pixel, and is the bilinear sample."""
    first, step = sampler[axis, 2], sampler[axis, axis]
    reach = max(abs(step), 1.0) if is_filtered else 1.0
    is_whole = abs(first - np.rint(first)) + abs(abs(step) - 1) * size < _ROUNDING
    count = 1 if is_whole else math.ceil(min(2 * reach - _ROUNDING, size))
    return first, step, reach, count


@inlined
def find_taps(weights: Line, axis: Axis, at: int, size: int) -> int:
    """Write the weights of an output pixel's neighbours along an axis, and return the first."""
    origin, step, reach, count = axis
    centre = clamp(origin + step * at, -0.5, size - 0.5)
    before = centre + 0.5 if count == 1 else centre - reach + 1
    first, total, slope = clamp(int(before), 0, size - count), _ROUNDING**2, 1 / reach
    for tap in range(count):
        total += max(1 - abs(first + tap - centre) * slope, 0.0)
    for tap in range(1, count):
        share = max(1 - abs(first + tap - centre) * slope, 0.0) / total
        weights[tap] = as_weight(weights[0], float32(share))
    return int(first)


@inlined
def sample_level(
    samples: Line,
    picture: Picture,
    rows: tuple[int, Line],
    columns: tuple[NDArray[uint32], Line, int, int],
    line: tuple[int, int],
    scratch: Scratch,
) -> None:
    """Overwrite `samples` [bands, pixels], for a layer that is neither turned nor sheared.

    Args:
        samples: The result.
        picture: The layer's.
        rows: The first of the picture's rows that the line blends, and the weight of each.
        columns: By output pixel, its first value in a row and the weights [n, pixels]. Then the
            number of neighbours, and the first of their weights.
        line: The first output pixel, and their number.
        scratch: Buffers.
    """
    use_widest_vectors()
    (values, _, _, stride), (top, shares), (start, count) = picture, rows, line
    (all_starts, weights, taps, first_weight), (_, _, runs, _, blended) = columns, scratch
    starts, bands = all_starts[start : start + count], len(samples)
    low, high = min(starts[0], starts[-1]), max(starts[0], starts[-1]) + taps * bands
    row, base = blended[low:high], values[top * stride + low :]
    for tap in range(min(len(shares) - 1, 1), len(shares)):
        other, weight = base[tap * stride :], shares[tap]
        for i in range(0, len(row), 64 // values.itemsize):
            prefetch(other, i + 2 * stride)
        for i in range(len(row)):
            first = widened(base[i])
            row[i] = (first if tap < 2 else row[i]) + weighted(widened(other[i]), first, weight)
    _gather(runs, blended, starts, taps * bands)
    for band in range(bands):
        target, firsts = samples[band, :count], runs[band]
        if taps == 1:
            copy(target, firsts)
        for tap in range(1, taps):
            others, own = runs[tap * bands + band], weights[first_weight + tap, start:]
            for i in range(count):
                total = firsts[i] if tap == 1 else target[i]
                target[i] = total + weighted(others[i], firsts[i], own[i])


@inlined
def sample_slanted(
    samples: Line, picture: Picture, sampler: Floats, line: tuple[int, int, int], scratch: Scratch
) -> None:
    """The same for any layer, bilinearly. `line` is the row, its first pixel and their number."""
    use_widest_vectors()
    (values, height, _, stride), (y, _, count), bands = picture, line, len(samples)
    starts, runs, below = scratch[0][:count], scratch[2], scratch[3]
    across, down = scratch[1][0], scratch[1][1]
    _locate(starts, (across, down), picture, bands, sampler, line)
    ahead = int(_LINES_AHEAD * sampler[1, 1]) * stride + int(_LINES_AHEAD * sampler[0, 1]) * bands
    for i in range(y % _PREFETCH_STRIDE, count, _PREFETCH_STRIDE):
        prefetch(values, np.int64(starts[i]) + ahead)
    bottom = uint32((height - 1) * stride)
    for side in range(2):
        last, step = uint32(0), uint32(side * stride)
        for i in range(count):  # A neighbour beyond the picture has no weight, so any value serves.
            starts[i] += step if starts[i] < bottom else uint32(0)
            last = greater(last, starts[i])
        if np.int64(last) + 2 * bands + RUN <= len(values):
            _gather(runs, values, starts, 2 * bands)
        else:
            for k in range(2 * bands):
                for i in range(count):
                    runs[k, i] = values[min(starts[i] + k, len(values) - 1)]
        for band in range(bands):
            target, left, right = (below if side else samples)[band], runs[band], runs[bands + band]
            for i in range(count):
                first = widened(left[i])
                target[i] = first + weighted(widened(right[i]), first, across[i])
    for band in range(bands):
        target, lower = samples[band], below[band]
        for i in range(count):
            target[i] += weighted(lower[i], target[i], down[i])


@inlined
def _gather(runs: Line, values: NDArray[Any], starts: NDArray[uint32], length: int) -> None:
    """runs[k, i] = values[starts[i] + k] for k up to `length`, and for up to `RUN` more."""
    size = 16 // runs.itemsize
    for first in range(0, length, size):
        own, rest = runs[first:], values[first:]
        for at in range(0, len(starts), 2 * size):
            gather(own, at, rest, starts)


@inlined
def _locate(
    starts: NDArray[uint32],
    weights: tuple[Line, Line],
    picture: Picture,
    bands: int,
    sampler: Floats,
    line: tuple[int, int, int],
) -> None:
    """Write where each pixel's top left neighbour starts, and the weights of the right and lower.

    Points are float32 from the pixel under the line's first, and so are exact in any image. One
    beyond the view may lie on the horizon, and `clamp` takes its NaN into the picture.
    """
    use_widest_vectors()
    (across, down), (_, height, width, stride), (y, start, _) = weights, picture, line
    x0, y0 = mapped(sampler, float(start), float(y))
    left, top = np.floor(clamp(x0, 0.0, width - 1.0)), np.floor(clamp(y0, 0.0, height - 1.0))
    depth, is_flat = level_at(sampler[2], start, y), is_affine(sampler)
    first_x, step_x = float32(x0 - left), float32((sampler[0, 0] - left * sampler[2, 0]) / depth)
    first_y, step_y = float32(y0 - top), float32((sampler[1, 0] - top * sampler[2, 0]) / depth)
    # Up to 2^24, float32 holds every whole number, so these limits lie inside the picture.
    low_x, high_x = float32(-min(left, 2**24)), float32(min(width - 1 - left, 2**24))
    low_y, high_y = float32(-min(top, 2**24)), float32(min(height - 1 - top, 2**24))
    corner, step_depth = int32(top * stride + left * bands), float32(sampler[2, 0] / depth)
    like = across[0]
    for i in range(len(starts)):
        steps = float32(int32(i))
        scale = float32(1) if is_flat else float32(1) / (float32(1) + step_depth * steps)
        column = clamp((first_x + step_x * steps) * scale, low_x, high_x)
        row = clamp((first_y + step_y * steps) * scale, low_y, high_y)
        whole_x, whole_y = np.floor(column), np.floor(row)
        across[i], down[i] = as_weight(like, column - whole_x), as_weight(like, row - whole_y)
        offset = int32(int32(whole_y) * int32(stride)) + int32(int32(whole_x) * int32(bands))
        starts[i] = corner + offset

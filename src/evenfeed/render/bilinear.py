"""Bilinear samples of a picture along one output line, as a line of float32 for each channel.

Each function is a short loop over buffers that stay in the cache. All of them vectorise, except
those that fetch each pixel's neighbours. Counts are whole blocks, so that no loop has a slow tail.
"""

import numpy as np
from numpy import float32, int32, uint32, uint64
from numpy.typing import NDArray

from evenfeed.core.kernels import subkernel
from evenfeed.core.vectors import load_eight, prefetch, use_widest_vectors
from evenfeed.plan.geometry import Floats, is_affine, level_at, mapped
from evenfeed.render.pixels import blend, clamp

# A partner was decoded some steps ago, and waiting for it to come from memory would take a quarter
# of the time. So each line asks for what the line this far below it will need.
_LINES_AHEAD = 8
_PREFETCH_STRIDE = 8

Line = NDArray[float32]
Taps = tuple[NDArray[uint32], Line, Line]
"""For each pixel of a line: the first byte of its top left neighbour, and the weights of the lower
and of the right neighbours."""
Pairs = NDArray[uint64]
"""[2, pixels]: the bytes of each pixel's upper two neighbours, and of its lower two."""
Stretched = tuple[NDArray[np.int64], Line]
"""What a layer without rotation keeps from line to line. First come the numbers of the even and the
odd row that it holds, and the start and count of its taps. Then come those rows, blended along x,
as [2, 3, pixels]."""


@subkernel
def sample_slanted(
    samples: Line,
    picture: NDArray[np.uint8],
    sampler: Floats,
    line: tuple[int, int, int],
    taps: Taps,
    pairs: Pairs,
) -> None:
    """Overwrite `samples` [3, pixels] for a `line`, which is its row, first column and count."""
    use_widest_vectors()
    (y, start, count), (starts, down, across) = line, taps
    if is_affine(sampler):
        _locate(taps, count, sampler, mapped(sampler, float(start), float(y)), picture.shape)
    else:
        _locate_in_perspective(taps, line, sampler, picture.shape)
    values, stride = picture.reshape(-1), 3 * picture.shape[1]
    ahead = 3 * (
        int(_LINES_AHEAD * sampler[1, 1]) * picture.shape[1] + int(_LINES_AHEAD * sampler[0, 1])
    )
    for i in range(y % _PREFETCH_STRIDE, count, _PREFETCH_STRIDE):
        prefetch(values, np.int64(starts[i]) + ahead)
    # No tap can lead outside the picture. A neighbour beyond an edge has no weight, so any bytes
    # serve for it.
    upper, lower, last = pairs[0], pairs[1], uint32(0)
    for i in range(count):
        last = max(last, starts[i])
    if np.int64(last) + stride + 7 < len(values):
        next_row = values[stride:]
        for block in range(count // 4):
            for i in range(4):
                at = uint64(starts[4 * block + i])
                upper[4 * block + i], lower[4 * block + i] = (
                    load_eight(values, at),
                    load_eight(next_row, at),
                )
    else:
        _fetch_near_end(upper, values, starts, count)
        _fetch_near_end(lower, values[stride:], starts, count)
    red, green, blue = samples[0], samples[1], samples[2]
    above, below = upper.view(uint32), lower.view(uint32)
    for i in range(count):
        r, g, b = _between(above[2 * i], above[2 * i + 1], across[i])
        r2, g2, b2 = _between(below[2 * i], below[2 * i + 1], across[i])
        red[i], green[i] = blend(r, r2, down[i]), blend(g, g2, down[i])
        blue[i] = blend(b, b2, down[i])


@subkernel
def sample_level(
    samples: Line,
    picture: NDArray[np.uint8],
    sampler: Floats,
    line: tuple[int, int, int],
    taps: Taps,
    pairs: Pairs,
    stretched: Stretched,
) -> None:
    """The same, for a layer whose lines run along the picture's rows. It keeps its own `taps`.

    Each row of the picture is blended along x once, and then serves every line that it touches.
    """
    use_widest_vectors()
    (y, start, count), (held, rows) = line, stretched
    column, row = mapped(sampler, float(start), float(y))
    if held[2] != start or held[3] != count:
        _locate(taps, count, sampler, (column, 0.0), picture.shape)
        held[0], held[1], held[2], held[3] = -1, -1, start, count
    row = min(row, len(picture) - 1.0) if row > 0 else 0.0
    top = int(row)
    weight = float32(row - top)
    bottom = top + 1 if weight else top
    for each in range(top, bottom + 1):
        if held[each % 2] != each:
            held[each % 2] = each
            rest = picture.reshape(-1)[3 * each * picture.shape[1] :]
            stride = 3 * picture.shape[1]
            _stretch(
                rows[each % 2],
                rest,
                stride,
                stride if sampler[1, 1] > 0 else -stride,
                taps,
                count,
                pairs[0],
            )
    for channel in range(3):
        target, upper, lower = samples[channel], rows[top % 2, channel], rows[bottom % 2, channel]
        for i in range(count):
            target[i] = blend(upper[i], lower[i], weight)


@subkernel
def _stretch(
    target: Line,
    values: NDArray[np.uint8],
    length: int,
    onward: int,
    taps: Taps,
    count: int,
    pairs: Pairs,
) -> None:
    """`values` begins with a row of `length` bytes, in which all taps lie. The row that comes
    next lies `onward` bytes from it."""
    use_widest_vectors()
    starts, _, across = taps
    if length + 7 < len(values):
        for block in range(count // _PREFETCH_STRIDE):
            first = _PREFETCH_STRIDE * block
            prefetch(values, np.int64(starts[first]) + 2 * onward)
            for i in range(_PREFETCH_STRIDE):
                pairs[first + i] = load_eight(values, uint64(starts[first + i]))
    else:
        _fetch_near_end(pairs, values, starts, count)
    red, green, blue, halves = target[0], target[1], target[2], pairs.view(uint32)
    for i in range(count):
        red[i], green[i], blue[i] = _between(halves[2 * i], halves[2 * i + 1], across[i])


@subkernel
def _locate(
    taps: Taps, count: int, sampler: Floats, first: tuple[float, float], shape: tuple[int, ...]
) -> None:
    """Points are float32 from the pixel under the `first` one, and so are exact in any image."""
    use_widest_vectors()
    (starts, down, across), height, width = taps, shape[0], shape[1]
    left = np.floor(min(first[0], width - 1.0)) if first[0] > 0 else 0.0
    top = np.floor(min(first[1], height - 1.0)) if first[1] > 0 else 0.0
    first_x, step_x = float32(first[0] - left), float32(sampler[0, 0])
    first_y, step_y = float32(first[1] - top), float32(sampler[1, 0])
    # Up to 2^24, float32 holds every whole number, so these limits lie inside the picture.
    low_y, high_y = float32(-min(top, 2**24)), float32(min(height - 1 - top, 2**24))
    low_x, high_x = float32(-min(left, 2**24)), float32(min(width - 1 - left, 2**24))
    corner, stride = int32(top * width + left), int32(width)
    for i in range(count):
        point_y = clamp(first_y + step_y * float32(int32(i)), low_y, high_y)
        point_x = clamp(first_x + step_x * float32(int32(i)), low_x, high_x)
        whole_y, whole_x = np.floor(point_y), np.floor(point_x)
        down[i], across[i] = point_y - whole_y, point_x - whole_x
        starts[i] = 3 * (corner + int32(whole_y) * stride + int32(whole_x))


@subkernel
def _locate_in_perspective(
    taps: Taps, line: tuple[int, int, int], sampler: Floats, shape: tuple[int, ...]
) -> None:
    """A pixel beyond the view may lie on the horizon. These comparisons take its NaN to 0."""
    use_widest_vectors()
    (starts, down, across), (y, start, count) = taps, line
    first_x, first_y = level_at(sampler[0], start, y), level_at(sampler[1], start, y)
    first_depth = level_at(sampler[2], start, y)
    step_x, step_y, step_depth = sampler[0, 0], sampler[1, 0], sampler[2, 0]
    last_x, last_y, stride = shape[1] - 1.0, shape[0] - 1.0, int32(shape[1])
    for i in range(count):
        steps = np.float64(int32(i))
        inverse = 1 / (first_depth + step_depth * steps)
        column, row = (first_x + step_x * steps) * inverse, (first_y + step_y * steps) * inverse
        column, row = column if column > 0 else 0.0, row if row > 0 else 0.0
        column, row = column if column < last_x else last_x, row if row < last_y else last_y
        left, top = np.floor(column), np.floor(row)
        down[i], across[i] = row - top, column - left
        starts[i] = 3 * (int32(top) * stride + int32(left))


@subkernel
def _fetch_near_end(
    pairs: Pairs, values: NDArray[np.uint8], starts: NDArray[uint32], count: int
) -> None:
    """Bytes beyond the end of `values` are zeros."""
    for i in range(count):
        at = uint64(starts[i])
        if at + uint64(7) < uint64(len(values)):
            pairs[i] = load_eight(values, at)
        else:
            pairs[i], byte = 0, uint64(0)
            while at + byte < uint64(len(values)):
                pairs[i] |= uint64(values[at + byte]) << uint64(8) * byte
                byte += uint64(1)


@subkernel
def _between(low: uint32, high: uint32, weight: float32) -> tuple[float32, float32, float32]:
    """The blend of two RGB pixels, whose six bytes begin in `low` and end in `high`."""
    return (
        blend(_byte(low, uint32(0)), _byte(low, uint32(24)), weight),
        blend(_byte(low, uint32(8)), _byte(high, uint32(0)), weight),
        blend(_byte(low, uint32(16)), _byte(high, uint32(8)), weight),
    )


@subkernel
def _byte(word: uint32, shift: uint32) -> float32:
    return float32(int32(uint32(word >> shift) & uint32(255)))

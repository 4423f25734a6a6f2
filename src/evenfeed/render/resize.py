"""The warp's fast case: one RGB image that is flipped, resized and cropped, and becomes floats.

Each source row is normalised and blended along x once, into a buffer that stays in the cache; two
such rows then blend into an output row. `compat=True` relies on this order of float32 operations,
which is also TensorFlow's.
"""

from typing import Any

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import blend_four, finish_streaming, quotient, stream
from evenfeed.plan.geometry import Floats
from evenfeed.render.lines import BLOCK, Line, blend
from evenfeed.render.pixels import CENTRE, FILL, GAIN, Color, PixelFormat, encode

_Taps = tuple[NDArray[uint32], Line]
"""For each output index along an axis: the first of the two neighbours that it blends, and the
second's weight."""


def scaling_of(mean: Color, std: Color) -> Line:
    """The mean and the arguments of `quotient` for each value of a block, which vectorises."""
    exact = 1 / np.array(std, float32).astype(np.float64)
    return np.tile(np.array([mean, std, exact, exact - exact.astype(float32)], float32), BLOCK)


def resize_into(
    planes: NDArray[Any],
    picture: NDArray[np.uint8],
    resize: Floats,
    scaling: Line,
    pixels: PixelFormat,
) -> None:
    """Overwrite `planes`, which are [3, height, width] or [1, height, width * 3].

    `resize` is as in `Sampling.resizes`, and `scaling` comes from `scaling_of`.
    """
    (count, height, length), (width, rows) = planes.shape, resize[:, 3].tolist()
    is_picture = picture.shape[2:] == (3,) and picture.dtype == np.uint8 and picture.size
    fits = planes.dtype == pixels.dtype and 0 < 3 * width <= count * length and 0 < rows <= height
    if not (is_picture and fits and planes.flags.c_contiguous):
        raise ValueError(f"{resize} does not lead from {picture.shape} to {planes.shape}")
    source = np.ascontiguousarray(picture).reshape(len(picture), -1)
    source.flags.writeable = False  # A cache's pictures are so, and the kernel compiles only once.
    form = scaling, pixels.terms, pixels.encoding, planes.itemsize
    _resize(planes.view(np.uint8), source, resize, form)


@kernel
def _resize(
    planes: NDArray[Any], source: NDArray[np.uint8], axes: Floats, form: tuple[Line, Line, int, int]
) -> None:
    """`source` is [height, width * 3]; `planes` has the bytes of three planes, or of one."""
    (scaling, terms, encoding, size), flip = form, axes[0, 4] != 0
    width, height = int(axes[0, 3]), int(axes[1, 3])
    length = planes.shape[2] // size
    padded = -(-width // BLOCK) * BLOCK
    down = np.empty(height, uint32), np.empty(height, float32)
    across = np.empty(padded, uint32), np.empty(padded, float32)
    _fill_taps(down, axes[1], len(source), np.int64(1))
    _fill_taps(across, axes[0], source.shape[1] // 3, np.int64(3))
    # Margins give the edge pixels a neighbour, whose weight is 0, and blend_four its fourth value.
    normalised = np.zeros(source.shape[1] + 2 * BLOCK, float32)
    stretched = np.empty((3, 3 * (padded + BLOCK)), float32)
    # For each plane, a line of padding, and a second one whose start is overwritten. Whole blocks
    # keep every line aligned, without which odd widths take a fifth longer.
    lines = np.empty((2, len(planes), -(-length // BLOCK) * BLOCK * size), np.uint8)
    blended = np.empty(length, float32)
    unchanged = np.zeros(length, float32), np.ones(length, float32)
    for plane in range(len(planes)):
        for i in range(length):
            band = plane if len(planes) == 3 else i % 3
            blended[i] = (terms[FILL, band] - terms[CENTRE, band]) * terms[GAIN, band]
        for line in lines:
            encode(line[plane, : length * size], blended, unchanged[0], unchanged[1], encoding)
    buffers = normalised, stretched, lines, blended
    _fill_planes(planes, source, (down, across, width, flip), scaling, buffers, unchanged, encoding)


@subkernel
def _fill_planes(
    planes: NDArray[Any],
    source: NDArray[np.uint8],
    geometry: tuple[_Taps, _Taps, int, bool],
    scaling: Line,
    buffers: tuple[Line, Line, NDArray[Any], Line],
    unchanged: tuple[Line, Line],
    encoding: int,
) -> None:
    """`stretched` holds the latest even and odd source rows, blended along x, and a spare row."""
    (above, down), (left, across), width, flip = geometry
    normalised, stretched, lines, blended = buffers
    held_even = held_odd = -1
    is_planar, count = len(planes) == 3, len(across)
    run, beside = width if is_planar else 3 * width, -3 if flip else 3
    size = planes.shape[2] // len(blended)

    for y in range(len(down)):
        top = np.int64(above[y])
        bottom = top + 1 if down[y] else top
        for row in range(top, bottom + 1):
            if row == (held_odd if row % 2 else held_even):
                continue
            held_even, held_odd = (held_even, row) if row % 2 else (row, held_odd)
            _normalise(source[row], scaling, normalised[BLOCK:])
            target = stretched[2 if is_planar else row % 2]
            for block in range(count // BLOCK):
                for i in range(BLOCK):
                    x = BLOCK * block + i
                    at = left[x] + BLOCK
                    blend_four(normalised, at, at + beside, across[x], target, 3 * x)
            if is_planar:
                _split(stretched[row % 2], target, count)
        for plane in range(len(planes)):
            line, start = lines[1, plane, : run * size], plane * count
            upper, lower = stretched[top % 2, start:], stretched[bottom % 2, start:]
            if size == 4:
                _blend(line.view(float32), upper, lower, down[y])
            else:
                _blend(blended[:run], upper, lower, down[y])
                encode(line, blended, unchanged[0], unchanged[1], encoding)
            stream(planes[plane, y], lines[1, plane])

    for plane in range(len(planes)):
        for y in range(len(down), planes.shape[1]):
            stream(planes[plane, y], lines[0, plane])
    finish_streaming()


@subkernel
def _split(channels: Line, pixels: Line, width: int) -> None:
    red, green, blue = channels[:width], channels[width : 2 * width], channels[2 * width :]
    for x in range(width):
        red[x], green[x], blue[x] = pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2]


@subkernel
def _blend(line: Line, upper: Line, lower: Line, weight: float32) -> None:
    for i in range(len(line)):
        line[i] = blend(upper[i], lower[i], weight)


@subkernel
def _fill_taps(taps: _Taps, axis: Floats, count: int, unit: np.int64) -> None:
    """The picture has `count` pixels along the axis, each of which takes `unit` values."""
    (first, weight), (extent, resized, offset, _, flip) = taps, axis
    ratio, unused = float32(extent) / float32(resized), float32(count - extent if flip else 0)
    for i in range(len(weight)):
        centre = (float32(i + offset) + float32(0.5)) * ratio - float32(0.5) + unused
        floor = np.floor(centre)
        low = min(max(int(floor), 0), count - 1)
        first[i] = unit * (count - 1 - low if flip else low)
        weight[i] = centre - floor if 0 <= floor < count - 1 else 0


@subkernel
def _normalise(pixels: NDArray[np.uint8], scaling: Line, normalised: Line) -> None:
    mean, std, inverse, rest = scaling[0], scaling[1], scaling[2], scaling[3]
    gain, whole = float32(1 / 255), len(pixels) // (3 * BLOCK)
    for block in range(whole):
        for i in range(3 * BLOCK):
            at = 3 * BLOCK * block + i
            centred = float32(pixels[at]) * gain - mean[i]
            normalised[at] = quotient(centred, std[i], inverse[i], rest[i])
    for i in range(len(pixels) % (3 * BLOCK)):
        at = 3 * BLOCK * whole + i
        normalised[at] = (float32(pixels[at]) * gain - mean[i]) / std[i]

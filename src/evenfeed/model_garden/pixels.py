"""The parsers' pixels: normalised, flipped, resized along x, then along y, and padded.

Each source row is normalised and blended along x once, into a buffer that stays in the cache; two
such rows then blend into an output row. The order of float32 operations is TensorFlow's.
"""

from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import blend_four, finish_streaming, quotient, stream
from evenfeed.plan.sampling import Sampling
from evenfeed.render.image_format import ImageFormat
from evenfeed.render.lines import BLOCK, Line, blend
from evenfeed.render.pixels import PADDING, encode

_TOLERANCE = 1e-6
_Taps = tuple[NDArray[uint32], Line]
"""For each output index along an axis: the first of the two neighbours that it blends, and the
second's weight."""
_Axis = tuple[int, int, int, int]
"""The image's size, its resized size, where the canvas starts in that, and how much shows."""


def garden_format(form: ImageFormat) -> ImageFormat:
    """The same format, never filtered. The parsers knew only RGB bytes that become floats."""
    settings = {each.name: getattr(form, each.name) for each in fields(form)}
    is_known = (form.channels, form.source_dtype) == (3, "uint8") and form.dtype != "uint8"
    return (_GardenFormat if is_known else ImageFormat)(**settings | {"filters_below": 0.0})


class _GardenFormat(ImageFormat):
    """A row that the parsers could not make is left to the warp."""

    def render_rows(
        self, images: NDArray[Any], sampling: Sampling, rows: range, pictures: list[NDArray[Any]]
    ) -> None:
        pixels, used = self.pixels, 0
        for image, row in zip(images, rows, strict=True):
            shown = sampling.shown[row]
            own, used = pictures[used : used + len(shown)], used + len(shown)
            height, width = image.shape[1:] if self.channels_first else image.shape[:2]
            if not (axes := len(shown) == 1 and _axes(sampling, shown[0], (width, height))):
                super().render_rows(image[None], sampling, range(row, row + 1), own)
                continue
            if own[0].shape[1:] != (axes[0][0], 3) or image.size != 3 * height * width:
                raise ValueError(f"{axes} do not lead from {own[0].shape} to {image.shape}")
            source = np.ascontiguousarray(own[0], np.uint8).reshape(len(own[0]), -1)
            planes = image.view(pixels.storage).reshape(3 if self.channels_first else 1, height, -1)
            form = self._scaling, pixels.terms[PADDING], pixels.encoding
            _resize(planes, source, axes, sampling.layers.matrix.item(shown[0], 0, 0) < 0, form)

    @cached_property
    def _scaling(self) -> Line:
        """The mean and the arguments of `quotient` for each value of a block, which vectorises."""
        exact = 1 / np.array(self.std, float32).astype(np.float64)
        rows = self.mean, self.std, exact, exact - exact.astype(float32)
        return np.tile(np.array(rows, float32), BLOCK)


def _axes(sampling: Sampling, layer: int, canvas: tuple[int, int]) -> tuple[_Axis, ...]:
    """Those of x and y, or none unless the whole image is resized to whole pixels and cropped."""
    layers, axes = sampling.layers, []
    matrix, extent = layers.matrix[layer].tolist(), sampling.views.extents[layer].tolist()
    for axis, size in enumerate(sampling.reads[layer][:2]):
        low, high = sorted((matrix[axis][2], matrix[axis][2] + matrix[axis][axis] * size))
        start, end, shows = round(low), round(high), round(extent[2 + axis])
        error = abs(low - start) + abs(high - end) + abs(extent[2 + axis] - shows)
        if error + extent[axis] > _TOLERANCE or not 0 < shows <= canvas[axis]:
            return ()
        axes.append((size, end - start, -start, shows))
    return () if layers.color.size and layers.color[layer].any() else tuple(axes)


@kernel
def _resize(
    planes: NDArray[Any],
    source: NDArray[np.uint8],
    axes: tuple[_Axis, _Axis],
    flip: bool,
    form: tuple[Line, Line, int],
) -> None:
    """`source` is [height, width * 3]; `planes` is [3, height, width] or [1, height, width * 3]."""
    (scaling, padding, encoding), width, length = form, axes[0][3], planes.shape[2]
    padded = -(-width // BLOCK) * BLOCK
    down = np.empty(axes[1][3], uint32), np.empty(axes[1][3], float32)
    across = np.empty(padded, uint32), np.empty(padded, float32)
    _fill_taps(down, axes[1], len(source), np.bool_(False), np.int64(1))
    _fill_taps(across, axes[0], axes[0][0], flip, np.int64(3))
    # Margins give the edge pixels a neighbour, whose weight is 0, and blend_four its fourth value.
    normalised = np.zeros(source.shape[1] + 2 * BLOCK, float32)
    stretched = np.empty((3, 3 * (padded + BLOCK)), float32)
    # For each plane, a line of padding, and a second one whose start is overwritten. Whole blocks
    # keep every line aligned, without which odd widths take a fifth longer.
    lines = np.empty((2, len(planes), -(-length // BLOCK) * BLOCK), planes.dtype)
    blended, zeros = np.empty(length, float32), np.zeros(length, float32)
    unchanged = zeros, np.ones(length, float32), zeros
    for plane in range(len(planes)):
        for i in range(length):
            blended[i] = padding[plane if len(planes) == 3 else i % 3]
        for line in lines:
            encode(line[plane, :length], blended, unchanged, encoding)
    buffers = normalised, stretched, lines, blended
    _fill_planes(planes, source, (down, across, width, flip), scaling, buffers, unchanged, encoding)


@subkernel
def _fill_planes(
    planes: NDArray[Any],
    source: NDArray[np.uint8],
    geometry: tuple[_Taps, _Taps, int, bool],
    scaling: Line,
    buffers: tuple[Line, Line, NDArray[Any], Line],
    unchanged: tuple[Line, Line, Line],
    encoding: int,
) -> None:
    """`stretched` holds the latest even and odd source rows, blended along x, and a spare row."""
    (above, down), (left, across), width, flip = geometry
    normalised, stretched, lines, blended = buffers
    held_even = held_odd = -1
    is_planar, count = len(planes) == 3, len(across)
    run, beside = width if is_planar else 3 * width, -3 if flip else 3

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
            line, start = lines[1, plane, :run], plane * count
            upper, lower = stretched[top % 2, start:], stretched[bottom % 2, start:]
            if planes.itemsize == 4:
                _blend(line, upper, lower, down[y])
            else:
                _blend(blended[:run], upper, lower, down[y])
                encode(line, blended, unchanged, encoding)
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
def _fill_taps(taps: _Taps, axis: _Axis, count: int, flip: bool | np.bool_, unit: np.int64) -> None:
    """The picture has the image's first `count` pixels, each of which takes `unit` values."""
    (first, weight), (size, resized, offset, _) = taps, axis
    ratio = float32(size) / float32(resized)
    for i in range(len(weight)):
        centre = (float32(i + offset) + float32(0.5)) * ratio - float32(0.5)
        floor = np.floor(centre)
        low = min(max(int(floor), 0), count - 1)
        first[i] = unit * (count - 1 - low if flip else low)
        weight[i] = centre - floor if 0 <= floor < count - 1 else 0


@subkernel
def _normalise(pixels: NDArray[np.uint8], scaling: Line, normalised: Line) -> None:
    gain, mean, std, inverse, rest = (
        float32(1 / 255),
        scaling[0],
        scaling[1],
        scaling[2],
        scaling[3],
    )
    whole = len(pixels) // (3 * BLOCK)
    for block in range(whole):
        for i in range(3 * BLOCK):
            at = 3 * BLOCK * block + i
            centred = float32(pixels[at]) * gain - mean[i]
            normalised[at] = quotient(centred, std[i], inverse[i], rest[i])
    for i in range(len(pixels) % (3 * BLOCK)):
        at = 3 * BLOCK * whole + i
        normalised[at] = (float32(pixels[at]) * gain - mean[i]) / std[i]

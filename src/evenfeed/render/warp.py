"""Any geometry, with several layers and their colours, in one pass straight into the batch.

Each output pixel takes a bilinear sample from every layer whose borders hold its centre.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32, uint32, uint64
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import finish_streaming, stream, use_widest_vectors
from evenfeed.plan.geometry import Floats, is_level, span
from evenfeed.render.bilinear import Line, Pairs, sample_level, sample_slanted
from evenfeed.render.color import MEAN_SIDE, change_colors, find_means
from evenfeed.render.pixels import BLOCK, PixelFormat, encode_row

MAX_LAYERS = 8
_NO_PICTURE = np.zeros((1, 1, 3), np.uint8)

_Pictures = tuple[NDArray[np.uint8], ...]
_ByLayer = tuple[NDArray[uint32], Line, NDArray[np.int64], Line]
"""The starts and the weights of each layer's `Taps`, and the two parts of its `Stretched`."""


def warp_into(
    canvas: NDArray[Any],
    pictures: Sequence[NDArray[np.uint8]],
    originals: Sequence[NDArray[np.uint8]],
    layers: tuple[Floats, Floats, Floats, Floats],
    pixels: PixelFormat,
) -> None:
    """Overwrite `canvas` with the weighted sum of a row's layers, and the fill where none shows.

    `layers` has the borders, sampler, weight and colour of each, and `pictures` the pixels
    [height, width, 3] that its sampler is for. `originals` has them before any filter, and gives
    their mean grey.
    """
    height, width = canvas.shape[1:] if pixels.channels_first else canvas.shape[:2]
    count, checked = len(pictures), []
    for picture in (*pictures, *originals):
        if not (picture.dtype == np.uint8 and picture.shape[2:] == (3,) and picture.size):
            raise ValueError(f"{picture.dtype} {picture.shape} is not a picture")
        checked.append(picture if picture.flags.carray else picture.copy())
    if not (
        canvas.flags.c_contiguous
        and canvas.dtype == pixels.dtype
        and canvas.size == 3 * height * width
        and count == len(originals) == len(layers[2]) <= MAX_LAYERS
    ):
        raise ValueError(f"{count} layers do not fit {canvas.shape}")
    # Tuples of one length make one kernel serve for any number of layers.
    spare = (_NO_PICTURE,) * (MAX_LAYERS - count)
    _warp(
        (*checked[:count], *spare),
        (*checked[count:], *spare),
        layers,
        pixels.scaling,
        pixels.padding,
        pixels.encoding,
        canvas.view(pixels.storage).reshape(pixels.planes, height, -1),
    )


@kernel
def _warp(
    pictures: _Pictures,
    originals: _Pictures,
    layers: tuple[Floats, Floats, Floats, Floats],
    scaling: NDArray[float32],
    padding: NDArray[float32],
    encoding: int,
    planes: NDArray[Any],
) -> None:
    """`planes` is [3, height, width] or [1, height, width * 3]."""
    steps, width = layers[3], planes.shape[2] * len(planes) // 3
    means, grid = np.zeros(steps.shape[:2]), np.empty((3, MEAN_SIDE**2), float32)
    for layer in range(len(steps)):
        find_means(means[layer], originals[layer], steps[layer], grid)
    count, room = len(steps), -(-width // BLOCK) * BLOCK
    by_layer = (
        np.empty((count, room), uint32),
        np.empty((count, 2, room), float32),
        np.full((count, 4), -1),
        np.empty((count, 2, 3, room), float32),
    )
    borders, counts = layers[0].copy(), np.empty(count, np.int64)
    for layer in range(count):
        counts[layer] = _keep_cutting(borders[layer], width, planes.shape[1])
    lines, encoded = np.empty((2, 3, width), float32), np.empty(planes.shape[2], planes.dtype)
    shared = np.empty((2, room), uint64), np.empty((3, room), float32)
    buffers = *shared, lines[0], lines[1].reshape(-1), encoded
    form = scaling, padding, encoding
    _fill_planes(pictures, layers, (borders, counts), means, form, by_layer, buffers, planes)


@subkernel
def _keep_cutting(borders: Floats, width: int, height: int) -> int:
    """Move those that cut off a part of the output to the front, and return their number."""
    count = 0
    for border in borders:
        a, b, c = border[0], border[1], border[2]
        if min(a * width, 0) + min(b * height, 0) + c < 0:
            borders[count, 0], borders[count, 1], borders[count, 2] = a, b, c
            count += 1
    return count


@subkernel
def _fill_planes(
    pictures: _Pictures,
    layers: tuple[Floats, Floats, Floats, Floats],
    regions: tuple[Floats, NDArray[np.int64]],
    means: Floats,
    form: tuple[NDArray[float32], NDArray[float32], int],
    by_layer: _ByLayer,
    buffers: tuple[Pairs, Line, Line, Line, NDArray[Any]],
    planes: NDArray[Any],
) -> None:
    (_, samplers, weights, steps), (scaling, padding, encoding) = layers, form
    borders, counts = regions
    (starts, shares, held, rows), (pairs, samples, sums, interleaved, encoded) = by_layer, buffers
    width, painted = sums.shape[1], (0, sums.shape[1])
    for y in range(planes.shape[1]):
        for channel in range(3):
            _fill(sums[channel, painted[0] : painted[1]], padding[channel])
        painted = width, 0
        for n in range(len(weights)):
            start, end = span(borders[n, : counts[n]], y + 0.5, 0.5, width)
            if start == end:
                continue
            painted = min(painted[0], start), max(painted[1], end)
            count, sampler = -(-(end - start) // BLOCK) * BLOCK, samplers[n]
            line, taps = (y, start, count), (starts[n], shares[n, 0], shares[n, 1])
            if is_level(sampler):
                sample_level(samples, pictures[n], sampler, line, taps, pairs, (held[n], rows[n]))
            else:
                sample_slanted(samples, pictures[n], sampler, line, taps, pairs)
            red, green, blue = samples[0, :count], samples[1, :count], samples[2, :count]
            change_colors(red, green, blue, steps[n], means[n])
            for channel in range(3):
                gain, mean, inverse = scaling[0, 0], scaling[1, channel], scaling[3, channel]
                terms = gain * inverse, -mean * inverse, padding[channel], float32(weights[n])
                _add(sums[channel, start:end], samples[channel], terms)

        if len(planes) == 1:
            _interleave(sums[0], sums[1], sums[2], interleaved)
        for plane in range(len(planes)):
            encode_row(sums[plane] if len(planes) == 3 else interleaved, encoded, encoding)
            stream(planes[plane, y], encoded)
    finish_streaming()


@subkernel
def _add(sums: Line, values: Line, terms: tuple[float32, float32, float32, float32]) -> None:
    """The sums start as the padding, and each layer takes its weight's share from that."""
    use_widest_vectors()
    gain, offset, padding, weight = terms
    if weight == 1:
        for x in range(len(sums)):
            sums[x] = values[x] * gain + offset
    else:
        for x in range(len(sums)):
            sums[x] += (values[x] * gain + offset - padding) * weight


@subkernel
def _fill(line: Line, value: float32) -> None:
    for x in range(len(line)):
        line[x] = value


@subkernel
def _interleave(red: Line, green: Line, blue: Line, pixels: Line) -> None:
    for x in range(len(red)):
        pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2] = red[x], green[x], blue[x]

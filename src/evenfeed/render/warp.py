"""Any geometry, with any layers and their colours, in one pass straight into the batch.

Each output pixel takes a sample from every layer that shows at its centre. A row of the image is
finished while it is in the cache, and then goes to memory past the caches.
"""

import operator
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import as_int, inlined, kernel, subkernel
from evenfeed.core.vectors import array_at, finish_streaming, stream, use_widest_vectors
from evenfeed.plan.geometry import Floats, is_level, span
from evenfeed.plan.layers import Covers
from evenfeed.plan.sampling import WarpLayers
from evenfeed.render.color import MEAN_SIDE, change_colors, find_means
from evenfeed.render.covers import find_shown, is_covered
from evenfeed.render.lines import BLOCK, Line, clamp, copy, fill, in_range
from evenfeed.render.pixels import CENTRE, FILL, GAIN, PixelFormat, encode, interleave
from evenfeed.render.samplers import (
    RUN,
    Picture,
    Scratch,
    axis_of,
    find_taps,
    sample_level,
    sample_slanted,
)

# The columns of the table of pictures. Each picture has its address, height, width and stride.
_LAYER, _SAMPLED, _ORIGINAL = 0, 1, 5
_MAX_VALUES = 2**31
_TERM_REPEATS = 512
_ROUNDING = 1e-6
# A smooth layer's share of a pixel is that of these points in it. No two have an x or y in common.
_POINTS = tuple(((n + 0.5) / 8, (3 * n % 8 + 0.5) / 8) for n in range(8))


def warp_into(
    images: NDArray[Any],
    layers: WarpLayers,
    shown: Sequence[Sequence[int]],
    pictures: Sequence[NDArray[Any]],
    originals: Sequence[NDArray[Any]],
    pixels: PixelFormat,
) -> None:
    """Overwrite each image with the weighted sum of its layers, and the fill where none shows.

    Args:
        images: Contiguous [rows, bands, height, width], or [rows, 1, height, width * bands].
        layers: Those of the plan.
        shown: By row, the numbers of its layers that are in view.
        pictures: For each of those in turn, the [height, width, bands] that its sampler is for.
        originals: The same before any filter. They give the mean grey.
        pixels: The format.
    """
    dtype, bands, table, kept = pixels.source.dtype, pixels.terms.shape[1], [], []
    is_unfiltered = all(map(operator.is_, pictures, originals))
    for picture in pictures if is_unfiltered else (*pictures, *originals):
        (height, width, depth), size = picture.shape, dtype.itemsize
        if picture.dtype != dtype or depth != bands or not 0 < picture.size < _MAX_VALUES:
            raise ValueError(f"{picture.dtype} {picture.shape} is no picture of {bands} {dtype}")
        (stride, *inner), held = picture.strides, picture
        is_dense = inner == [bands * size, size] and stride >= width * bands * size
        if not is_dense or stride % size or stride * height >= _MAX_VALUES:
            kept.append(held := picture.copy())
            stride = width * bands * size
        table.append((held.ctypes.data, height, width, stride // size))
    ends, count = [0, *accumulate(map(len, shown))], len(pictures)
    fits = images.size and images.flags.c_contiguous and images.dtype == pixels.dtype
    if not (fits and len(images) == len(shown) and ends[-1] == count == len(originals)):
        raise ValueError(f"{count} pictures do not fit {images.dtype} {images.shape}")
    rows = zip(chain(*shown), table, table[len(table) - count :], strict=False)
    entries = np.array([(layer, *one, *other) for layer, one, other in rows], np.int64)
    form = pixels.terms, pixels.encoding, pixels.source, pixels.line
    planes, length = images.view(np.uint8), images.shape[3]
    _warp(planes, length, layers, entries.reshape(count, 9), np.array(ends), form)


class _Row(NamedTuple):
    """What is worked out once for the layers of one image.

    Attributes:
        pictures: Their rows in the table of pictures.
        borders: Those that cut the image come first, and `counts` has their number.
        means: Each one's mean grey before each step of colour.
        starts: By output column, as in `sample_level`. So are `weights`, of which a layer has
            those from `offsets[n]` to `offsets[n + 1]`.
        spans: [n, 2], the columns that each covers in the current line.
    """

    pictures: NDArray[np.int64]
    borders: Floats
    counts: NDArray[np.int64]
    means: Floats
    starts: NDArray[uint32]
    weights: Line
    offsets: NDArray[np.int64]
    spans: NDArray[np.int64]


class _Lines(NamedTuple):
    """One line's buffers. `samples` has two spare bands. `terms` repeats the format's."""

    samples: Line
    interleaved: Line
    sums: Line
    interleaved_sums: Line
    shows: NDArray[np.uint8]
    row_weights: Line
    terms: Line
    blank: NDArray[Any]
    encoded: NDArray[Any]


@kernel
def _warp(
    images: NDArray[np.uint8],
    length: int,
    layers: WarpLayers,
    table: NDArray[np.int64],
    ends: NDArray[np.int64],
    form: tuple[Line, int, NDArray[Any], Line],
) -> None:
    """Each line of a plane of `images` has `length` values."""
    (terms, encoding, source, like), (_, planes, height, size) = form, images.shape
    bands, kind = terms.shape[1], like.dtype
    width = planes * length // bands
    room, offsets = (width // BLOCK + 3) * BLOCK, np.zeros(len(table) + 1, np.int64)
    max_taps, max_width = 2, 0
    for n in range(len(table)):
        layer, rows, columns = table[n, _LAYER], table[n, _SAMPLED + 1], table[n, _SAMPLED + 2]
        sampler, is_filtered = layers.samplers[layer], layers.is_filtered[layer]
        taps = axis_of(sampler, as_int(0), columns, is_filtered)[3]
        max_taps = max(max_taps, taps, axis_of(sampler, as_int(1), rows, is_filtered)[3])
        offsets[n + 1], max_width = offsets[n] + taps, max(max_width, columns)
    scratch = (
        np.empty(room, uint32),
        np.empty((2, room), kind),
        np.empty((max_taps * bands + RUN, room), kind),
        np.empty((bands, room), kind),
        np.empty(max_width * bands + RUN, kind),
    )
    lines = _Lines(
        np.empty((bands + 2, room), kind),
        np.empty(bands * room, kind),
        np.empty((bands, room), float32),
        np.empty(bands * room, float32),
        np.empty((2, room), np.uint8),
        np.zeros(max_taps, kind),
        np.empty((FILL, planes, min(_TERM_REPEATS * bands, length)), float32),
        np.empty((planes, size), np.uint8),
        np.empty((planes, size), np.uint8),
    )
    _set_format(lines, terms, width, encoding)
    every = _Row(
        table,
        np.empty((len(table), *layers.borders.shape[1:])),
        np.zeros(len(table), np.int64),
        np.zeros((len(table), layers.color.shape[1])),
        np.empty((len(table), room), uint32),
        np.empty((offsets[-1], room), kind),
        offsets,
        np.zeros((len(table), 2), np.int64),
    )
    grid = np.empty((5, MEAN_SIDE**2), kind)
    for row in range(len(images)):
        own = ends[row], ends[row + 1]
        for n in range(own[0], own[1]):
            _prepare(every, n, layers, (height, width), source, (grid, lines))
        _fill_image(images[row], width, layers, every, own, form, scratch, lines)
    finish_streaming()


@subkernel
def _set_format(lines: _Lines, terms: Line, width: int, encoding: int) -> None:
    planes, size = lines.blank.shape
    for plane in range(planes):
        for term in range(FILL):
            line, period = lines.terms[term, plane], terms.shape[1] // planes
            for band in range(period):
                for i in range(band, len(line), period):
                    line[i] = terms[term, plane + band]
    _pad(lines.sums, terms)
    _write(lines, lines.sums, lines.interleaved_sums, (as_int(0), width, size // width), encoding)
    copy(lines.blank.reshape(-1), lines.encoded.reshape(-1))


@subkernel
def _pad(sums: Line, terms: Line) -> None:
    for band in range(len(sums)):
        fill(sums[band], terms[FILL, band])


@inlined
def _picture(entry: NDArray[np.int64], bands: int, like: NDArray[Any]) -> Picture:
    address, height, width, stride = entry[0], entry[1], entry[2], entry[3]
    return array_at(address, (height - 1) * stride + width * bands, like), height, width, stride


@subkernel
def _prepare(
    row: _Row,
    n: int,
    layers: WarpLayers,
    size: tuple[int, int],
    source: NDArray[Any],
    buffers: tuple[Line, _Lines],
) -> None:
    (height, width), (grid, lines), entry = size, buffers, row.pictures[n]
    layer, bands, columns = entry[_LAYER], len(lines.sums), entry[_SAMPLED + 2]
    for border in layers.borders[layer]:
        a, b, c = border[0], border[1], border[2]
        if min(a * width, 0) + min(b * height, 0) + c < -_ROUNDING * (abs(a) + abs(b)):
            copy(row.borders[n, row.counts[n]], border)
            row.counts[n] += 1
    if bands == 3:
        original = _picture(entry[_ORIGINAL:], bands, source)
        find_means(row.means[n], original, layers.color[layer], grid)
    if is_level(layers.samplers[layer]):
        axis = axis_of(layers.samplers[layer], as_int(0), columns, layers.is_filtered[layer])
        start, end = _columns(layers.extents[layer], width)
        for x in range(start, end + BLOCK):
            row.starts[n, x] = bands * find_taps(lines.row_weights, axis, x, columns)
            for tap in range(1, axis[3]):
                row.weights[row.offsets[n] + tap, x] = lines.row_weights[tap]


@inlined
def _columns(extent: Floats, width: int) -> tuple[int, int]:
    """A range that holds all of a layer's spans."""
    return int(clamp(extent[0] - 1, 0.0, width * 1.0)), int(clamp(extent[2] + 2, 0.0, width * 1.0))


@subkernel
def _fill_image(
    planes: NDArray[np.uint8],
    width: int,
    layers: WarpLayers,
    row: _Row,
    own: tuple[int, int],
    form: tuple[Line, int, NDArray[Any], Line],
    scratch: Scratch,
    lines: _Lines,
) -> None:
    """Layers that simply lie side by side go straight to the line. Others are summed first."""
    use_widest_vectors()
    (terms, encoding, source, _), samples, sums = form, lines.samples[:-2], lines.sums
    bands, is_summed = len(samples), False
    each = planes.shape[2] // width
    for n in range(own[0], own[1]):
        layer = row.pictures[n, _LAYER]
        is_summed |= layers.weight[layer] != 1 or is_covered(layers.covers, layer)
        is_summed |= layers.is_smooth and row.counts[n] > 0
    for y in range(planes.shape[1]):
        has_moved = y == 0
        for n in range(own[0], own[1]):
            extent, start, end = layers.extents[row.pictures[n, _LAYER]], 0, 0
            if extent[1] - 1 < y < extent[3] + 1:
                borders, (low, high) = row.borders[n, : row.counts[n]], _columns(extent, width)
                start, end = span(borders, y + 0.5, 0.5, width)
                if is_summed and layers.is_smooth:
                    start, end = _touched(borders, y, width)
                start, end = max(start, low), min(end, high)
            has_moved |= start != row.spans[n, 0] or end != row.spans[n, 1]
            row.spans[n, 0], row.spans[n, 1] = start, end
        if is_summed:
            _pad(sums, terms)
        elif has_moved:
            copy(lines.encoded.reshape(-1), lines.blank.reshape(-1))

        for n in range(own[0], own[1]):
            layer, start, end = row.pictures[n, _LAYER], row.spans[n, 0], row.spans[n, 1]
            if start >= end:
                continue
            count, sampler = (end - start + BLOCK - 1) // BLOCK * BLOCK, layers.samplers[layer]
            picture = _picture(row.pictures[n, _SAMPLED:], bands, source)
            if is_level(sampler):
                axis = axis_of(sampler, as_int(1), picture[1], layers.is_filtered[layer])
                top = find_taps(lines.row_weights, axis, y, picture[1])
                rows = top, lines.row_weights[: axis[3]]
                first = row.offsets[n]
                columns = row.starts[n], row.weights, row.offsets[n + 1] - first, first
                sample_level(samples, picture, rows, columns, (start, count), scratch)
            else:
                sample_slanted(samples, picture, sampler, (y, start, count), scratch)
            if bands == 3 and layers.painted[layer, 1]:
                _color_stage(lines, layers, layer, row.means[n], (y, start, end))
            elif bands == 3:
                change_colors(lines.samples, as_int(0), count, layers.color[layer], row.means[n])
            if is_summed:
                shows, weight = lines.shows[0, start:end], float32(layers.weight[layer])
                if layers.is_smooth:
                    weight /= float32(len(_POINTS))
                    borders = row.borders[n, : row.counts[n]]
                    _count_points(shows, lines.shows[1], borders, layers.covers, layer, (start, y))
                else:
                    find_shown(shows, layers.covers, layer, (start + 0.5, y + 0.5, 1.0))
                for band in range(bands):
                    _add(sums[band, start:end], samples[band], shows, terms[FILL, band], weight)
            else:
                _write(lines, samples, lines.interleaved, (start, end, each), encoding)

        if is_summed:
            _write(lines, sums, lines.interleaved_sums, (as_int(0), width, each), encoding)
        for plane in range(len(planes)):
            stream(planes[plane, y], lines.encoded[plane])


@subkernel
def _color_stage(
    lines: _Lines, layers: WarpLayers, layer: int, means: Floats, line: tuple[int, int, int]
) -> None:
    """A function's picture has padding in it. Only where an image lay beneath is it recoloured."""
    (y, start, end), done = line, line[1]
    while done < end:
        first, last = end, end
        for beneath in range(layers.painted[layer, 0], layers.painted[layer, 1]):
            low, high = span(layers.borders[beneath], y + 0.5, 0.5, end)
            if max(low, done) < min(high, first):
                first, last = max(low, done), high
        change_colors(lines.samples, first - start, last - start, layers.color[layer], means)
        done = last


@subkernel
def _touched(borders: Floats, y: int, width: int) -> tuple[int, int]:
    """The range of a line's pixels that have one of the `_POINTS` within the borders."""
    start, end = width, 0
    for across, down in _POINTS:
        low, high = span(borders, y + down, across, width)
        if low < high:
            start, end = min(start, low), max(end, high)
    return start, end


@subkernel
def _count_points(
    counts: Line, spare: Line, borders: Floats, covers: Covers, layer: int, corner: tuple[int, int]
) -> None:
    """Write on how many `_POINTS` the layer shows, for a run of pixels from the `corner` (x, y)."""
    use_widest_vectors()
    fill(counts, np.uint8(0))
    for across, down in _POINTS:
        x, y = corner[0] + across, corner[1] + down
        start, end = span(borders, y, x, len(counts))
        own, shows = counts[start:end], spare[: end - start]
        find_shown(shows, covers, layer, (x + start, y, 1.0))
        for i in range(len(own)):
            own[i] += shows[i]


@subkernel
def _add(sums: Line, samples: Line, shows: Line, base: float32, weight: float32) -> None:
    """The sums start as the fill `base`, and each layer takes its share from that."""
    use_widest_vectors()
    for x in range(len(sums)):
        sums[x] += (float32(in_range(samples[x])) - base) * (weight * float32(shows[x]))


@inlined
def _write(
    lines: _Lines, values: Line, spare: Line, span: tuple[int, int, int], encoding: int
) -> None:
    """Encode `values` [bands, pixels] into a range of columns, each of which has so many bytes."""
    (start, end, each), planes, terms = span, len(lines.encoded), lines.terms
    if planes < len(values):
        interleave(spare, values, (end - start + BLOCK - 1) // BLOCK * BLOCK)
    for plane in range(planes):
        row = lines.encoded[plane, each * start : each * end]
        own = spare if planes < len(values) else values[plane]
        encode(row, own, terms[CENTRE, plane], terms[GAIN, plane], encoding)

"""The warp's fast case: one pass that normalises, flips, resizes, crops and pads an image.

Each source row is normalised and blended along x once, into a buffer that stays in the cache; two
such rows then blend into an output row. Finished rows go straight to memory, past the caches.
`compat=True` relies on this order of float32 operations, which is also TensorFlow's.
"""

from typing import Any

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import blend_four, finish_streaming, quotient, stream
from evenfeed.render.pixels import (
    BLOCK,
    PixelFormat,
    blend_rows,
    encode_row,
    split_channels,
)

_Taps = tuple[NDArray[uint32], NDArray[float32]]
"""For each output index along an axis: the first of the two neighbours that it blends, and the
second's weight."""


def resize_into(
    canvas: NDArray[Any],
    image: NDArray[np.uint8],
    extent: tuple[float, float],
    resize: list[int],
    pixels: PixelFormat,
) -> None:
    """Overwrite all of `canvas` with the resized image, and the format's padding elsewhere.

    Args:
        canvas: It is contiguous, and has the dtype and layout of `pixels`.
        image: uint8 [height, width, 3].
        extent: The (width, height) that it covers. A reduced image ends in partial pixels.
        resize: As in `Sampling.resizes`.
        pixels: The format.
    """
    resized_x, resized_y, offset_x, offset_y, end_x, end_y, flip = resize
    dtype, channels_first, planes, storage, encoding, scaling, padding = pixels
    height, width, channels = (canvas.transpose(1, 2, 0) if channels_first else canvas).shape
    if not (
        image.shape[2:] == (3,)
        and image.dtype == np.uint8
        and image.size
        and canvas.flags.c_contiguous
        and canvas.dtype == dtype
        and channels == 3
        and max(-offset_x, 0) < end_x <= width
        and max(-offset_y, 0) < end_y <= height
    ):
        raise ValueError(f"{resize} does not lead from {image.shape} to {canvas.shape}")
    is_as_it_is = resize[:6] == [*extent, 0, 0, width, height] and extent == (width, height)
    if is_as_it_is and not flip and dtype == np.uint8 and image.shape == (height, width, 3):
        source = np.require(image, requirements=["C", "W"]).reshape(-1)
        _copy(source, canvas.reshape(planes, -1))
        return
    _resize(
        np.ascontiguousarray(image).reshape(len(image), -1),
        extent,
        (resized_x, resized_y),
        (offset_x, offset_y),
        (end_x, end_y),
        bool(flip),
        scaling,
        padding,
        encoding,
        canvas.view(storage).reshape(planes, height, -1),
    )


@kernel
def _copy(source: NDArray[np.uint8], planes: NDArray[np.uint8]) -> None:
    """Bytes that a function has made at the output's size need only the output's layout."""
    if len(planes) == 3:
        split_channels(source, planes.reshape(-1), planes.shape[1])
    else:
        for i in range(len(source)):
            planes[0, i] = source[i]


@kernel
def _resize(
    source: NDArray[np.uint8],
    extent: tuple[float, float],
    resized: tuple[int, int],
    offset: tuple[int, int],
    visible: tuple[int, int],
    flip: bool,
    scaling: NDArray[float32],
    padding: NDArray[float32],
    encoding: int,
    planes: NDArray[Any],
) -> None:
    """`source` is [height, width * 3]; `planes` is [3, height, width] or [1, height, width * 3]."""
    top, left = corner = max(-offset[1], 0), max(-offset[0], 0)
    width, height, offset = visible[0] - left, visible[1] - top, (offset[0] + left, offset[1] + top)
    values, padded = source.shape[1], -(-width // BLOCK) * BLOCK
    down = np.empty(height, uint32), np.empty(height, float32)
    across = np.empty(padded, uint32), np.empty(padded, float32)
    _fill_taps(down, len(source), extent[1], resized[1], offset[1], np.bool_(False), np.int64(1))
    _fill_taps(across, values // 3, extent[0], resized[0], offset[0], flip, np.int64(3))
    # Margins give the edge pixels a neighbour, whose weight is 0, and blend_four its fourth value.
    normalised = np.zeros(values + 2 * BLOCK, float32)
    stretched = np.empty((3, 3 * (padded + BLOCK)), float32)
    # For each plane, a line of padding, and a second one whose middle is overwritten. Whole blocks
    # keep every line aligned, without which odd widths take a fifth longer.
    lines = np.empty((2, len(planes), -(-planes.shape[2] // BLOCK) * BLOCK), planes.dtype)
    blank = np.empty(planes.shape[2], float32)
    for plane in range(len(planes)):
        for i in range(len(blank)):
            blank[i] = padding[plane if len(planes) == 3 else i % 3]
        for copy in range(2):
            encode_row(blank, lines[copy, plane], encoding)
    rows = normalised, stretched, lines
    _fill_planes(source, down, across, corner, width, flip, scaling, rows, encoding, planes)


@subkernel
def _fill_planes(
    source: NDArray[np.uint8],
    row_taps: _Taps,
    column_taps: _Taps,
    corner: tuple[int, int],
    width: int,
    flip: bool,
    scaling: NDArray[float32],
    rows: tuple[NDArray[float32], NDArray[float32], NDArray[Any]],
    encoding: int,
    planes: NDArray[Any],
) -> None:
    """`stretched` holds the latest even and odd source rows, blended along x, and a spare row."""
    (above, down), (left, across), (normalised, stretched, lines) = row_taps, column_taps, rows
    held_even = held_odd = -1
    is_planar = len(planes) == 3
    run, beside = width if is_planar else 3 * width, -3 if flip else 3
    margin = corner[1] if is_planar else 3 * corner[1]

    for y in range(len(down)):
        top = np.int64(above[y])
        bottom = top + 1 if down[y] else top
        for row in range(top, bottom + 1):
            if row == (held_odd if row % 2 else held_even):
                continue
            held_even, held_odd = (held_even, row) if row % 2 else (row, held_odd)
            _normalise(source[row], scaling, normalised[BLOCK:])
            target = stretched[2 if is_planar else row % 2]
            for block in range(len(across) // BLOCK):
                for i in range(BLOCK):
                    x = BLOCK * block + i
                    at = left[x] + BLOCK
                    blend_four(normalised, at, at + beside, across[x], target, 3 * x)
            if is_planar:
                split_channels(target, stretched[row % 2], len(across))
        for plane in range(len(planes)):
            start, end = plane * len(across), plane * len(across) + run
            upper, lower = stretched[top % 2, start:end], stretched[bottom % 2, start:end]
            blend_rows(upper, lower, down[y], lines[1, plane, margin:], encoding)
            stream(planes[plane, corner[0] + y], lines[1, plane])

    for plane in range(len(planes)):
        for y in range(planes.shape[1]):
            if not 0 <= y - corner[0] < len(down):
                stream(planes[plane, y], lines[0, plane])
    finish_streaming()


@subkernel
def _fill_taps(
    taps: _Taps,
    original: int,
    extent: float,
    resized: int,
    offset: int,
    flip: bool | np.bool_,
    unit: np.int64,
) -> None:
    """Fill in the taps of one axis, along which a source pixel takes `unit` values.

    The image covers `extent` of the `original` pixels: the last of a reduced one may be partial.
    """
    first, weight = taps
    ratio, unused = float32(extent) / float32(resized), float32(original - extent if flip else 0)
    for i in range(len(weight)):
        centre = (float32(i + offset) + float32(0.5)) * ratio - float32(0.5) + unused
        floor = np.floor(centre)
        low = min(max(int(floor), 0), original - 1)
        first[i] = unit * (original - 1 - low if flip else low)
        weight[i] = centre - floor if 0 <= floor < original - 1 else 0


@subkernel
def _normalise(
    pixels: NDArray[np.uint8], scaling: NDArray[float32], normalised: NDArray[float32]
) -> None:
    gain, mean, std, inverse, rest = scaling[0, 0], scaling[1], scaling[2], scaling[3], scaling[4]
    whole = len(pixels) // (3 * BLOCK)
    for block in range(whole):
        for i in range(3 * BLOCK):
            at = 3 * BLOCK * block + i
            centred = float32(pixels[at]) * gain - mean[i]
            normalised[at] = quotient(centred, std[i], inverse[i], rest[i])
    for i in range(len(pixels) % (3 * BLOCK)):
        at = 3 * BLOCK * whole + i
        normalised[at] = (float32(pixels[at]) * gain - mean[i]) / std[i]

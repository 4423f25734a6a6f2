"""Masks without rotation: crops on a small grid, and whole masks beside the resized image.

Both are bilinear samples of the original mask at evenly spaced points, in the Model Garden's order
of float32 operations. Only the rectangle that a mask touches is ever held or read.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, kernel, subkernel
from evenfeed.data.masks.patches import Patch, pack
from evenfeed.pipeline.placement import Pair, Placement

_Taps = tuple[NDArray[uint32], NDArray[uint32], NDArray[float32]]


def crop_into(
    crops: NDArray[float32],
    patches: Sequence[Patch | None],
    boxes: NDArray[float32],
    placement: Placement,
    *,
    compat: bool,
    binary: bool = False,
) -> None:
    """Overwrite `crops` [n, m, m] with samples whose outermost lie on the edges of `boxes` [n, 4].

    Boxes are (y0, x0, y1, x1) in output pixels. `binary` gives 1 from 0.5 up, and else 0. With
    `compat`, coordinate y reads index y (H - 1) / H, and 0 outside; otherwise y - 0.5, clamped.
    """
    side = crops.shape[1]
    if boxes.shape != (len(crops), 4):
        raise ValueError(f"The boxes {boxes.shape} do not fit the crops {crops.shape}")
    grids = _crop_grids(boxes, np.array(placement.image_info(), float32), side, compat)
    _sample_into(crops, patches, placement, (side, side), grids, not compat, binary)


def resize_masks_into(
    masks: NDArray[np.uint8], patches: Sequence[Patch | None], placement: Placement
) -> None:
    """Overwrite `masks` [n, height, width] with 1 where a placed pixel is at least half inside."""
    step = np.divide(placement.original, placement.resized)
    grids = np.empty((len(masks), 2, 2), float32)
    grids[:] = np.add(placement.offset, 0.5) * step - 0.5, step
    _sample_into(masks, patches, placement, placement.visible, grids, True, True)


def _sample_into(
    targets: NDArray[Any],
    patches: Sequence[Patch | None],
    placement: Placement,
    counts: Pair,
    grids: NDArray[float32],
    clamps: bool,
    binary: bool,
) -> None:
    """A grid is the first point and the step, each (y, x). The rest of a target becomes 0."""
    count, height, width = targets.shape
    fits = count == len(patches) and counts[0] <= height and counts[1] <= width
    if not (targets.flags.c_contiguous and fits):
        raise ValueError(f"{len(patches)} times {counts} samples do not fit {targets.shape}")
    size, flip = placement.original, placement.flip
    _sample(targets, *pack(patches), size, flip, counts, grids, clamps, binary)


@brief_kernel
def _crop_grids(
    boxes: NDArray[float32], info: NDArray[float32], side: int, compat: bool
) -> NDArray[float32]:
    grids = np.empty((len(boxes), 2, 2), float32)
    for n in range(len(boxes)):
        for axis in range(2):
            size, scale, offset = info[0, axis], info[2, axis], info[3, axis]
            low, high = (boxes[n, axis] + offset) / scale, (boxes[n, axis + 2] + offset) / scale
            if compat:
                low, high, last = low / size, high / size, size - float32(1)
                start, span = low * last, (high - low) * last
            else:
                start, span = low - float32(0.5), high - low
            grids[n, 0, axis] = start if side > 1 else start + span / float32(2)
            grids[n, 1, axis] = span / float32(max(side - 1, 1))
    return grids


@kernel
def _sample(
    targets: NDArray[Any],
    pixels: NDArray[np.uint8],
    places: NDArray[np.int64],
    size: Pair,
    flip: bool,
    counts: Pair,
    grids: NDArray[float32],
    clamps: bool,
    binary: bool,
) -> None:
    """`pixels` has the patches one after another, and `places` their (rows, columns, top, left)."""
    down = np.empty(counts[0], uint32), np.empty(counts[0], uint32), np.empty(counts[0], float32)
    across = np.empty(counts[1], uint32), np.empty(counts[1], uint32), np.empty(counts[1], float32)
    stretched, start = np.empty((2, counts[1]), float32), 0
    for n in range(len(targets)):
        rows, columns, top, left = places[n, 0], places[n, 1], places[n, 2], places[n, 3]
        grid, patch = grids[n], pixels[start : start + rows * columns]
        _fill_taps(down, grid[0, 0], grid[1, 0], size[0], top, rows, np.bool_(False), clamps)
        _fill_taps(across, grid[0, 1], grid[1, 1], size[1], left, columns, flip, clamps)
        line = np.empty(columns + 1, np.uint8)
        _blend(targets[n], patch, rows, line, stretched, down, across, binary)
        start += rows * columns


@subkernel
def _fill_taps(
    taps: _Taps,
    start: float32,
    step: float32,
    size: int,
    corner: int,
    outside: int,
    flip: bool | np.bool_,
    clamps: bool,
) -> None:
    """For each sample along an axis, its two indices in the patch and its weight. NaN is safe."""
    first, second, weight = taps
    for i in range(len(weight)):
        point = start + float32(i) * step
        if clamps:
            point = min(max(point, float32(0)), float32(size - 1))
        first[i], second[i], weight[i] = outside, outside, 0
        if 0 <= point <= size - 1:
            low, high = int(np.floor(point)), int(np.ceil(point))
            weight[i] = point - np.floor(point)
            low, high = (size - 1 - low, size - 1 - high) if flip else (low, high)
            if 0 <= low - corner < outside:
                first[i] = low - corner
            if 0 <= high - corner < outside:
                second[i] = high - corner


@subkernel
def _blend(
    target: NDArray[Any],
    patch: NDArray[np.uint8],
    rows: int,
    line: NDArray[np.uint8],
    stretched: NDArray[float32],
    down: _Taps,
    across: _Taps,
    binary: bool,
) -> None:
    """`stretched` holds two of the patch's rows, blended along x, while they are needed."""
    (above, below, y_weight), (left, right, x_weight) = down, across
    columns, start, end = len(line) - 1, 0, len(left)
    while start < end and left[start] == right[start] == columns:
        start += 1
    while start < end and left[end - 1] == right[end - 1] == columns:
        end -= 1
    taps = left[start:end], right[start:end], x_weight[start:end]

    everything = target.reshape(-1)
    for i in range(len(everything)):
        everything[i] = 0
    upper, lower = stretched[0, start:end], stretched[1, start:end]
    in_upper = in_lower = np.int64(-1)
    for y in range(len(above)):
        first, second = np.int64(above[y]), np.int64(below[y])
        if first == second == rows:
            continue
        if first == in_lower:
            upper, lower, in_upper, in_lower = lower, upper, in_lower, in_upper
        if first != in_upper:
            _stretch(patch[first * columns : (first + 1) * columns], line, taps, upper)
        if second != in_lower:
            _stretch(patch[second * columns : (second + 1) * columns], line, taps, lower)
        in_upper, in_lower, row, weight = first, second, target[y, start:end], y_weight[y]
        for x in range(len(row)):
            value = upper[x] + (lower[x] - upper[x]) * weight
            row[x] = float32(value >= float32(0.5)) if binary else value


@subkernel
def _stretch(
    row: NDArray[np.uint8], line: NDArray[np.uint8], taps: _Taps, result: NDArray[float32]
) -> None:
    """Whatever lies outside the patch reads a zero past the end of `row`, which may be empty."""
    for i in range(len(row)):
        line[i] = row[i]
    rest = line[len(row) :]
    for i in range(len(rest)):
        rest[i] = 0
    left, right, weight = taps
    for x in range(len(result)):
        a, b = float32(line[left[x]]), float32(line[right[x]])
        result[x] = a + (b - a) * weight[x]

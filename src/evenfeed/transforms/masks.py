"""Masks in the output: crops on a small grid, and whole masks beside the resized image.

Both are bilinear samples of the original mask at evenly spaced points, in the Model Garden's order
of float32 operations. Only the rectangle that a mask touches is ever held or read.
"""

from typing import Any

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.data.patches import Patch
from evenfeed.transforms.geometry import Pair, Placement

_Taps = tuple[NDArray[uint32], NDArray[uint32], NDArray[float32]]


def crop_into(
    crop: NDArray[float32],
    patch: Patch,
    box: NDArray[float32],
    placement: Placement,
    *,
    compat: bool,
    binary: bool = False,
) -> None:
    """Overwrite `crop` [m, m] with samples whose outermost lie on the edges of `box`.

    `box` is (y0, x0, y1, x1) in output pixels. `binary` gives 1 from 0.5 up, and else 0. With
    `compat`, coordinate y reads index y (H - 1) / H, and 0 outside; otherwise y - 0.5, clamped.
    """
    grid = _crop_grid(box, np.array(placement.image_info(), float32), len(crop), compat)
    _sample_into(crop, patch, placement, (len(crop), len(crop)), grid, not compat, binary)


def resize_mask_into(mask: NDArray[np.uint8], patch: Patch, placement: Placement) -> None:
    """Overwrite `mask` [height, width] with 1 where the placed image is at least half inside."""
    step = np.divide(placement.original, placement.resized)
    grid = np.array([np.add(placement.offset, 0.5) * step - 0.5, step], float32)
    _sample_into(mask, patch, placement, placement.visible, grid, True, True)


def _sample_into(
    target: NDArray[Any],
    patch: Patch,
    placement: Placement,
    counts: Pair,
    grid: NDArray[float32],
    clamps: bool,
    binary: bool,
) -> None:
    """`grid` is the first point and the step, each (y, x). The rest of `target` becomes 0."""
    if not (
        target.flags.c_contiguous and counts[0] <= len(target) and counts[1] <= target.shape[1]
    ):
        raise ValueError(f"{counts} samples do not fit {target.shape}")
    rows, columns = patch.pixels.shape
    # Whatever lies outside the patch reads this last row or column of zeros.
    bordered = np.zeros((rows + 1, columns + 1), np.uint8)
    bordered[:-1, :-1] = patch.pixels
    corner = patch.top, patch.left
    _sample(
        target, bordered, corner, placement.original, placement.flip, counts, grid, clamps, binary
    )


@kernel
def _crop_grid(
    box: NDArray[float32], info: NDArray[float32], side: int, compat: bool
) -> NDArray[float32]:
    grid = np.empty((2, 2), float32)
    for axis in range(2):
        size, _, scale, offset = info[:, axis]
        low, high = (box[axis] + offset) / scale, (box[axis + 2] + offset) / scale
        if compat:
            low, high, last = low / size, high / size, size - float32(1)
            start, span = low * last, (high - low) * last
        else:
            start, span = low - float32(0.5), high - low
        grid[0, axis] = start if side > 1 else start + span / float32(2)
        grid[1, axis] = span / float32(max(side - 1, 1))
    return grid


@kernel
def _sample(
    target: NDArray[Any],
    source: NDArray[np.uint8],
    corner: Pair,
    size: Pair,
    flip: bool,
    counts: Pair,
    grid: NDArray[float32],
    clamps: bool,
    binary: bool,
) -> None:
    rows, columns = counts
    down = np.empty(rows, uint32), np.empty(rows, uint32), np.empty(rows, float32)
    across = np.empty(columns, uint32), np.empty(columns, uint32), np.empty(columns, float32)
    outside_y, outside_x = source.shape[0] - 1, source.shape[1] - 1
    _fill_taps(down, grid[0, 0], grid[1, 0], size[0], corner[0], outside_y, np.bool_(False), clamps)
    _fill_taps(across, grid[0, 1], grid[1, 1], size[1], corner[1], outside_x, flip, clamps)
    _blend(target, source, down, across, binary)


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
    target: NDArray[Any], source: NDArray[np.uint8], down: _Taps, across: _Taps, binary: bool
) -> None:
    (above, below, y_weight), (left, right, x_weight) = down, across
    outside_y, outside_x = source.shape[0] - 1, source.shape[1] - 1
    start, end = 0, len(left)
    while start < end and left[start] == right[start] == outside_x:
        start += 1
    while start < end and left[end - 1] == right[end - 1] == outside_x:
        end -= 1
    left, right, x_weight = left[start:end], right[start:end], x_weight[start:end]

    everything = target.reshape(-1)
    for i in range(len(everything)):
        everything[i] = 0
    for y in range(len(above)):
        if above[y] == below[y] == outside_y:
            continue
        upper, lower, row = source[above[y]], source[below[y]], target[y, start:end]
        for x in range(len(row)):
            a, b = float32(upper[left[x]]), float32(upper[right[x]])
            c, d = float32(lower[left[x]]), float32(lower[right[x]])
            top, bottom = a + (b - a) * x_weight[x], c + (d - c) * x_weight[x]
            value = top + (bottom - top) * y_weight[y]
            row[x] = float32(value >= float32(0.5)) if binary else value

"""Masks under any geometry: bilinear samples on a grid, as the pixels are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32, uint32, uint64
from numpy.typing import NDArray

from evenfeed.core.kernels import as_int, kernel, subkernel
from evenfeed.core.vectors import use_widest_vectors
from evenfeed.data.masks.patches import Packed, Patch, pack
from evenfeed.plan.geometry import Floats, is_level, level_at, mapped, pull_back, span
from evenfeed.plan.layers import Covers, Views
from evenfeed.render.covers import find_shown, is_covered
from evenfeed.render.lines import blend, clamp, fill

# A sample this near to 0.5, or to the line between two pixels, is on it but for rounding.
_TIE = 1e-4
_BELOW_TIE, _ABOVE_TIE = float32(0.5 - _TIE / 2), float32(0.5 + _TIE)

_Mask = tuple[NDArray[np.uint8], NDArray[np.int64], float, float]
"""A patch's pixels, its (rows, columns, top, left), and the width and height of its image."""


def warp_masks_into(
    targets: NDArray[Any],
    patches: Sequence[Patch | None],
    layers: NDArray[np.int64],
    grids: Floats,
    views: Views,
    *,
    binary: bool,
    slack: float = 0.0,
) -> None:
    """Overwrite each of `targets` [n, rows, columns] with samples of its mask.

    Args:
        targets: They are contiguous.
        patches: The n masks.
        layers: The layer of each.
        grids: [n, 2, 2], each one's first point on the canvas and its step, both as (x, y).
        views: The plan's.
        binary: Give 1 above 0.5 and 0 below it. At 0.5 the pixel under the sample decides, so
            masks that do not overlap in their image never do on the grid.
        slack: How far outside its layer's borders a sample still counts, in pixels.
    """
    fits = len(targets) == len(patches) == len(layers) and grids.shape == (len(targets), 2, 2)
    if not (targets.flags.c_contiguous and fits):
        raise ValueError(f"{len(patches)} masks on {grids.shape} do not fit {targets.shape}")
    windows = np.zeros((len(targets), 4), np.int64)
    windows[:, :2] = targets.shape[1:]
    _warp_masks((targets.reshape(-1), windows), pack(patches), layers, grids, views, binary, slack)


@kernel
def warp_patches(
    masks: Packed, layers: NDArray[np.int64], stride: tuple[float, float], views: Views
) -> Packed:
    """The binary masks on their canvas, each only within the rectangle that it can reach.

    Each value stands for `stride` pixels along x and y, and is sampled at their centre.
    """
    if len(masks[1]) != len(layers):
        raise ValueError("Each mask needs a layer")
    windows, grids = np.zeros((len(layers), 4), np.int64), np.zeros((len(layers), 2, 2))
    total = 0
    for n in range(len(layers)):
        (rows, columns, top, left), matrix = masks[1][n], views.matrices[layers[n]]
        for axis in range(2 if rows else 0):
            low, high = np.inf, -np.inf
            for corner in range(4):
                x, y = float(left + corner % 2 * columns), float(top + corner // 2 * rows)
                x, y = x + corner % 2 - 0.5, y + corner // 2 - 0.5
                point = mapped(matrix, x, y)[axis]
                low, high = min(low, point), max(high, point)
                if level_at(matrix[2], x, y) <= 0:  # It lies behind the horizon.
                    low, high = -np.inf, np.inf
            # The view lies within the canvas, and so does every sample that is inside it.
            near, far = views.extents[layers[n], axis], views.extents[layers[n], 2 + axis]
            if near < far:
                start = max(int(np.ceil(clamp(low, near, far) / stride[axis] - 0.51)), 0)
                end = int(np.floor(clamp(high, near, far) / stride[axis] + 0.51))
                windows[n, 1 - axis], windows[n, 3 - axis] = max(end - start, 0), start
                grids[n, 0, axis], grids[n, 1, axis] = (start + 0.5) * stride[axis], stride[axis]
        total += windows[n, 0] * windows[n, 1]
    result = np.empty(total, np.uint8), windows
    _warp_masks(result, masks, layers, grids, views, as_int(1) > 0, np.float64(0))
    return result


@kernel
def _warp_masks(
    targets: tuple[NDArray[Any], NDArray[np.int64]],
    masks: Packed,
    layers: NDArray[np.int64],
    grids: Floats,
    views: Views,
    binary: bool,
    slack: float,
) -> None:
    (values, windows), (pixels, places) = targets, masks
    edges, borders, inverses, covers = views.edges, views.borders, views.inverses, views.covers
    width = start = end = 0
    for n in range(len(windows)):
        width = max(width, windows[n, 1])
    own, grid, sampler = np.empty((borders.shape[1] + 4, 3)), np.zeros((3, 3)), np.empty((3, 3))
    shares, stretched = np.empty((2, 2, width), float32)
    work = np.empty((2, width), uint32), shares, stretched
    grid[2, 2], shows = 1, np.empty(width, np.uint8)
    for n in range(len(windows)):
        place, layer, rows, columns = places[n], layers[n], windows[n, 0], windows[n, 1]
        for axis in range(2):
            grid[axis, axis], grid[axis, 2] = grids[n, 1, axis], grids[n, 0, axis]
        for axis in range(3):
            pull_back(sampler[axis], inverses[layer, axis], grid)
        # The sampler gives indices in the patch, and the first borders lie a pixel around it.
        for axis in range(2):
            for term in range(3):
                sampler[axis, term] -= (0.5 + place[3 - axis]) * sampler[2, term]
                own[axis, term] = sampler[axis, term] + sampler[2, term]
                own[2 + axis, term] = place[1 - axis] * sampler[2, term] - sampler[axis, term]
        for k in range(borders.shape[1]):
            pull_back(own[4 + k], borders[layer, k], grid)
            own[4 + k, 2] += slack * (abs(borders[layer, k, 0]) + abs(borders[layer, k, 1]))
        patch = pixels[start : start + place[0] * place[1]]
        flat = values[end : end + rows * columns]
        start, end, target = start + len(patch), end + len(flat), flat.reshape(rows, columns)
        mask = patch, place, edges[layer, 2, 2], edges[layer, 3, 2]
        fill(flat, np.uint8(0))
        if len(patch) and is_level(sampler):
            _sample_level(target, mask, sampler, own, binary, work)
        elif len(patch):
            _sample_slanted(target, mask, sampler, own, binary)
        if is_covered(covers, layer):
            _uncover(target, shows[:columns], covers, layer, grid)


@subkernel
def _uncover(
    target: NDArray[Any], shows: NDArray[np.uint8], covers: Covers, layer: int, grid: Floats
) -> None:
    for y in range(len(target)):
        find_shown(shows, covers, layer, (grid[0, 2], grid[1, 2] + y * grid[1, 1], grid[0, 0]))
        line = target[y]
        for x in range(len(shows)):
            line[x] = line[x] if shows[x] else 0


@subkernel
def _sample_slanted(
    target: NDArray[Any], mask: _Mask, sampler: Floats, borders: Floats, binary: bool
) -> None:
    patch, rows, columns = mask[0], mask[1][0], mask[1][1]
    for y in range(len(target)):
        start, end = span(borders, float(y), 0.0, target.shape[1])
        for x in range(start, end):
            column, row = mapped(sampler, float(x), float(y))
            value = float32(0.5)
            if 0 <= row < rows - 1 and 0 <= column < columns - 1:
                at, one = uint64(int(row) * columns + int(column)), uint64(1)
                across, below = float32(column - int(column)), at + uint64(columns)
                upper = blend(float32(patch[at]), float32(patch[at + one]), across)
                lower = blend(float32(patch[below]), float32(patch[below + one]), across)
                value = blend(upper, lower, float32(row - int(row)))
            if _BELOW_TIE < value <= _ABOVE_TIE:
                value = _sample(mask, column, row, binary)
            target[y, uint64(x)] = float32(value >= float32(0.5)) if binary else value


@subkernel
def _sample_level(
    target: NDArray[Any],
    mask: _Mask,
    sampler: Floats,
    borders: Floats,
    binary: bool,
    work: tuple[NDArray[uint32], NDArray[float32], NDArray[float32]],
) -> None:
    """Each row of the patch is blended along x once, and then serves every line that it touches."""
    (patch, place, width, height), (taps, shares, stretched) = mask, work
    rows, columns, held_even, held_odd = place[0], place[1], -2, -2
    first, last = span(borders[0:3:2], 0.0, 0.0, target.shape[1])
    for x in range(first, last):
        before, across = _tap(sampler[0, 0] * x + sampler[0, 2], place[3], width)
        for side in range(2):
            is_inside = 0 <= before + side < columns
            taps[side, x] = before + side if is_inside else 0
            shares[side, x] = (across if side else float32(1) - across) if is_inside else 0
    for y in range(len(target)):
        row = sampler[1, 1] * y + sampler[1, 2]
        start, end = span(borders, float(y), 0.0, last) if -1 < row < rows else (0, 0)
        start = max(start, first)
        if start >= end:
            continue
        above, down = _tap(row, place[2], height)
        for each in range(above, above + 2):
            if each != (held_odd if each & 1 else held_even):
                held_even, held_odd = (held_even, each) if each & 1 else (each, held_odd)
                result = stretched[each & 1, first:last]
                if 0 <= each < rows:
                    _stretch(result, patch[each * columns :], taps, shares, first)
                else:
                    fill(result, float32(0))
        upper, lower = stretched[above & 1, start:end], stretched[~above & 1, start:end]
        line = target[y, start:end]
        ties = _blend(line, upper, lower, down, binary)
        for x in range(len(line) if ties else 0):
            if _BELOW_TIE < blend(upper[x], lower[x], down) <= _ABOVE_TIE:
                column = sampler[0, 0] * (start + x) + sampler[0, 2]
                line[x] = _sample(mask, column, row, binary) >= float32(0.5)


@subkernel
def _blend(
    line: NDArray[Any],
    upper: NDArray[float32],
    lower: NDArray[float32],
    weight: float32,
    binary: bool,
) -> bool:
    """Returns whether some of a binary line's values are ties."""
    use_widest_vectors()
    if not binary:
        for x in range(len(line)):
            line[x] = blend(upper[x], lower[x], weight)
        return False
    ties = np.uint8(0)
    for x in range(len(line)):
        value = blend(upper[x], lower[x], weight)
        is_inside = value > _ABOVE_TIE
        ties |= np.uint8((value > _BELOW_TIE) != is_inside)
        line[x] = is_inside
    return bool(ties)


@subkernel
def _stretch(
    result: NDArray[float32],
    row: NDArray[np.uint8],
    taps: NDArray[uint32],
    shares: NDArray[float32],
    first: int,
) -> None:
    left, right = taps[0, first:], taps[1, first:]
    of_left, of_right = shares[0, first:], shares[1, first:]
    for x in range(len(result)):
        result[x] = float32(row[left[x]]) * of_left[x] + float32(row[right[x]]) * of_right[x]


@subkernel
def _sample(mask: _Mask, column: float, row: float, binary: bool) -> float32:
    """One sample, anywhere. It is for those at the patch's rim, and for ties."""
    _, place, width, height = mask
    (left, across), (top, down) = _tap(column, place[3], width), _tap(row, place[2], height)
    upper = blend(_pixel(mask, left, top), _pixel(mask, left + 1, top), across)
    lower = blend(_pixel(mask, left, top + 1), _pixel(mask, left + 1, top + 1), across)
    value = blend(upper, lower, down)
    if binary and _BELOW_TIE < value <= _ABOVE_TIE:
        return _pixel(mask, left + int(across > 0.5 - _TIE), top + int(down > 0.5 - _TIE))
    return value


@subkernel
def _tap(point: float, corner: int, size: float) -> tuple[int, float32]:
    """The neighbour before a point of the patch, and the next one's weight. The image's outermost
    pixels reach to its edges."""
    point = point if point > -corner else float(-corner)
    point = point if point < size - 1 - corner else size - 1 - corner
    whole = np.floor(point)
    return int(whole), float32(point - whole)


@subkernel
def _pixel(mask: _Mask, x: int, y: int) -> float32:
    """All around the patch is 0."""
    patch, rows, columns = mask[0], mask[1][0], mask[1][1]
    return float32(patch[y * columns + x]) if 0 <= y < rows and 0 <= x < columns else float32(0)

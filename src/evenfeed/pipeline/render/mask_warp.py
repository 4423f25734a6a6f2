"""Masks under any affine geometry: bilinear samples on a grid, as the pixels are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.data.masks.patches import Patch, pack
from evenfeed.pipeline.geometry import Floats, pulled_back, span
from evenfeed.pipeline.render.pixels import blend
from evenfeed.pipeline.warps import Warps

# A sample this near to 0.5, or to the line between two pixels, is on it but for rounding.
_TIE = 1e-4


def warp_masks_into(
    targets: NDArray[Any],
    patches: Sequence[Patch | None],
    layers: NDArray[np.int64],
    grids: Floats,
    sizes: NDArray[np.int64],
    warps: Warps,
    *,
    binary: bool,
    slack: float = 0.0,
) -> None:
    """Overwrite each of `targets` [n, rows, columns] with samples of its mask.

    Args:
        targets: They are contiguous.
        patches: The n masks.
        layers: The layer of each.
        grids: [n, 2, 2], each one's first point on the canvas and its step, both as (y, x).
        sizes: By layer, the size of its image.
        warps: The plan's.
        binary: Give 1 above 0.5 and 0 below it. At 0.5 the pixel under the sample decides, so
            masks that do not overlap in their image never do on the grid.
        slack: How far outside its layer's borders a sample still counts, in pixels.
    """
    fits = len(targets) == len(patches) == len(layers) and grids.shape == (len(targets), 2, 2)
    if not (targets.flags.c_contiguous and fits):
        raise ValueError(f"{len(patches)} masks on {grids.shape} do not fit {targets.shape}")
    geometry = sizes[layers], warps.borders[layers], warps.inverses[layers], grids
    _warp_masks(targets, *pack(patches), geometry, binary, slack)


@kernel
def _warp_masks(
    targets: NDArray[Any],
    pixels: NDArray[np.uint8],
    places: NDArray[np.int64],
    geometry: tuple[NDArray[np.int64], Floats, Floats, Floats],
    binary: bool,
    slack: float,
) -> None:
    sizes, borders, inverses, grids = geometry
    own, grid, sampler = np.empty((borders.shape[1] + 4, 3)), np.zeros((2, 3)), np.empty((2, 3))
    start = 0
    for n in range(len(targets)):
        place = places[n]
        for axis in range(2):
            grid[axis, axis], grid[axis, 2] = grids[n, 1, axis], grids[n, 0, axis]
        for axis in range(2):
            a, b, c = pulled_back(inverses[n, axis], grid)
            # The sampler gives indices in the patch, and the first borders lie a pixel around it.
            c -= 0.5 + place[2 + axis]
            sampler[axis, 0], sampler[axis, 1], sampler[axis, 2] = a, b, c
            own[axis, 0], own[axis, 1], own[axis, 2] = a, b, c + 1
            own[2 + axis, 0], own[2 + axis, 1], own[2 + axis, 2] = -a, -b, place[axis] - c
        for k in range(borders.shape[1]):
            a, b, c = pulled_back(borders[n, k], grid)
            c += slack * (abs(borders[n, k, 0]) + abs(borders[n, k, 1]))
            own[4 + k, 0], own[4 + k, 1], own[4 + k, 2] = a, b, c
        patch = pixels[start : start + place[0] * place[1]]
        _sample(targets[n], patch, place, sizes[n], sampler, own, binary)
        start += len(patch)


@subkernel
def _sample(
    target: NDArray[Any],
    patch: NDArray[np.uint8],
    place: NDArray[np.int64],
    size: NDArray[np.int64],
    sampler: Floats,
    borders: Floats,
    binary: bool,
) -> None:
    everything = target.reshape(-1)
    for i in range(len(everything)):
        everything[i] = 0
    rows, columns, top, left = place[0], place[1], place[2], place[3]
    for y in range(len(target) if len(patch) else 0):
        start, end = span(borders, float(y), 0.0, target.shape[1])
        row, column = sampler[0, 0] * y + sampler[0, 2], sampler[1, 0] * y + sampler[1, 2]
        line = target[y]
        for x in range(start, end):
            down_to, across_to = row + sampler[0, 1] * x, column + sampler[1, 1] * x
            if 0 <= down_to < rows - 1 and 0 <= across_to < columns - 1:
                above, before = int(down_to), int(across_to)
                down, across = float32(down_to - above), float32(across_to - before)
                at, one = np.uint64(above * columns + before), np.uint64(1)
                upper = blend(float32(patch[at]), float32(patch[at + one]), across)
                at += np.uint64(columns)
                lower = blend(float32(patch[at]), float32(patch[at + one]), across)
            else:
                (above, down), (before, across) = (
                    _tap(down_to, top, size[0]),
                    _tap(across_to, left, size[1]),
                )
                upper = _along(patch, rows, columns, above, before, across)
                lower = _along(patch, rows, columns, above + 1, before, across)
            value = blend(upper, lower, down)
            if binary and 0.5 - _TIE / 2 < value <= 0.5 + _TIE:
                under = above + int(down > 0.5 - _TIE), before + int(across > 0.5 - _TIE)
                value = _along(patch, rows, columns, under[0], under[1], float32(0))
            line[np.uint64(x)] = float32(value >= float32(0.5)) if binary else value


@subkernel
def _tap(point: float, corner: int, size: int) -> tuple[int, float32]:
    """The neighbour before a point of the patch, and the next one's weight. The image's outermost
    pixels reach to its edges."""
    point = point if point > -corner else float(-corner)
    point = point if point < size - 1 - corner else float(size - 1 - corner)
    whole = np.floor(point)
    return int(whole), float32(point - whole)


@subkernel
def _along(
    patch: NDArray[np.uint8], rows: int, columns: int, y: int, x: int, weight: float32
) -> float32:
    """All around the patch is 0."""
    if not 0 <= y < rows:
        return float32(0)
    first = float32(patch[np.uint64(y * columns + x)]) if 0 <= x < columns else float32(0)
    second = float32(patch[np.uint64(y * columns + x + 1)]) if -1 <= x < columns - 1 else float32(0)
    return blend(first, second, weight)

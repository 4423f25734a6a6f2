"""The parsers' mask crops, which read a mask up to half a pixel off, and 0 outside it."""

from collections.abc import Sequence

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.data.masks.patches import Packed, Patch, pack
from evenfeed.model_garden.geometry import placement
from evenfeed.plan.plan import Plan
from evenfeed.render.lines import Line, blend


def crop_into(
    crops: NDArray[float32],
    patches: Sequence[Patch | None],
    plan: Plan,
    layers: NDArray[np.int64],
    boxes: NDArray[float32],
    binary: bool,
) -> None:
    """As `render.masks.crop_into`, but the coordinate x reads the index x (W - 1) / W."""
    if not (crops.flags.c_contiguous and len(crops) == len(patches) == len(boxes) == len(layers)):
        raise ValueError(f"{len(patches)} masks in {boxes.shape} do not fit {crops.shape}")
    size, scale, offset, is_flipped = (each[layers] for each in placement(plan.layers))
    low, high = ((corner + offset) / scale / size for corner in (boxes[:, :2], boxes[:, 2:]))
    side, last = crops.shape[1], size - float32(1)
    start, length = low * last, (high - low) * last
    start = start if side > 1 else start + length / float32(2)
    step = length / float32(max(side - 1, 1))
    points = start[..., None] + np.arange(side, dtype=float32) * step[..., None]
    # A point outside the image reads a place that lies in no patch.
    is_inside = (points >= 0) & (points <= last[..., None])
    taps = np.stack([np.floor(points), np.ceil(points)], axis=2)
    taps[is_flipped, 0] = last[is_flipped, 0, None, None] - taps[is_flipped, 0]
    taps = np.where(is_inside[:, :, None], taps, -1).astype(np.int64)
    weights = np.where(is_inside, points - np.floor(points), float32(0))
    _sample(crops, pack(patches), taps, weights, binary)


@kernel
def _sample(
    crops: Line, masks: Packed, taps: NDArray[np.int64], weights: Line, binary: bool
) -> None:
    """`taps` [n, axes, 2, side] has each sample's two neighbours, and `weights` the second's."""
    (pixels, places), lines, start = masks, np.empty((2, crops.shape[2]), float32), 0
    for n in range(len(crops)):
        rows, columns, top, left = places[n]
        for y in range(crops.shape[1]):
            for side in range(2):
                row = taps[n, 1, side, y] - top
                first, count = start + row * columns, columns if 0 <= row < rows else 0
                _stretch(
                    lines[side], pixels[first : first + count], left, taps[n, 0], weights[n, 0]
                )
            for x in range(crops.shape[2]):
                value = blend(lines[0, x], lines[1, x], weights[n, 1, y])
                crops[n, y, x] = float32(value >= float32(0.5)) if binary else value
        start += rows * columns


@subkernel
def _stretch(line: Line, row: Line, left: int, taps: NDArray[np.int64], weights: Line) -> None:
    for x in range(len(line)):
        one, other = np.uint64(taps[0, x] - left), np.uint64(taps[1, x] - left)
        a = float32(row[one]) if one < np.uint64(len(row)) else float32(0)
        b = float32(row[other]) if other < np.uint64(len(row)) else float32(0)
        line[x] = blend(a, b, weights[x])

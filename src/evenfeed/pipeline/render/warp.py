"""Any affine geometry, with any number of layers, in one pass straight into the batch.

Each output pixel takes a bilinear sample from every layer whose window holds its centre.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import finish_streaming, stream
from evenfeed.data.masks.patches import Patch
from evenfeed.pipeline.draft import Layers, scaling
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.render.pixels import PixelFormat, blend, blend_rows, split_channels


def warp_into(
    canvas: NDArray[Any],
    pictures: Sequence[NDArray[np.uint8]],
    factors: Sequence[int],
    layers: Layers,
    visible: Pair,
    pixels: PixelFormat,
) -> None:
    """Overwrite `canvas` with the weighted sum of the layers, and zeros where none shows.

    Each layer has a picture [height, width, 3], which is reduced by its factor. Only the `visible`
    part of the canvas, from its top left, shows anything.
    """
    height, width = canvas.shape[1:] if pixels.channels_first else canvas.shape[:2]
    fits = canvas.flags.c_contiguous and visible[0] <= height and visible[1] <= width
    is_rgb = all(p.dtype == np.uint8 and p.shape[2:] == (3,) and p.size for p in pictures)
    if not (fits and is_rgb and canvas.size == 3 * height * width):
        raise ValueError(f"The layers of {visible} pixels do not fit {canvas.shape}")
    reductions, count = np.array(factors, np.float64)[:, None], len(pictures)
    centres = scaling(count, 1, 0.5)
    inverses = scaling(count, 1 / reductions) @ np.linalg.inv(layers.matrix) @ centres
    _warp(
        tuple(np.require(picture, requirements=["C", "W"]) for picture in pictures),
        inverses,
        layers.window / reductions,
        layers.weight.astype(float32),
        (visible[0], visible[1]),
        pixels.scaling,
        pixels.encoding,
        canvas.view(pixels.storage).reshape(pixels.planes, height, -1),
    )


def warp_masks_into(
    targets: NDArray[Any],
    patches: Sequence[Patch | None],
    spans: NDArray[Any],
    counts: Pair,
    layers: Layers,
    layer: int,
    binary: bool,
) -> None:
    """Overwrite each of `targets` with `counts` samples of a mask of that layer, and then zeros.

    The outermost samples lie on the edges of `spans` [n, 4], which is on the canvas, and a single
    sample in the middle. `binary` gives 1 from 0.5 up, and else 0.
    """
    targets.fill(0)
    gaps, extents = np.subtract(counts, 1), spans[:, 2:] - spans[:, :2]
    grids = scaling(
        len(spans), extents / np.maximum(gaps, 1), spans[:, :2] + extents / 2 * (gaps == 0)
    )
    inverses, (height, width) = np.linalg.inv(layers.matrix[layer]) @ grids, layers.size[layer]
    for target, patch, inverse in zip(targets, patches, inverses, strict=True):
        if patch is not None and patch.pixels.size:
            # A margin of zeros, except at the image's edges, makes the patch sample as the whole.
            x0, y0, x1, y1 = patch.box
            margins = (min(y0, 1), min(height - y1, 1)), (min(x0, 1), min(width - x1, 1))
            corner = np.array([y0 - margins[0][0], x0 - margins[1][0]])
            inverse[:2, 2] -= corner
            padded = np.ascontiguousarray(np.pad(patch.pixels, margins)[..., None])
            window = layers.window[layer] - np.tile(corner, 2)
            _warp_mask(target[: counts[0], : counts[1]], padded, inverse, window, binary)


@kernel
def _warp(
    pictures: tuple[NDArray[np.uint8], ...],
    inverses: NDArray[np.float64],
    windows: NDArray[np.float64],
    weights: NDArray[float32],
    visible: Pair,
    normalisation: NDArray[float32],
    encoding: int,
    planes: NDArray[Any],
) -> None:
    """`planes` is [3, height, width] or [1, height, width * 3]."""
    run = planes.shape[2]
    width = run * len(planes) // 3
    sums, channels = np.empty(3 * width, float32), np.empty(3 * width, float32)
    line = np.empty(run, planes.dtype)
    for y in range(planes.shape[1]):
        sums[:] = 0
        for layer in range(len(pictures) if y < visible[0] else 0):
            geometry = inverses[layer], windows[layer]
            _add_layer(
                sums[: 3 * visible[1]], y, pictures[layer], geometry, weights[layer], normalisation
            )
        if len(planes) == 3:
            split_channels(sums, channels, width)
        for plane in range(len(planes)):
            values = channels[plane * run : (plane + 1) * run] if len(planes) == 3 else sums
            blend_rows(values, values, float32(0), line, encoding)
            stream(planes[plane, y], line)
    finish_streaming()


@subkernel
def _add_layer(
    sums: NDArray[float32],
    y: int,
    picture: NDArray[np.uint8],
    geometry: tuple[NDArray[np.float64], NDArray[np.float64]],
    weight: float32,
    normalisation: NDArray[float32],
) -> None:
    inverse, window = geometry
    gain, mean, inverse_std = normalisation[0, 0], normalisation[1], normalisation[3]
    for x in range(len(sums) // 3):
        is_inside, down, across = _locate(y, x, inverse, window, picture)
        for channel in range(3 if is_inside else 0):
            value = _sample(picture, down, across, channel) * gain - mean[channel]
            sums[3 * x + channel] += value * inverse_std[channel] * weight


@kernel
def _warp_mask(
    target: NDArray[Any],
    mask: NDArray[np.uint8],
    inverse: NDArray[np.float64],
    window: NDArray[np.float64],
    binary: bool,
) -> None:
    for y in range(target.shape[0]):
        for x in range(target.shape[1]):
            is_inside, down, across = _locate(y, x, inverse, window, mask)
            value = _sample(mask, down, across, np.int64(0)) if is_inside else float32(0)
            target[y, x] = float32(value >= float32(0.5)) if binary else value


_Tap = tuple[int, int, float32]
"""Two neighbours along an axis, and the weight of the second."""


@subkernel
def _locate(
    y: int, x: int, inverse: NDArray[np.float64], window: NDArray[np.float64], image: NDArray[Any]
) -> tuple[bool, _Tap, _Tap]:
    row = inverse[0, 0] * y + inverse[0, 1] * x + inverse[0, 2]
    column = inverse[1, 0] * y + inverse[1, 1] * x + inverse[1, 2]
    is_inside = window[0] <= row <= window[2] and window[1] <= column <= window[3]
    return is_inside, _tap(row, image.shape[0]), _tap(column, image.shape[1])


@subkernel
def _tap(point: float, size: int) -> _Tap:
    """Any point is safe, NaN too."""
    index = min(point - 0.5, size - 1.0) if point > 0.5 else 0.0
    first = int(index)
    return first, min(first + 1, size - 1), float32(index - first)


@subkernel
def _sample(image: NDArray[np.uint8], down: _Tap, across: _Tap, channel: int | np.int64) -> float32:
    (top, bottom, y_weight), (left, right, x_weight) = down, across
    upper = blend(float32(image[top, left, channel]), float32(image[top, right, channel]), x_weight)
    lower = blend(
        float32(image[bottom, left, channel]), float32(image[bottom, right, channel]), x_weight
    )
    return blend(upper, lower, y_weight)

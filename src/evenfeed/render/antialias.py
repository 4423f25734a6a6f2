"""Resizing a window of an image with a triangle filter, as Pillow and torchvision do."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel


def resize_window(
    image: NDArray[np.uint8], window: Sequence[float], size: Sequence[int]
) -> NDArray[np.uint8]:
    """Resize a box (x0, y0, x1, y1), which may overhang `image`, to `size` (width, height)."""
    (x0, y0, x1, y1), (columns, rows) = map(float, window), size
    height, _, channels = image.shape
    if not (-(2**40) < y0 < y1 < 2**40 and -(2**40) < x0 < x1 < 2**40 and channels == 3):
        raise ValueError(f"{window} is not a window of an image of {image.shape}")
    result = np.empty((rows, columns * 3), np.uint8)
    source = np.require(image, requirements=["C", "W"]).reshape(height, -1)
    _resize_window(source, (x0, y0, x1, y1), result)
    return result.reshape(rows, columns, 3)


@kernel
def _resize_window(
    source: NDArray[np.uint8], window: tuple[float, ...], result: NDArray[np.uint8]
) -> None:
    x0, y0, x1, y1 = window
    height, width = len(source), source.shape[1] // 3
    rows, columns = len(result), result.shape[1] // 3
    y_taps, x_taps = _tap_count(y1 - y0, rows, height), _tap_count(x1 - x0, columns, width)
    down = np.empty(rows, uint32), np.empty((rows, y_taps), float32)
    across = np.empty(columns, uint32), np.empty((columns, x_taps), float32)
    _fill_taps(down[0], down[1], y0, y1, height)
    _fill_taps(across[0], across[1], x0, x1, width)
    _filter(source, down[0], down[1], across[0], across[1], np.empty(3 * width, float32), result)


@subkernel
def _tap_count(span: float, samples: int, size: int) -> int:
    return min(math.ceil(2 * max(span / samples, 1.0)), size)


@subkernel
def _fill_taps(
    firsts: NDArray[uint32], weights: NDArray[float32], start: float, end: float, size: int
) -> None:
    """Each sample's first source index, and weights from there on that sum to 1."""
    step, taps = (end - start) / len(firsts), weights.shape[1]
    reach = max(step, 1.0)
    for i in range(len(firsts)):
        centre = min(max(start + (i + 0.5) * step - 0.5, -0.5), size - 0.5)
        first = min(max(math.floor(centre - reach) + 1, 0), size - taps)
        firsts[i], total = first, 0.0
        for tap in range(taps):
            weights[i, tap] = max(1 - abs(first + tap - centre) / reach, 0.0)
            total += weights[i, tap]
        for tap in range(taps):
            weights[i, tap] /= total


@subkernel
def _filter(
    source: NDArray[np.uint8],
    tops: NDArray[uint32],
    y_weights: NDArray[float32],
    lefts: NDArray[uint32],
    x_weights: NDArray[float32],
    blended: NDArray[float32],
    result: NDArray[np.uint8],
) -> None:
    """Rows are blended first, which vectorises, and then each is filtered along x."""
    taps = x_weights.shape[1]
    start, end = 3 * np.int64(lefts[0]), 3 * (np.int64(lefts[-1]) + taps)
    used = blended[start:end]
    for y in range(len(tops)):
        for i in range(len(used)):
            used[i] = 0
        for tap in range(y_weights.shape[1]):
            row, weight = source[tops[y] + tap, start:end], y_weights[y, tap]
            for i in range(len(used) if weight else 0):
                used[i] += float32(row[i]) * weight
        target = result[y]
        for x in range(len(lefts)):
            red = green = blue = float32(0.5)
            at = np.uint64(3) * lefts[x]
            for tap in range(taps):
                weight = x_weights[x, tap]
                red += blended[at] * weight
                green += blended[at + np.uint64(1)] * weight
                blue += blended[at + np.uint64(2)] * weight
                at += np.uint64(3)
            target[3 * x], target[3 * x + 1] = np.int32(red), np.int32(green)
            target[3 * x + 2] = np.int32(blue)

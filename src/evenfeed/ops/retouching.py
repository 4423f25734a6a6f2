"""The steps of RandAugment that depend on a picture's other pixels, with Pillow's arithmetic."""

from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import use_widest_vectors

RETOUCHES = ("autocontrast", "equalize", "contrast", "sharpness")
_AUTOCONTRAST, _EQUALIZE = range(2)
_LUMA = (0.299, 0.587, 0.114)

_Bytes = NDArray[np.uint8]


def retouched(image: NDArray[Any], name: str, amount: float) -> NDArray[Any]:
    """`image` is contiguous RGB, and may be changed. `amount` is Pillow's factor less 1."""
    if image.dtype != np.uint8:  # The steps are defined on bytes, but floats keep their fractions.
        levels = np.rint(image.clip(0, 1) * 255).astype(np.uint8)
        change = retouched(levels.copy(), name, amount) - levels.astype(float32)
        return np.clip(image + change / float32(255), 0, 1)
    if name == "sharpness":
        lines = image.reshape(len(image), -1)
        _sharpen(lines, lines.copy(), float32(amount))
    else:
        _remap(image.reshape(-1), RETOUCHES.index(name), float(amount))
    return image


@kernel
def _remap(values: _Bytes, step: int, amount: float) -> None:
    """Pass each channel through a table that follows from the histograms."""
    counts, tables = np.zeros((3, 256), np.int32), np.empty((3, 256), np.uint8)
    pixels, grey = len(values) // 3, 0.0
    for pixel in range(pixels):
        for channel in range(3):
            counts[channel, values[3 * pixel + channel]] += 1
    for channel in range(3):
        for level in range(256):
            grey += _LUMA[channel] * level * counts[channel, level] / pixels
    for channel in range(3):
        low, high, below = 0, 255, 0
        while not counts[channel, low]:
            low += 1
        while not counts[channel, high]:
            high -= 1
        per_level = (pixels - counts[channel, high]) // 255
        for level in range(256):
            if step == _AUTOCONTRAST:
                value = (level - low) * 255 / (high - low) if low < high else level
            elif step == _EQUALIZE:
                value = (per_level // 2 + below) // per_level if per_level else level
            else:
                value = level + amount * (level - np.rint(grey))
            tables[channel, level] = int(min(max(value, 0), 255))
            below += counts[channel, level]
    for pixel in range(pixels):
        for channel in range(3):
            values[3 * pixel + channel] = tables[channel, values[3 * pixel + channel]]


@kernel
def _sharpen(lines: _Bytes, old: _Bytes, amount: float32) -> None:
    """Move each value away from its smoothed self. The outermost pixels stay."""
    for y in range(1, len(lines) - 1):
        _sharpen_line(lines[y, 3:], old[y - 1], old[y], old[y + 1], amount)


@subkernel
def _sharpen_line(line: _Bytes, above: _Bytes, own: _Bytes, below: _Bytes, amount: float32) -> None:
    use_widest_vectors()
    for x in range(len(line) - 3):
        value, total = float32(own[x + 3]), float32(0)
        for n in range(0, 9, 3):
            total += float32(above[x + n]) + float32(own[x + n]) + float32(below[x + n])
        smooth = (total + float32(4) * value) * float32(1 / 13)
        line[x] = np.int32(min(max(value + amount * (value - smooth), float32(0)), float32(255)))

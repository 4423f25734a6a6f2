"""Brightness, contrast and saturation, as one pass over the pixels."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel

LUMA = (0.299, 0.587, 0.114)


def recolor(image: NDArray[np.uint8], factors: tuple[float, float, float]) -> NDArray[np.uint8]:
    """A copy of `image` [height, width, 3]. A factor of 1 changes nothing.

    Brightness scales the values, contrast their distance from the image's mean grey, and
    saturation their distance from the pixel's own grey. They are clipped once, at the end.
    """
    brightness, contrast, saturation = factors
    mean_grey = float(image[::4, ::4].mean(axis=0).mean(axis=0) @ LUMA)
    gain = brightness * contrast
    terms = gain * saturation, gain * (1 - saturation), brightness * (1 - contrast) * mean_grey
    result = np.empty(image.shape, np.uint8)
    _recolor(np.require(image, requirements=["C", "W"]).reshape(-1), terms, result.reshape(-1))
    return result


@kernel
def _recolor(
    source: NDArray[np.uint8], terms: tuple[float, float, float], result: NDArray[np.uint8]
) -> None:
    own, of_grey, offset = float32(terms[0]), float32(terms[1]), float32(terms[2] + 0.5)
    for pixel in range(len(source) // 3):
        at = 3 * pixel
        red, green, blue = float32(source[at]), float32(source[at + 1]), float32(source[at + 2])
        grey = red * float32(LUMA[0]) + green * float32(LUMA[1]) + blue * float32(LUMA[2])
        shift = grey * of_grey + offset
        result[at] = _byte(red * own + shift)
        result[at + 1] = _byte(green * own + shift)
        result[at + 2] = _byte(blue * own + shift)


@subkernel
def _byte(value: float32) -> np.int32:
    return min(max(np.int32(value), np.int32(0)), np.int32(255))

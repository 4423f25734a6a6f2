"""The changes of colour that ops make, on lines of pixels that are being rendered.

A step has six terms, which are all 0 where it changes nothing. First each value becomes itself
plus GAIN times itself, GREY times its pixel's grey and MEAN times its image's mean grey, clipped to
0 to 255. Then the hue turns by HUE of the circle, and the saturation and value of HSV grow by the
shares SATURATION and VALUE.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import subkernel
from evenfeed.core.vectors import use_widest_vectors
from evenfeed.plan.layers import GAIN, GREY, HUE, MEAN, SATURATION, VALUE
from evenfeed.render.bilinear import Line
from evenfeed.render.pixels import clamp, greater, lesser

LUMA = (0.299, 0.587, 0.114)
MEAN_SIDE = 32
"""An image's mean grey is that of a grid of this many pixels a side."""


@subkernel
def change_colors(
    red: Line, green: Line, blue: Line, steps: NDArray[np.float64], means: NDArray[np.float64]
) -> None:
    """In place, for values from 0 to 255. `means` has the image's mean grey before each step."""
    for n in range(len(steps)):
        step = steps[n]
        if step[GAIN] or step[GREY] or step[MEAN]:
            offset = float32(step[MEAN] * means[n])
            _mix(red, green, blue, float32(1 + step[GAIN]), float32(step[GREY]), offset)
        if step[HUE] or step[SATURATION] or step[VALUE]:
            turn = float32(6 * (step[HUE] - np.floor(step[HUE])))
            _turn(red, green, blue, turn, float32(1 + step[SATURATION]), float32(1 + step[VALUE]))


@subkernel
def find_means(
    means: NDArray[np.float64], picture: NDArray[np.uint8], steps: NDArray[np.float64], spare: Line
) -> None:
    """Write the mean grey that `picture` has before each step. `spare` is [3, MEAN_SIDE ** 2]."""
    count = len(steps)
    while count and not steps[count - 1, MEAN]:
        count -= 1
    red, green, blue = spare[0], spare[1], spare[2]
    for at in range(len(red) if count else 0):
        y = (2 * (at // MEAN_SIDE) + 1) * picture.shape[0] // (2 * MEAN_SIDE)
        x = (2 * (at % MEAN_SIDE) + 1) * picture.shape[1] // (2 * MEAN_SIDE)
        red[at], green[at], blue[at] = picture[y, x, 0], picture[y, x, 1], picture[y, x, 2]
    for n in range(count):
        total = 0.0
        for at in range(len(red)):
            total += float(_grey(red[at], green[at], blue[at]))
        means[n] = total / len(red)
        change_colors(red, green, blue, steps[n : n + 1], means[n : n + 1])


@subkernel
def _grey(red: float32, green: float32, blue: float32) -> float32:
    return red * float32(LUMA[0]) + green * float32(LUMA[1]) + blue * float32(LUMA[2])


@subkernel
def _mix(red: Line, green: Line, blue: Line, gain: float32, grey: float32, offset: float32) -> None:
    use_widest_vectors()
    for x in range(len(red)):
        r, g, b = red[x], green[x], blue[x]
        shift = _grey(r, g, b) * grey + offset
        red[x] = clamp(r * gain + shift, float32(0), float32(255))
        green[x] = clamp(g * gain + shift, float32(0), float32(255))
        blue[x] = clamp(b * gain + shift, float32(0), float32(255))


@subkernel
def _turn(
    red: Line, green: Line, blue: Line, turn: float32, saturation: float32, value: float32
) -> None:
    """Hues are in sixths of the circle. There is no branch, so that the loop vectorises."""
    use_widest_vectors()
    zero, one, two, six, tiny = float32(0), float32(1), float32(2), float32(6), float32(1e-9)
    for x in range(len(red)):
        r, g, b = red[x], green[x], blue[x]
        high = greater(greater(r, g), b)
        chroma = high - lesser(lesser(r, g), b)
        # One division serves for both, since it takes longer than all the rest.
        inverse = one / greater(chroma * high, tiny)
        lead = g - b if high == r else b - r if high == g else r - g
        base = zero if high == r else two if high == g else float32(4)
        hue = lead * high * inverse + base + turn
        hue -= six * np.floor(hue * float32(1 / 6))
        top = lesser(high * value, float32(255))
        depth = top * lesser(chroma * chroma * inverse * saturation, one)
        red[x] = top - depth * clamp(two - abs(hue - float32(3)), zero, one)
        green[x] = top - depth * clamp(abs(hue - two) - one, zero, one)
        blue[x] = top - depth * clamp(abs(hue - float32(4)) - one, zero, one)

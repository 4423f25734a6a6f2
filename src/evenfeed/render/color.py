"""The changes of colour that ops make, on lines of red, green and blue that are being rendered.

A step's terms are all 0 where it changes nothing. They act in this order, and each result is
clipped to black and white.

1. Each value grows by GAIN times itself, GREY times its pixel's grey and MEAN times its image's.
2. The hue turns by HUE of the circle, and HSV's other two grow by the shares SATURATION and VALUE.
3. In grey levels from 0 to 255: the highest SOLARIZE of them are inverted, those under 128 grow by
   LIFT, and the lowest POSTERIZE bits are cleared.
4. SWAP exchanges red and blue.
"""

import math

import numpy as np
from numpy import float32

from evenfeed.core.kernels import subkernel
from evenfeed.core.vectors import use_widest_vectors
from evenfeed.plan.geometry import Floats
from evenfeed.plan.layers import (
    GAIN,
    GREY,
    HUE,
    LIFT,
    MEAN,
    POSTERIZE,
    SATURATION,
    SOLARIZE,
    SWAP,
    VALUE,
)
from evenfeed.render.lines import Line, as_sample, clamp, greater, lesser, times, white, widened
from evenfeed.render.samplers import Picture

LUMA = (0.299, 0.587, 0.114)
MEAN_SIDE = 32
"""An image's mean grey is that of a grid of this many pixels a side."""


@subkernel
def change_colors(lines: Line, start: int, end: int, steps: Floats, means: Floats) -> None:
    """In place, on a part of `lines` [3, pixels]. `means` has the mean grey before each step."""
    red, green, blue = lines[0, start:end], lines[1, start:end], lines[2, start:end]
    for n in range(len(steps)):
        step = steps[n]
        if step[GAIN] or step[GREY] or step[MEAN]:
            offset = float32(step[MEAN] * means[n])
            _mix(red, green, blue, float32(1 + step[GAIN]), float32(step[GREY]), offset)
        if step[HUE] or step[SATURATION] or step[VALUE]:
            sixths = 6 * (step[HUE] - np.rint(step[HUE]))
            rounds = max(math.ceil(abs(sixths)), 1)
            for left in range(rounds - 1, -1, -1):
                gains = (1.0, 1.0) if left else (1 + step[SATURATION], 1 + step[VALUE])
                _turn(red, green, blue, sixths / rounds, float32(gains[0]), float32(gains[1]))
        if step[SOLARIZE] or step[LIFT] or step[POSTERIZE]:
            for line in red, green, blue:
                _step_levels(line, step[SOLARIZE], step[LIFT], step[POSTERIZE])
        for x in range(len(red) if step[SWAP] else 0):
            red[x], blue[x] = blue[x], red[x]


@subkernel
def find_means(means: Floats, picture: Picture, steps: Floats, grid: Line) -> None:
    """Write the mean grey that `picture` has before each step. `grid` is [3, MEAN_SIDE ** 2]."""
    (values, height, width, stride), count, size = picture, len(steps), MEAN_SIDE**2
    while count and not steps[count - 1, MEAN]:
        count -= 1
    for at in range(size if count else 0):
        y = (2 * (at // MEAN_SIDE) + 1) * height // (2 * MEAN_SIDE)
        x = (2 * (at % MEAN_SIDE) + 1) * width // (2 * MEAN_SIDE)
        for band in range(3):
            grid[band, at] = widened(values[y * stride + 3 * x + band])
    for n in range(count):
        total = 0.0
        for at in range(size):
            total += _grey(float32(grid[0, at]), float32(grid[1, at]), float32(grid[2, at]))
        means[n] = total / size
        change_colors(grid, np.int64(0), np.int64(size), steps[n : n + 1], means[n : n + 1])


@subkernel
def _grey(red: float32, green: float32, blue: float32) -> float32:
    return red * float32(LUMA[0]) + green * float32(LUMA[1]) + blue * float32(LUMA[2])


@subkernel
def _mix(red: Line, green: Line, blue: Line, gain: float32, grey: float32, offset: float32) -> None:
    use_widest_vectors()
    for x in range(len(red)):
        like, r, g, b = red[x], float32(red[x]), float32(green[x]), float32(blue[x])
        shift, low, high = _grey(r, g, b) * grey + offset, float32(0), float32(white(like))
        red[x] = as_sample(like, clamp(r * gain + shift, low, high))
        green[x] = as_sample(like, clamp(g * gain + shift, low, high))
        blue[x] = as_sample(like, clamp(b * gain + shift, low, high))


@subkernel
def _turn(
    red: Line, green: Line, blue: Line, sixths: float, saturation: float32, value: float32
) -> None:
    """Turn the hue by at most a sixth of the circle, without finding it.

    As the hue goes round, a channel's depth below the highest follows a triangle wave that is
    clipped to the chroma. For red the unclipped wave is g + b - r - lowest, and it rises where
    g > b. So a turn adds or takes its share of the chroma. The loop has no branch, and vectorises.
    """
    use_widest_vectors()
    kind, turn = red.dtype.type, float32(abs(sixths))
    if sixths < 0:  # The circle then goes round the other way.
        green, blue = blue, green
    for x in range(len(red)):
        r, g, b, zero = red[x], green[x], blue[x], kind(0)
        high, low = greater(greater(greater(r, g), b), zero), greater(lesser(lesser(r, g), b), zero)
        chroma, rest = kind(high - low), kind(r + g + b - low)
        gain = lesser(float32(white(r)) / float32(high), value)
        ratio = gain * lesser(float32(high) / float32(chroma), saturation)
        top, shift = lesser(times(high, value), white(r)), times(chroma, turn)
        red[x] = top - times(clamp(kind(rest - r - r + _signed(shift, g, b)), zero, chroma), ratio)
        green[x] = top - times(
            clamp(kind(rest - g - g + _signed(shift, b, r)), zero, chroma), ratio
        )
        blue[x] = top - times(clamp(kind(rest - b - b + _signed(shift, r, g)), zero, chroma), ratio)


@subkernel
def _signed(shift: float32, one: float32, other: float32) -> float32:
    return shift if one > other else -shift


@subkernel
def _step_levels(line: Line, solarize: float, lift: float, bits: float) -> None:
    """A value between two levels counts as the nearer, and keeps its fraction unless bits go."""
    use_widest_vectors()
    inverted_from, lifted_below = float32(255.5 - solarize), float32(127.5)
    added, size, top = float32(lift), float32(2.0**bits), float32(255)
    for x in range(len(line)):
        unit = float32(white(line[x])) / top
        level = clamp(float32(line[x]) / unit, float32(0), top)
        level = top - level if level >= inverted_from else level
        level = lesser(level + added, top) if level < lifted_below else level
        level = np.floor((level + float32(0.5)) / size) * size if bits else level
        line[x] = as_sample(line[x], level * unit)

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
from typing import Any

import numpy as np
from numpy import float32

from evenfeed.core.kernels import as_int, inlined, subkernel
from evenfeed.core.vectors import use_widest_vectors
from evenfeed.plan.geometry import Floats
from evenfeed.plan.layers import MEAN
from evenfeed.render.lines import (
    Line,
    as_factor,
    as_sample,
    clamp,
    greater,
    lesser,
    times,
    white,
    widened,
)
from evenfeed.render.samplers import Picture

LUMA = (0.299, 0.587, 0.114)
MEAN_SIDE = 32
"""An image's mean grey is that of a grid of this many pixels a side."""


@inlined
def change_colors(lines: Line, start: int, end: int, steps: Floats, means: Floats) -> None:
    """In place, on a part of `lines` [5, pixels], whose last two are spare.

    `means` has the image's mean grey before each step.
    """
    red, green, blue = lines[0, start:end], lines[1, start:end], lines[2, start:end]
    for n in range(len(steps) if start < end else 0):
        gain, grey, mean, hue, saturation, value, solarize, lift, posterize, swap = steps[n]
        if gain or grey or mean:
            _mix(red, green, blue, 1 + gain, grey, mean * means[n])
        if hue or saturation or value:
            sixths = 6 * (hue - np.rint(hue))
            rounds = max(math.ceil(abs(sixths)), 1)
            for left in range(rounds - 1, -1, -1):
                gains = (1.0, 1.0) if left else (1 + saturation, 1 + value)
                spare = lines[3, start:end], lines[4, start:end]
                _turn((red, green, blue, *spare), sixths / rounds, gains[0], gains[1])
        if solarize or lift or posterize:
            for line in red, green, blue:
                _step_levels(line, solarize, lift, posterize)
        for x in range(len(red) if swap else 0):
            red[x], blue[x] = blue[x], red[x]


@subkernel
def find_means(means: Floats, picture: Picture, steps: Floats, grid: Line) -> None:
    """Write the mean grey that `picture` has before each step. `grid` is [5, MEAN_SIDE ** 2]."""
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
            total += LUMA[0] * grid[0, at] + LUMA[1] * grid[1, at] + LUMA[2] * grid[2, at]
        means[n] = total / size
        change_colors(grid, as_int(0), as_int(size), steps[n : n + 1], means[n : n + 1])


@subkernel
def _mix(red: Line, green: Line, blue: Line, gain: float, grey: float, offset: float) -> None:
    use_widest_vectors()
    kind, like = red.dtype.type, red[0]
    zero, top = kind(0), white(like)
    base, sign = as_sample(like, float32(offset)), kind(np.sign(grey))
    factor, of_red = as_factor(like, gain), as_factor(like, abs(grey) * LUMA[0])
    of_green, of_blue = as_factor(like, abs(grey) * LUMA[1]), as_factor(like, abs(grey) * LUMA[2])
    for x in range(len(red)):
        r, g, b = greater(red[x], zero), greater(green[x], zero), greater(blue[x], zero)
        shift = kind(base + sign * (times(r, of_red) + times(g, of_green) + times(b, of_blue)))
        red[x] = clamp(kind(times(r, factor) + shift), zero, top)
        green[x] = clamp(kind(times(g, factor) + shift), zero, top)
        blue[x] = clamp(kind(times(b, factor) + shift), zero, top)


@inlined
def _turn(lines: tuple[Line, ...], sixths: float, saturation: float, value: float) -> None:
    """Turn the hue by at most a sixth of the circle, without finding it.

    As the hue goes round, a channel's depth below the highest follows a triangle wave that is
    clipped to the chroma. For red the unclipped wave is g + b - r - lowest, and it rises where
    g > b. So a turn adds or takes its share of the chroma. The gains then scale all depths by one
    ratio. That has loops of its own, because a processor overlaps only short rounds.
    """
    use_widest_vectors()
    (red, green, blue, ratios, tops), kind, like = lines, lines[0].dtype.type, lines[0][0]
    turn, gain, zero = as_factor(like, abs(sixths)), as_factor(like, value), kind(0)
    dullness, tiny = as_factor(like, 1 / max(saturation, 1.0)), float32(1e-9)
    fading = float32(clamp(saturation, 0.0, 1.0))
    if sixths < 0:  # The circle then goes round the other way.
        green, blue = blue, green
    for x in range(len(red)):
        high, low = _extremes(red[x], green[x], blue[x], zero)
        ratios[x] = greater(times(high, dullness), kind(high - low))
        tops[x] = lesser(times(high, gain), white(like))
    for x in range(len(red)):
        ratios[x] = as_factor(like, float32(tops[x]) * fading / (float32(ratios[x]) + tiny))
    for x in range(len(red)):
        r, g, b, ratio = red[x], green[x], blue[x], ratios[x]
        high, low = _extremes(r, g, b, zero)
        chroma, rest = kind(high - low), kind(r + g + b - low)
        top, shift = tops[x], times(chroma, turn)
        red[x] = top - times(clamp(kind(rest - r - r + _signed(shift, g, b)), zero, chroma), ratio)
        green[x] = top - times(
            clamp(kind(rest - g - g + _signed(shift, b, r)), zero, chroma), ratio
        )
        blue[x] = top - times(clamp(kind(rest - b - b + _signed(shift, r, g)), zero, chroma), ratio)


@subkernel
def _extremes(red: Any, green: Any, blue: Any, zero: Any) -> tuple[Any, Any]:
    """The highest and the lowest. Rounding may have taken a sample just below zero."""
    high, low = greater(greater(red, green), blue), lesser(lesser(red, green), blue)
    return greater(high, zero), greater(low, zero)


@subkernel
def _signed(shift: Any, one: Any, other: Any) -> Any:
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

"""RandAugment and TrivialAugment, which draw each row's steps from one set.

Geometry and fixed changes of colour join the plan. The *retouches* depend on a picture's other
pixels, and so paint it, with Pillow's arithmetic.
"""

import math
from collections import defaultdict
from typing import Any, ClassVar

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import use_widest_vectors
from evenfeed.data.source import Source
from evenfeed.ops.functions import Pixels
from evenfeed.ops.moves import Affine
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.geometry import Floats
from evenfeed.plan.layers import GAIN, GREY, LIFT, POSTERIZE, SOLARIZE
from evenfeed.plan.op import Motion, Needs, Op, changed
from evenfeed.render.color import LUMA

Step = tuple[str, float]
"""A name and its amount: degrees, a slope, pixels, levels, bits to drop, or a factor less 1."""

_MOVES = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
_ENHANCEMENTS = ("brightness", "color", "contrast", "sharpness")
_SHARED = (*_MOVES, *_ENHANCEMENTS, "autocontrast", "equalize", "posterize", "solarize")
_TERMS = {"brightness": GAIN, "solarize": SOLARIZE, "lift": LIFT, "posterize": POSTERIZE}
_RETOUCHES = ("autocontrast", "equalize", "contrast", "sharpness")
_AUTOCONTRAST, _EQUALIZE = range(2)
_DRAWS = 5

_Bytes = NDArray[np.uint8]


class _Policy(Op):
    """Each round runs as two parts: one edits the plan, and one paints the rows that need it."""

    _needs_rgb = _keeps_canvas = True
    _round: ClassVar[int]

    def _step(self, draws: list[float], width: int, height: int) -> Step:
        """That of one row in one round, from five uniform draws."""
        raise NotImplementedError

    def _parts(self) -> list[Op]:
        parts = [
            changed(self, _round=n, _needs=needs, _motion=motion, _shares_draws=True)
            for n in range(getattr(self, "count", 1))
            for needs, motion in ((Needs.PLAN, Motion.AFFINE), (Needs.PIXELS, Motion.NONE))
        ]
        return [*parts[:-1], changed(parts[-1], _shares_draws=False)]

    def _rehearsals(self) -> list[Op]:
        return [Pixels(_every_retouch), Affine(degrees=10)]

    def _steps(self, draft: Draft) -> list[Step]:
        draws = draft.draws(_DRAWS * (self._round + 1))[:, -_DRAWS:]
        return [*map(self._step, draws.tolist(), *draft.canvas.T.tolist())]

    def _edit(self, draft: Draft) -> None:
        matrices = scaling(len(draft.keys))
        colors: dict[int, Floats] = defaultdict(lambda: np.zeros(len(matrices)))
        for row, (name, amount) in enumerate(self._steps(draft)):
            if name in _MOVES:
                matrices[row, :2] = _move(name, amount, *draft.canvas[row].tolist())
            elif name == "color":
                colors[GAIN][row], colors[GREY][row] = amount, -amount
            elif name in _TERMS:
                colors[_TERMS[name]][row] = amount
        draft.move(matrices)
        draft.cut()
        draft.recolor(colors)

    def _chosen(self, draft: Draft) -> NDArray[np.bool_]:
        return np.array([name in _RETOUCHES for name, _ in self._steps(draft)])

    def _paint(self, image: NDArray[Any], key: int, source: Source) -> NDArray[Any]:
        draws = [keys.uniform(key, _DRAWS * self._round + n) for n in range(_DRAWS)]
        return _retouched(image, *self._step(draws, image.shape[1], image.shape[0]))


def _move(name: str, amount: float, width: int, height: int) -> list[list[float]]:
    """As in Pillow, a rotation is anticlockwise about the centre, and a shear about the corner."""
    if name == "rotate":
        cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
        x, y = width / 2, height / 2
        return [[cos, sin, x - cos * x - sin * y], [-sin, cos, y + sin * x - cos * y]]
    rows, axis = [[1.0, 0, 0], [0, 1.0, 0]], int(name.endswith("y"))
    rows[axis][1 - axis if name.startswith("shear") else 2] = amount
    return rows


class RandAugment(_Policy):
    """timm's `rand-m9-mstd0.5-inc1` (Cubuk et al., 2020). Its geometry moves the labels.

    Args:
        count: How many of its 15 steps are drawn. Each then runs with the chance 0.5.
        magnitude: Their strength, from 0 to 10.
        spread: The standard deviation of a normal draw that is added to the magnitude.
    """

    count: int = 2
    magnitude: float = 9.0
    spread: float = 0.5
    _limits: ClassVar = {"count": (1, 16), "magnitude": (0, 10), "spread": (0, 10)}
    _names = (*_SHARED, "invert", "lift")

    def _step(self, draws: list[float], width: int, height: int) -> Step:
        which, chance, sign, radius, angle = draws
        if chance >= 0.5:
            return "identity", 0
        name = self._names[int(which * len(self._names))]
        normal = math.sqrt(-2 * math.log1p(-radius)) * math.cos(2 * math.pi * angle)
        level = min(max(self.magnitude + self.spread * normal, 0), 10) / 10
        if levels := {"solarize": 256, "lift": 110, "posterize": 4}.get(name):
            return name, int(level * levels) + 4 * (name == "posterize")
        if name == "invert":
            return "solarize", 256
        shifts = {"translate_x": 0.45 * width, "translate_y": 0.45 * height}
        limit = {"rotate": 30, "shear_x": 0.3, "shear_y": 0.3, **shifts}.get(name, 0.9)
        return name, math.copysign(level * limit, sign - 0.5)


class TrivialAugment(_Policy):
    """torchvision's `TrivialAugmentWide` (Müller and Hutter, 2021). Its geometry moves the labels.

    It runs one of 14 steps, at one of 31 strengths.
    """

    _names = (*_SHARED, "identity")

    def _step(self, draws: list[float], width: int, height: int) -> Step:
        name, level = self._names[int(draws[0] * len(self._names))], int(draws[1] * 31) / 30
        if name == "posterize":
            return name, round(6 * level)
        if name == "solarize":
            return name, 1 + int(255 * level + 1e-9)
        if name.startswith("translate"):
            return name, math.copysign(int(32 * level), draws[2] - 0.5)
        return name, math.copysign(level * (135 if name == "rotate" else 0.99), draws[2] - 0.5)


class FixedRandAugment(_Policy):
    """torchvision's `RandAugment` with its defaults, for the classifiers of Ultralytics.

    It runs `count` of `TrivialAugment`'s steps, each at 0.3 of its full strength.
    """

    count: int = 2
    _limits: ClassVar = {"count": (1, 16)}

    def _step(self, draws: list[float], width: int, height: int) -> Step:
        name = TrivialAugment._names[int(draws[0] * len(TrivialAugment._names))]
        if levels := {"posterize": 1, "solarize": 77}.get(name):
            return name, levels
        shifts = {"translate_x": int(45 / 331 * width), "translate_y": int(45 / 331 * height)}
        amount = {"rotate": 9, "shear_x": 0.09, "shear_y": 0.09, **shifts}.get(name, 0.27)
        return name, math.copysign(amount, draws[2] - 0.5)


def _every_retouch(image: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    return _retouched(_retouched(image, "equalize", 0), "sharpness", 0)


def _retouched(image: NDArray[Any], name: str, amount: float) -> NDArray[Any]:
    """`image` is contiguous RGB, and may be changed. `amount` is Pillow's factor less 1."""
    if image.dtype != np.uint8:  # The steps are defined on bytes, but floats keep their fractions.
        levels = np.rint(image.clip(0, 1) * 255).astype(np.uint8)
        change = _retouched(levels.copy(), name, amount) - levels.astype(float32)
        return np.clip(image + change / float32(255), 0, 1)
    if name == "sharpness":
        lines = image.reshape(len(image), -1)
        _sharpen(lines, lines.copy(), float32(amount))
    else:
        _remap(image.reshape(-1), _RETOUCHES.index(name), float(amount))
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
            grey += LUMA[channel] * level * counts[channel, level] / pixels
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

"""The checks of the arguments that several recipes have."""

import numbers
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.box_formats import BOX_FORMATS
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.images.decoding import Size
from evenfeed.ops.augment import Augment
from evenfeed.ops.lists import OpList, check_ops
from evenfeed.plan.frame import FITS
from evenfeed.plan.op import Op
from evenfeed.render.pixels import DTYPES, MEAN, STD, Color
from evenfeed.targets.anchors import Anchors, anchor_grid

MAX_CROP_SIZE = 2**12
_MAX_INSTANCES = 2**24
_PLAIN = ((MEAN, STD), ((0, 0, 0), (1, 1, 1)))


def check_common_arguments(recipe: Any) -> None:
    """Check those that the recipe has, by their names, and store them as plain values."""
    # A None that is the recipe's own default needs no check.
    names = [
        field.name
        for field in fields(recipe)
        if field.name in _CHECKS and not (field.default is getattr(recipe, field.name) is None)
    ]
    checks.set_frozen_fields(recipe, **{n: _CHECKS[n](n, getattr(recipe, n)) for n in names})
    if (
        "mean" in names
        and getattr(recipe, "dtype", "") == "uint8"
        and (recipe.mean, recipe.std) not in _PLAIN
    ):
        raise ArgumentError(
            "dtype='uint8' is not normalised, so mean and std would do nothing. Leave them out, or "
            "use dtype='float32'."
        )
    if "max_size" in names:
        shorter, longer = recipe.min_size, recipe.max_size
        if longer < shorter:
            raise ArgumentError(f"max_size must be at least min_size, {shorter}, got {longer}.")
        check_size("(min_size, max_size)", (shorter, longer))
    if "anchors" in names:
        anchor_grid(recipe.anchors, recipe.size)  # It refuses a grid that is too large.


def check_size(name: str, size: object) -> Size:
    is_square = isinstance(size, numbers.Number | str)
    sides = (size, size) if is_square else checks.pair(name, size, "(height, width)")
    height, width = (checks.integer(name, side, 1) for side in sides)
    if height * width > checks.MAX_PIXELS or max(height, width) > 2**16:
        raise ArgumentError(f"{name}={size} is over the limits of 2^28 pixels and 2^16 a side.")
    return height, width


def as_pair(size: int | Size) -> Size:
    return (size, size) if isinstance(size, int) else size


def _augment(name: str, value: object) -> Augment | OpList | None:
    if value is None or isinstance(value, Augment):
        return value
    if not isinstance(value, list | tuple | Op):
        raise ArgumentTypeError(
            f"{name} must be an ef.Augment(...), a list from ef.ops or None, got "
            f"{checks.show(value)}. For example, write {name}=ef.ops.yolo()."
        )
    return check_ops(name, value)


def _targets(name: str, value: object) -> object:
    if not callable(value):
        raise ArgumentTypeError(f"{name} must be a function of one row, got {checks.show(value)}.")
    return value


def _color(name: str, value: object, low: float = 0, high: float = 255) -> Color:
    """One number stands for all three channels."""
    is_grey = isinstance(value, numbers.Number)
    values = (
        [value] * 3 if is_grey else checks.sequence(name, value, "a number, or (red, green, blue)")
    )
    if len(values) != 3:
        raise ArgumentError(
            f"{name} must be a number, or (red, green, blue), got {checks.show(value)}."
        )
    red, green, blue = (checks.number(name, each, low, high) for each in values)
    return red, green, blue


def _normalisation(name: str, value: object, low: float) -> Color:
    color = _color(name, value, low)
    if max(color) > 1:
        divided = tuple(round(each / 255, 4) for each in color)
        raise ArgumentError(
            f"{name} is for pixels from 0 to 1, got {checks.show(value)}. If that is for pixels up "
            f"to 255, write {name}={divided}."
        )
    return color


def _fill(name: str, value: object) -> Color | None:
    color = None if value is None else _color(name, value)
    if color and any(0 < each < 1 for each in color):
        raise ArgumentError(
            f"{name} is a colour from 0 to 255, got {checks.show(value)}. If that is for pixels up "
            f"to 1, write {name}={tuple(round(255 * each) for each in color)}."
        )
    return color


def _dtype(name: str, value: Any) -> str:
    """np.float16 and torch.bfloat16 mean what their names do."""
    spelling = getattr(value, "__name__", str(value)).rpartition(".")[2]
    return checks.choice(name, spelling if spelling in DTYPES else value, DTYPES)


def _thresholds(name: str, value: object) -> tuple[float, float]:
    meaning = "(background below, positive from)"
    low, high = (checks.number(name, each, 0, 1) for each in checks.pair(name, value, meaning))
    if low > high or np.float32(high) == 0:
        raise ArgumentError(
            f"{name} must be {meaning}, the second above 0 and not below the first, got {value}."
        )
    return low, high


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "mode": partial(checks.choice, allowed=("train", "eval", "predict")),
    "augment": _augment,
    "targets": _targets,
    "size": check_size,
    "mean": partial(_normalisation, low=0),
    # A smaller deviation could take a pixel beyond float16's range.
    "std": partial(_normalisation, low=0.001),
    "fill": _fill,
    "fit": partial(checks.choice, allowed=FITS),
    "box_format": partial(checks.choice, allowed=BOX_FORMATS),
    "class_ids": partial(checks.choice, allowed=("dense", "from_one", "source")),
    "max_instances": partial(checks.integer, low=1, high=_MAX_INSTANCES),
    "dtype": _dtype,
    "anchors": partial(checks.instance, kind=Anchors, wanted="an ef.Anchors(...)"),
    "thresholds": _thresholds,
    **dict.fromkeys(("min_size", "max_size"), partial(checks.integer, low=1)),
    **dict.fromkeys(("masks", "skip_crowds", "channels_first", "flat", "compat"), checks.flag),
    **dict.fromkeys(("keypoints", "oriented"), checks.flag),
}

"""The checks of the arguments that several recipes have."""

import numbers
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.ops.augment import Augment
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.render.pixels import DTYPES
from evenfeed.targets.anchors import Anchors, anchor_grid

MAX_CROP_SIZE = 2**12
_MAX_INSTANCES = 2**24


def check_common_arguments(recipe: Any) -> None:
    """Check those that the recipe has, by their names, and store them as plain values."""
    names = [field.name for field in fields(recipe) if field.name in _CHECKS]
    checks.set_frozen_fields(recipe, **{n: _CHECKS[n](n, getattr(recipe, n)) for n in names})
    if "max_size" in names:
        least, most = recipe.min_size, recipe.max_size
        if most < least:
            raise ArgumentError(f"max_size must be at least min_size, {least}, got {most}.")
        check_size("(min_size, max_size)", (least, most))
    if "anchors" in names:
        anchor_grid(recipe.anchors, recipe.size)  # It refuses a grid that is too large.


def check_size(name: str, size: object) -> Pair:
    is_square = isinstance(size, numbers.Number | str)
    sides = (size, size) if is_square else checks.pair(name, size, "(height, width)")
    height, width = (checks.integer(name, side, 1) for side in sides)
    if height * width > checks.MAX_PIXELS or max(height, width) > 2**16:
        raise ArgumentError(f"{name}={size} is over the limits of 2^28 pixels and 2^16 a side.")
    return height, width


def as_pair(size: int | Pair) -> Pair:
    return (size, size) if isinstance(size, int) else size


def _augment(name: str, value: object) -> Augment | None:
    wanted = "an ef.Augment(...) or None"
    return None if value is None else checks.instance(name, value, Augment, wanted)


def _max_instances(name: str, value: object) -> int | None:
    return None if value is None else checks.integer(name, value, 1, _MAX_INSTANCES)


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
    "size": check_size,
    "class_ids": partial(checks.choice, allowed=("dense", "from_one", "source")),
    "max_instances": _max_instances,
    "dtype": _dtype,
    "anchors": partial(checks.instance, kind=Anchors, wanted="an ef.Anchors(...)"),
    "thresholds": _thresholds,
    **dict.fromkeys(("min_size", "max_size"), partial(checks.integer, low=1)),
    **dict.fromkeys(("masks", "skip_crowds", "channels_first", "flat", "compat"), checks.flag),
}

"""The checks of the recipes' arguments. A name means the same in every recipe."""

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
from evenfeed.ops.arguments import foreign_remedy
from evenfeed.ops.augment import Augment
from evenfeed.ops.lists import OpList, check_ops
from evenfeed.plan.frame import FITS
from evenfeed.plan.op import Op
from evenfeed.render.pixels import DTYPES, MEAN, STD, Color
from evenfeed.targets.anchors import Anchors, anchor_grid

MAX_CROP_SIZE = 2**12
_MAX_INSTANCES = 2**24
_MAX_FLOAT = 1e38


class Default(tuple[Any, ...]):
    """The default of an argument that is meant for photos. For other images it gives way."""

    __slots__ = ()


def check_common_arguments(recipe: Any) -> None:
    """Check those that the recipe has, by their names, and store them as plain values."""
    for field in fields(recipe):
        name, value = field.name, getattr(recipe, field.name)
        # A None that is the recipe's own default needs no check, and a `Default` must stay one.
        if name in _CHECKS and not (field.default is value is None or isinstance(value, Default)):
            checks.set_frozen_fields(recipe, **{name: _CHECKS[name](name, value)})
    if getattr(recipe, "fit", None) == "cover" and recipe.mode != "train":
        raise ArgumentError("fit='cover' crops at random, so is only for training. Use 'center'.")
    if getattr(recipe, "dtype", "") == "uint8" and _normalises(recipe.mean, recipe.std):
        raise ArgumentError(
            "dtype='uint8' is not normalised, so mean and std would do nothing. Leave them out, or "
            "use dtype='float32'."
        )
    if hasattr(recipe, "max_size"):
        shorter, longer = recipe.min_size, recipe.max_size
        if longer < shorter:
            raise ArgumentError(f"max_size must be at least min_size, {shorter}, got {longer}.")
        check_size("(min_size, max_size)", (shorter, longer))
    if hasattr(recipe, "anchors"):
        anchor_grid(recipe.anchors, recipe.size)  # It refuses a grid that is too large.


def _normalises(mean: Any, std: Any) -> bool:
    is_plain = all(np.ravel(mean) == 0) and all(np.ravel(std) == 1)
    return not is_plain and (mean, std) != (MEAN, STD)


def check_size(name: str, size: object) -> Size:
    is_square = isinstance(size, numbers.Number | str)
    sides = (size, size) if is_square else checks.pair(name, size, "(height, width)")
    height, width = (checks.integer(name, side, 1) for side in sides)
    if height * width > checks.MAX_PIXELS or max(height, width) > 2**16:
        raise ArgumentError(f"{name}={size} is over the limits of 2^28 pixels and 2^16 a side.")
    return height, width


def _sizes(name: str, value: object) -> tuple[Size, ...]:
    if not (sizes := checks.sequence(name, value, "a list of sizes, such as [576, 640, 704]")):
        raise ArgumentError("sizes is empty. Give some, such as [576, 640, 704], or None.")
    return tuple(check_size(name, size) for size in sizes)


def as_pair(size: int | Size) -> Size:
    return (size, size) if isinstance(size, int) else size


def _augment(name: str, value: object) -> Augment | OpList | None:
    if value is None or isinstance(value, Augment):
        return value
    if not isinstance(value, list | tuple | Op):
        remedy = foreign_remedy(value) or f"For example, write {name}=ef.ops.yolo()."
        raise ArgumentTypeError(
            f"{name} must be an ef.Augment(...), a list from ef.ops or None, got "
            f"{checks.show(value)}. {remedy}"
        )
    return check_ops(name, value)


def _targets(name: str, value: object) -> object:
    if not callable(value):
        raise ArgumentTypeError(f"{name} must be a function of one row, got {checks.show(value)}.")
    return value


def _by_band(name: str, value: object, low: float, high: float) -> float | Color:
    """One number for all bands, or one for each. How many there are is checked at binding."""
    if isinstance(value, numbers.Number):
        return checks.number(name, value, low, high)
    values = checks.sequence(name, value, "a number, or one for each band")
    return tuple(checks.number(name, each, low, high) for each in values)


def _normalisation(name: str, value: object, low: float) -> float | Color | str:
    if isinstance(value, str):
        return checks.choice(name, value, ("auto",))
    return _by_band(name, value, low, _MAX_FLOAT)


def _fill(name: str, value: object) -> float | Color | None:
    if value is None:
        return None
    color = np.array(fill := _by_band(name, value, 0, 255))
    if ((color > 0) & (color < 1)).any():
        scaled = np.rint(255 * color).astype(int).tolist()
        raise ArgumentError(
            f"{name} is a colour from 0 to 255, got {checks.show(value)}. If that is for pixels up "
            f"to 1, write {name}={tuple(scaled) if color.ndim else scaled}."
        )
    return fill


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
    "mean": partial(_normalisation, low=-_MAX_FLOAT),
    "std": partial(_normalisation, low=1 / _MAX_FLOAT),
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
    **dict.fromkeys(("keypoints", "oriented", "overlap_mask", "background"), checks.flag),
    **dict.fromkeys(
        ("smoothing", "rpn_fg_fraction", "box_jitter_scale"), partial(checks.number, high=1)
    ),
    "use_category": checks.flag,
    "sizes": _sizes,
    "crop": partial(checks.number, low=0.05, high=1),
    "ignore": partial(checks.integer, low=-(2**31), high=2**31 - 1),
    "multiple_of": partial(checks.integer, low=1, high=2**10),
    "outer_box_scale": partial(checks.number, low=1, high=100),
    "mask_crop_size": partial(checks.integer, low=1, high=MAX_CROP_SIZE),
    "num_sampled_masks": partial(checks.integer, low=1, high=2**12),
    "rpn_batch_size_per_im": partial(checks.integer, low=1, high=2**24),
}

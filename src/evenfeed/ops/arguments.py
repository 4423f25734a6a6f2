"""The checks of an op's arguments. Each message ends in a call that would do."""

import math
import numbers

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError

MIN_SCALE, MAX_SCALE = 0.001, 64
MAX_PASTES = 100
_NO_PIXEL = 2**-16
"""The share of the largest output's side that one pixel is."""


def number(op: object, argument: str, low: float = 0, high: float = 1) -> float:
    kind = type(op).__name__
    try:
        return checks.number(f"{kind}'s {argument}", getattr(op, argument), low, high)
    except (ArgumentError, ArgumentTypeError) as error:
        example = getattr(type(op), argument, 0) or (0.2 if high == 1 else 10)
        first = "function, " if hasattr(op, "function") else ""
        line = f"ef.ops.{kind}({first}{argument}={example:g})"
        raise type(error)(f"{error} For example, write {line}.") from None


def shares(op: object, *arguments: str) -> dict[str, object]:
    """By name, those arguments that run from 0 to 1."""
    return {argument: number(op, argument) for argument in arguments}


def interval(
    op: object, argument: str, example: tuple[float, float], low: float, high: float = math.inf
) -> tuple[float, float]:
    name, value = f"{type(op).__name__}'s {argument}", getattr(op, argument)
    if not isinstance(value, numbers.Number):
        limits = checks.pair(name, value, "(low, high)")
        first, last = (checks.number(name, limit, low, high) for limit in limits)
        if first <= last:
            return first, last
    raise ArgumentError(
        f"{name} must be (low, high) with low <= high, got {checks.show(value)}. For example, "
        f"write ef.ops.{type(op).__name__}({argument}={example})."
    )


def refuse_no_pixel(scale: tuple[float, float]) -> None:
    if scale[1] < _NO_PIXEL:
        raise ArgumentError(
            f"scale={scale} would shrink every image to less than a pixel. It is a multiple of the "
            "output's size, such as (0.8, 1.2)."
        )

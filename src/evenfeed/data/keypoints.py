"""The names of a dataset's keypoints, and which of them change places in a mirror."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError

MAX_KEYPOINTS = 2**12
_SIDE = re.compile(r"(?i:left|right)|(?<![A-Za-z])[lLrR](?![a-z])|(?<=[a-z])[LR](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


@dataclass(frozen=True)
class Skeleton:
    """A dataset's keypoints are [objects, len(names), 3] of x, y and visibility.

    Attributes:
        flip_order: In a mirror, point k is the one that was flip_order[k]. None if unknown.
        fault: Why some objects' points are NaN, or why there are no `names`. It is an error only
            for a recipe that outputs keypoints.
    """

    names: tuple[str, ...]
    flip_order: tuple[int, ...] | None = None
    fault: str = ""

    @classmethod
    def of(cls, count: int, names: Sequence[Any] = (), order: Any = None, fault: str = "") -> Self:
        """From what a file says. Names and an order that do not fit the count are left out."""
        spelled = tuple(map(str, names if len(names) == count else range(count)))
        own = tuple(order) if _is_order(order, count) else _order_by_names(spelled)
        return cls(spelled, own, fault)


def no_keypoints(objects: int, count: int = 0) -> NDArray[np.float64]:
    return np.zeros((objects, count, 3))


def clear_hidden(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """In place, put the points that are not labelled at (0, 0), as COCO has them."""
    points[points[..., 2] <= 0] = 0
    return points


def with_flip_order(skeleton: Skeleton | None, order: object, origin: str) -> Skeleton | None:
    """`order` is the user's argument."""
    if order is None:
        return skeleton
    listed = checks.sequence("flip_order", order, "a list of keypoint numbers, such as [0, 2, 1]")
    numbers = [checks.integer("each of flip_order", number) for number in listed]
    if skeleton is None:
        raise ArgumentError(f"flip_order is for keypoints, and {origin} has none. Leave it out.")
    if not _is_order(numbers, count := len(skeleton.names)):
        raise ArgumentError(
            f"flip_order must have each number from 0 to {count - 1} once, and swap them in pairs, "
            f"got {checks.show(numbers)}. Point k of a mirrored object is its point flip_order[k]."
        )
    return replace(skeleton, flip_order=tuple(numbers))


def joined(skeletons: Sequence[Skeleton | None], origins: Sequence[str]) -> Skeleton | None:
    """That of several datasets. It has no names if theirs do not agree."""
    parts = [(each, origin) for each, origin in zip(skeletons, origins, strict=True) if each]
    if not parts:
        return None
    count, numbers = len(parts[0][0].names), Skeleton.of(len(parts[0][0].names)).names
    named = (part for part in parts if len(part[0].names) == count and part[0].names != numbers)
    first, first_origin = next(named, parts[0])
    orders = {each.flip_order for each, _ in parts} - {None}
    fault = next((each.fault for each, _ in parts if each.fault), "")
    for each, origin in parts:
        if len(each.names) != count or each.names not in (first.names, numbers):
            return Skeleton(
                (),
                fault=f"{first_origin} has the keypoints {checks.show(first.names)}, and {origin} "
                f"has {checks.show(each.names)}. Join only datasets with the same keypoints.",
            )
    return Skeleton(first.names, orders.pop() if len(orders) == 1 else None, fault)


def _is_order(order: Any, count: int) -> bool:
    if not isinstance(order, list | tuple) or not all(type(number) is int for number in order):
        return False
    return sorted(order) == [*range(count)] and all(order[n] == k for k, n in enumerate(order))


def _order_by_names(names: Sequence[str]) -> tuple[int, ...] | None:
    """Left and right are words or letters, as in left_eye, LEye and eye.R."""
    number_of = {name.lower(): number for number, name in enumerate(names)}
    order = []
    for number, name in enumerate(names):
        mirrored = _SIDE.sub(lambda side: _OTHER_SIDE[side[0].lower()], name).lower()
        is_sided = re.search(r"(?<![a-z])(left|right)(?![a-z])", name.lower())
        order.append(number_of.get(mirrored, -1 if is_sided else number))
    # Other names that differ only by an l and an r, such as paw_FL and paw_FR, may be a pair too.
    rest = [name.lower().replace("r", "l") for k, name in enumerate(names) if order[k] == k]
    is_clear = len(set(rest)) == len(rest) < len(names)
    return tuple(order) if is_clear and _is_order(order, len(names)) else None

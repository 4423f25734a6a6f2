"""Objects that are drawn by hand, in one part or in several: boxes, polygons and painted masks."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenfeed.data.masks.coco import box_around, encode_mask
from evenfeed.data.masks.shapes import Polygons, draw
from evenfeed.data.masks.store import MaskKind
from evenfeed.formats.gathering import Gatherer
from evenfeed.images.decoding import Size, refuse_oversize

# A multiple of four, so that an upright ellipse's polygon reaches every side of its box.
_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1).round(15)


class Part(NamedTuple):
    """Points [n, 2] of (x, y). They are a polygon if there are over two, and else span a box.

    A painted part has `pixels`, and its one point is their top left corner.
    """

    points: NDArray[np.float64]
    pixels: NDArray[Any] | None = None


def turned(points: ArrayLike, degrees: float, centre: ArrayLike) -> NDArray[np.float64]:
    """The points [n, 2], turned clockwise as an image shows them."""
    cos, sin = np.cos(np.radians(degrees)).round(15), np.sin(np.radians(degrees)).round(15)
    return np.add(centre, np.subtract(points, centre) @ [[cos, sin], [-sin, cos]])


def ellipse(centre: ArrayLike, radii: ArrayLike, degrees: float = 0.0) -> Part:
    return Part(turned(np.add(centre, np.multiply(_CIRCLE, radii)), degrees, centre))


def are_places(numbers: ArrayLike) -> bool:
    """Whether all could be coordinates, as NaN and huge numbers cannot."""
    return bool((np.abs(numbers) < 2**31).all())


def add_parts(
    gatherer: Gatherer,
    item: int,
    number: int,
    key: Hashable,
    parts: Sequence[Part],
    size: Size,
    *,
    difficult: bool = False,
) -> None:
    """Adds one object, whose box goes around all parts. `size` must be known if any is painted."""
    polygons = [part.points for part in parts if len(part.points) > 2]
    corners = [part.points for part in parts if part.pixels is None]
    mask, kind = b"", MaskKind.COCO
    if len(corners) < len(parts):
        canvas = _painted(parts, polygons, size, ": ".join(gatherer.place(item, number)))
        if around := box_around(canvas):
            mask = encode_mask(canvas)
            corners.append(np.cumsum(np.reshape(around, (2, 2)), axis=0))
    elif len(polygons) == 1:
        mask, kind = polygons[0].tobytes(), MaskKind.POINTS
    elif polygons:
        mask = msgspec.json.encode([polygon.ravel().tolist() for polygon in polygons])
    if not corners:
        gatherer.drop("empty_box", item, number, "its mask has no pixel in the image", key)
        return
    points = np.concatenate(corners)
    box = [*points.min(axis=0), *points.max(axis=0)]
    gatherer.add(item, number, key, box, mask=mask, mask_kind=kind, difficult=difficult)


def _painted(
    parts: Sequence[Part], polygons: list[NDArray[np.float64]], size: Size, name: str
) -> NDArray[np.bool_]:
    refuse_oversize(size, f"The image of {name}")
    canvas = np.zeros(size, bool)
    for points, pixels in parts:
        if pixels is not None:
            left, top = map(int, points[0])
            inside = pixels[max(-top, 0) :, max(-left, 0) :]
            window = canvas[max(top, 0) :, max(left, 0) :][: len(inside), : inside.shape[1]]
            window |= inside[: len(window), : window.shape[1]] != 0
    if polygons:
        patch = draw(Polygons.of([each.ravel().tolist() for each in polygons]), size, name)
        canvas[patch.window] |= patch.pixels != 0
    return canvas

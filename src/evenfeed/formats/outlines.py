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

    A painted part has `pixels`, and its one point is their top left corner. A hole is taken
    out of the parts before it.
    """

    points: NDArray[np.float64]
    pixels: NDArray[Any] | None = None
    is_hole: bool = False

    @property
    def is_box(self) -> bool:
        return self.pixels is None and len(self.points) == 2

    def touches(self, other: "Part") -> bool:
        """Whether the boxes around the two overlap."""
        (low, high), (other_low, other_high) = self._bounds(), other._bounds()
        return bool(((low < other_high) & (other_low < high)).all())

    def _bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        extent = 0 if self.pixels is None else self.pixels.shape[::-1]
        return self.points.min(axis=0), self.points.max(axis=0) + extent


def turned(points: ArrayLike, degrees: float, centre: ArrayLike) -> NDArray[np.float64]:
    """The points [n, 2], turned clockwise as an image shows them."""
    cos, sin = np.cos(np.radians(degrees)).round(15), np.sin(np.radians(degrees)).round(15)
    return np.add(centre, np.subtract(points, centre) @ [[cos, sin], [-sin, cos]])


def corners_of(box: NDArray[np.float64]) -> NDArray[np.float64]:
    """All four, from two opposite ones."""
    return box[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]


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
    is_crowd: bool = False,
    difficult: bool = False,
) -> None:
    """Adds one object, whose box goes around all parts.

    `size` must be known if any is painted, or is a hole.
    """
    polygons = [part.points for part in parts if len(part.points) > 2]
    corners = [part.points for part in parts if part.pixels is None]
    if has_holes := any(part.is_hole for part in parts):
        corners = [part.points for part in parts if part.is_box and not part.is_hole]
    mask, kind = b"", MaskKind.COCO
    if has_holes or len(corners) < len(parts):
        canvas = _painted(parts, size, ": ".join(gatherer.place(item, number)))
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
    gatherer.add(
        item, number, key, box, mask=mask, mask_kind=kind, is_crowd=is_crowd, difficult=difficult
    )


def _painted(parts: Sequence[Part], size: Size, name: str) -> NDArray[np.bool_]:
    refuse_oversize(size, f"The image of {name}")
    canvas = np.zeros(size, bool)
    for part in parts:
        points, pixels, is_hole = part
        if pixels is not None:
            left, top = map(int, points[0])
            inside = pixels[max(-top, 0) :, max(-left, 0) :]
            window = canvas[max(top, 0) :, max(left, 0) :][: len(inside), : inside.shape[1]]
            window[inside[: len(window), : window.shape[1]] != 0] = not is_hole
        elif is_hole or not part.is_box:
            outline = corners_of(points) if part.is_box else points
            patch = draw(Polygons.of([outline.ravel().tolist()]), size, name)
            canvas[patch.window][patch.pixels != 0] = not is_hole
    return canvas

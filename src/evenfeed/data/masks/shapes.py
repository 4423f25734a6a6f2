"""The forms that a mask has once it is parsed, and drawing them on an image.

The pixels equal those of pycocotools. The kernels check nothing, so all is checked here first.
"""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.checks import MAX_PIXELS
from evenfeed.core.errors import DataError
from evenfeed.data.masks.patches import Patch, unpack
from evenfeed.data.masks.pieces import Rings
from evenfeed.images.decoding import Size, decode_mask, refuse_oversize


class Polygons(NamedTuple):
    """A union of parts. Part p is coordinates[ends[p]:ends[p + 1]], as finite (x, y) pairs."""

    coordinates: NDArray[np.float64]
    ends: NDArray[np.int64]
    lowest: float
    highest: float
    """Bounds on the coordinates of both axes."""

    @classmethod
    def of(cls, parts: list[list[float]]) -> Self:
        values = [*chain(*parts)]
        ends = np.array([0, *accumulate(map(len, parts))], np.int64)
        bounds = min(values, default=0.0), max(values, default=0.0)
        return cls(np.array(values, np.float64), ends, *bounds)

    def parts(self) -> list[list[float]]:
        return [self.coordinates[a:b].tolist() for a, b in pairwise(self.ends.tolist())]

    def rings(self) -> list[NDArray[np.float64]]:
        """Each part as [points, 2]."""
        return [self.coordinates[a:b].reshape(-1, 2) for a, b in pairwise(self.ends.tolist())]


class Runs(NamedTuple):
    """COCO's run lengths, as floats because a number in a file may not fit int64."""

    lengths: NDArray[np.float64]
    size: Size


class Png(NamedTuple):
    """An image file that is nonzero inside the mask."""

    encoded: bytes


Shape = Polygons | Runs | Png | Patch


def draw(shape: Shape, size: Size, name: str) -> Patch:
    """The mask on an image of `size`. `name` is the object's, for messages."""
    return draw_all([shape], size, [name])[0]


def draw_all(shapes: Sequence[Shape], size: Size, names: Sequence[str]) -> list[Patch]:
    """The same for several masks of one image."""
    drawn: dict[int, Patch] = {}
    polygons: dict[int, tuple[NDArray[np.float64], NDArray[np.int64]]] = {}
    for n, (shape, name) in enumerate(zip(shapes, names, strict=True)):
        if isinstance(shape, Patch):
            drawn[n] = shape
            continue
        if size[0] * size[1] > MAX_PIXELS and not _is_narrow(shape, size):
            refuse_oversize(size, name)
        if not isinstance(shape, Polygons):
            drawn[n] = _decode(shape, size, name)
        elif _is_near_image(shape.lowest, shape.highest, size):
            polygons[n] = shape[:2]
        else:  # Drawing costs as much as the outline, so what strays far is cut off.
            parts = (cut_polygon(part, size, _margin(size)) for part in shape.rings())
            polygons[n] = Polygons.of([part.ravel().tolist() for part in parts])[:2]
    if polygons:
        coordinates, ends = zip(*polygons.values(), strict=True)
        counts = np.array([*map(len, ends)])
        patches = _paint(np.concatenate(coordinates), np.concatenate(ends), counts, size)
        drawn.update(zip(polygons, patches, strict=True))
    return [*map(drawn.__getitem__, range(len(shapes)))]


def draw_fractions(payloads: Sequence[bytes], size: Size) -> list[Patch] | None:
    """`draw_all` for polygons of float64 (x, y) in fractions, without a `Polygons` for each.

    It gives None if one strays far from the image.
    """
    values = (np.frombuffer(b"".join(payloads)).reshape(-1, 2) * size[::-1]).ravel()
    if not _is_near_image(np.minimum.reduce(values), np.maximum.reduce(values), size):
        return None
    ends = np.array([(0, len(payload) // values.itemsize) for payload in payloads])
    return _paint(values, ends.ravel(), np.full(len(ends), 2), size)


def _paint(
    coordinates: NDArray[np.float64], ends: NDArray[np.int64], counts: NDArray[np.int64], size: Size
) -> list[Patch]:
    # The kernels are imported late, so that loading a dataset needs no Numba.
    from evenfeed.data.masks.polygons import paint_polygons

    return unpack(paint_polygons(coordinates, ends, counts, size))


def _is_narrow(shape: Shape, size: Size) -> bool:
    """Whether it is runs whose columns are within the pixel limit, and whose lengths fit RLE."""
    if not isinstance(shape, Runs) or size[0] * size[1] >= 2**32:
        return False
    return bool(shape.lengths[1 : len(shape.lengths) // 2 * 2].sum() + 2 * size[0] <= MAX_PIXELS)


def _decode(shape: Png | Runs, size: Size, name: str) -> Patch:
    if isinstance(shape, Png):
        mask = decode_mask(shape.encoded, f"The mask of {name}")
        _refuse_other_size(mask.shape, size, name)
        return Patch.around(mask)
    from evenfeed.data.masks.runs import paint_runs

    _refuse_other_size(shape.size, size, name)
    return paint_runs(shape.lengths, size, name)


def _refuse_other_size(own: tuple[int, ...], size: Size, name: str) -> None:
    if own != size:
        raise DataError(
            f"{name} has a mask of (height, width) {own} on an image of {size}. "
            "Export the mask at the image's size."
        )


def _margin(size: Size) -> int:
    return max(*size, 64)


def _is_near_image(lowest: float, highest: float, size: Size) -> bool:
    return -(margin := _margin(size)) <= lowest and highest <= min(size) + margin


def cut_polygon(corners: NDArray[np.float64], size: Size, margin: int) -> NDArray[np.float64]:
    """The part of a polygon, [points, 2] of (x, y), that is within `margin` of the image."""
    corners = corners.clip(-1e15, 1e15)
    for axis, extent in enumerate(size[::-1]):
        for sign, limit in ((-1, margin), (1, extent + margin)):
            if ((depths := limit - sign * corners[:, axis]) < 0).any():
                corners = Rings.of(corners[None]).behind(depths).points
    return corners

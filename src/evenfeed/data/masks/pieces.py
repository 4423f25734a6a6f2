"""The part of a mask that lies in a window. Polygons stay polygons, and are cut all at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as codec

from evenfeed.core.packed import offsets_from
from evenfeed.core.table import Table
from evenfeed.data.masks.patches import Patch
from evenfeed.images.decoding import Size

Floats = NDArray[np.float64]

_ROUNDING = 1e-7


@dataclass(eq=False)
class Rings(Table):
    """Each group is a polygon, and `points` is [n, 2] of (x, y)."""

    points: Floats

    @classmethod
    def of(cls, corners: Floats) -> Self:
        """From [rings, n, 2]."""
        return cls(np.arange(len(corners) + 1) * corners.shape[1], corners.reshape(-1, 2))

    def within(self, windows: NDArray[Any]) -> Self:
        """Each ring, cut to its (x0, y0, x1, y1). The pieces of one stay joined along the sides."""
        rings = self
        for side, sign in enumerate((1, 1, -1, -1)):
            limits = windows[rings.groups(), side]
            rings = rings.behind(sign * (rings.points[:, side % 2] - limits))
            # Rounding must not leave a crossing beside the side.
            limits, places = windows[rings.groups(), side], rings.points[:, side % 2]
            np.copyto(places, limits, where=abs(places - limits) < _ROUNDING)
        return rings

    def within_convex(self, corners: Floats) -> Self:
        """Each ring, cut to its convex polygon in `corners` [rings, n, 2]."""
        rings, starts = self, corners @ (1, 1j)
        steps = np.roll(starts, -1, axis=1) - starts
        steps[abs(steps) < _ROUNDING] = 0  # The side between doubled corners has no direction.
        steps *= np.sign((starts.conj() * steps).imag.sum(axis=1, keepdims=True))
        for start, step in zip(starts.T, steps.T, strict=True):
            owners = rings.groups()
            depths = ((rings.points @ (1, 1j) - start[owners]) * step[owners].conj()).imag
            rings = rings.behind(depths)
        return rings

    def behind(self, depths: Floats) -> Self:
        """What lies on one side of a line. `depths` has how far each point does."""
        here, there, far = self.points, self.points[self._next()], depths[self._next()]
        crosses = depths * far < 0
        shares = np.divide(depths, depths - far, out=np.zeros_like(far), where=crosses)
        is_kept = np.column_stack([depths >= 0, crosses])
        points = np.stack([here, here + (there - here) * shares[:, None]], axis=1)[is_kept]
        return type(self)(offsets_from(is_kept.sum(axis=1))[self.offsets], points)

    def areas(self) -> Floats:
        (x, y), (next_x, next_y) = self.points.T, self.points[self._next()].T
        return abs(self._sums(x * next_y - y * next_x)) / 2

    def bounds(self, windows: NDArray[Any]) -> Floats:
        """[rings, 4], the box around each ring that was cut to its window.

        The lines that only join its pieces go there and back along a side, and so cancel out.
        """
        owners, following = self.groups(), self.points[self._next()]
        steps = following - self.points
        is_on_side = (np.tile(self.points, 2) == windows[owners]) & np.tile(steps == 0, 2)
        is_inner = ~is_on_side.any(axis=1)
        ends = np.tile(np.stack([self.points, following])[:, is_inner], 2) * (1, 1, -1, -1)
        lowest = np.full((len(windows), 4), np.inf)
        np.minimum.at(lowest, owners[is_inner], ends.min(axis=0))
        lengths = np.transpose([*map(self._sums, (is_on_side * np.tile(steps[:, ::-1], 2)).T)])
        return np.where(abs(lengths) > 1e-6, windows, lowest * (1, 1, -1, -1))

    def _next(self) -> NDArray[np.int64]:
        """The row of each point's successor."""
        starts, ends = self.offsets[:-1], self.offsets[1:]
        following = np.arange(1, len(self.points) + 1)
        following[ends[ends > starts] - 1] = starts[ends > starts]
        return following

    def _sums(self, values: Floats) -> Floats:
        return np.bincount(self.groups(), values, len(self.offsets) - 1).astype(np.float64)


def shrunk(corners: Floats, pieces: Rings) -> Floats:
    """Quadrilaterals [n, 4, 2] whose sides have moved in, without turning, to meet their pieces.

    An oriented box so keeps its four corners and its direction, and covers the same pixels of the
    window. One that is not convex stays as it is.
    """
    normals = (np.roll(corners, -1, axis=1) - corners)[..., ::-1] * (1, -1)
    at_corners = np.stack([np.roll(normals, 1, axis=1), normals], axis=2)
    turns = np.linalg.det(at_corners)
    signs = np.sign(turns[:, :1])
    is_convex = (turns * signs > 1e-6).all(axis=1)
    owners = pieces.groups()
    levels = (normals[owners] @ pieces.points[:, :, None])[..., 0] * signs[owners]
    levels = np.maximum.reduceat(levels, pieces.offsets[:-1]) * signs
    meeting = np.stack([np.roll(levels, 1, axis=1), levels], axis=2)[..., None]
    corners = corners.copy()
    corners[is_convex] = np.linalg.solve(at_corners[is_convex], meeting[is_convex])[..., 0]
    return corners


def crop_patch(patch: Patch, x0: int, y0: int, x1: int, y1: int) -> Patch:
    """The smallest patch with what lies in the window, placed from the window's corner."""
    pixels, top, left = patch
    inside = pixels[max(y0 - top, 0) : max(y1 - top, 0), max(x0 - left, 0) : max(x1 - left, 0)]
    return Patch.around(inside, max(top - y0, 0), max(left - x0, 0))


def union(patches: Sequence[Patch], window: Any = None) -> Patch:
    """All of them within (x0, y0, x1, y1), which by default goes around them."""
    boxes = np.array([patch.box for patch in patches] if window is None else [window], np.int64)
    (x0, y0), (x1, y1) = boxes[:, :2].min(axis=0).tolist(), boxes[:, 2:].max(axis=0).tolist()
    pixels = np.zeros((y1 - y0, x1 - x0), np.uint8)
    for patch in patches:
        inside = crop_patch(patch, x0, y0, x1, y1)
        pixels[inside.window] |= inside.pixels
    return Patch(pixels, y0, x0)


def encode_patch(patch: Patch, size: Size) -> dict[str, Any]:
    """COCO's compressed RLE on an image of `size`, in time that follows the patch alone."""
    height, width = size
    columns, rows = np.nonzero(np.diff(patch.pixels.T != 0, prepend=False, append=False))
    changes = (columns + patch.left) * height + rows + patch.top
    # A run that ends at the foot of a column goes on if the next starts at the head of the next.
    changes = np.setxor1d(changes[::2], changes[1::2], assume_unique=True)
    counts = np.diff(changes[changes < height * width], prepend=0, append=height * width)
    runs: Any = {"size": [height, width], "counts": counts.tolist()}
    return {**runs, "counts": codec.frPyObjects(runs, height, width)["counts"].decode()}

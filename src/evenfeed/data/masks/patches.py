"""A mask cut down to the rectangle that it touches."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Patch(NamedTuple):
    """`pixels` is uint8 [rows, columns] of 0 and 1, in any memory order. All around it is 0."""

    pixels: NDArray[np.uint8]
    top: int
    left: int

    @classmethod
    def around(cls, mask: NDArray[np.uint8], top: int = 0, left: int = 0) -> Self:
        """The smallest patch with all that is set in `mask`, which lies at (top, left)."""
        rows = np.flatnonzero(mask.any(axis=1))
        if not len(rows):
            return cls(mask[:0, :0], 0, 0)
        mask = mask[rows[0] : rows[-1] + 1]
        first, last = np.flatnonzero(mask.any(axis=0))[[0, -1]].tolist()
        return cls(mask[:, first : last + 1], top + int(rows[0]), left + first)

    def outline(self) -> NDArray[np.float64]:
        """[points, 2] of (x, y): the outer corners of each row's first and last pixel."""
        rows = np.flatnonzero(self.pixels.any(axis=1))
        if not len(rows):
            return np.zeros((0, 2))
        lines = self.pixels[rows]
        ends = lines.argmax(axis=1), lines.shape[1] - lines[:, ::-1].argmax(axis=1)
        corners = [np.stack([x, rows + down], axis=1) for x in ends for down in (0, 1)]
        return np.concatenate(corners) + np.array([self.left, self.top], np.float64)

    @property
    def window(self) -> tuple[slice, slice]:
        """Where it lies in the image."""
        rows, columns = self.pixels.shape
        return slice(self.top, self.top + rows), slice(self.left, self.left + columns)

    @property
    def box(self) -> tuple[int, int, int, int]:
        """(x0, y0, x1, y1)."""
        rows, columns = self.window
        return columns.start, rows.start, columns.stop, rows.stop


_NOTHING = Patch(np.zeros((0, 0), np.uint8), 0, 0)

Packed = tuple[NDArray[np.uint8], NDArray[np.int64]]
"""For a kernel: the pixels one patch after another, and each one's (rows, columns, top, left)."""


def pack(patches: Sequence[Patch | None]) -> Packed:
    """All then go in one call. Threads lose more by taking turns at the GIL than by this copy."""
    present = [patch or _NOTHING for patch in patches]
    pixels = np.concatenate([patch.pixels.ravel() for patch in (*present, _NOTHING)])
    places = np.array([(*p.pixels.shape, p.top, p.left) for p in present], np.int64)
    return pixels, places.reshape(-1, 4)


def unpack(packed: Packed) -> list[Patch]:
    (pixels, places), patches, start = packed, [], 0
    for rows, columns, top, left in places.tolist():
        end = start + rows * columns
        patches.append(Patch(pixels[start:end].reshape(rows, columns), top, left))
        start = end
    return patches

"""A mask cut down to the rectangle that it touches."""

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
        columns = np.flatnonzero(mask.any(axis=0))
        return cls(
            mask[:, columns[0] : columns[-1] + 1], top + int(rows[0]), left + int(columns[0])
        )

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

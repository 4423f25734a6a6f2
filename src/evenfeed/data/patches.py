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

    @classmethod
    def of_runs(cls, lengths: NDArray[np.int64], height: int) -> Self:
        """From COCO's runs, which go down the columns and begin with zeros."""
        ends = lengths.cumsum()
        is_used = lengths[1::2] > 0
        starts, stops = ends[:-1:2][is_used], ends[1::2][is_used]
        if not len(starts):
            return cls(np.zeros((0, 0), np.uint8), 0, 0)
        (first_columns, tops), (last_columns, lasts) = (
            divmod(starts, height),
            divmod(stops - 1, height),
        )
        left, right = int(first_columns[0]), int(last_columns[-1]) + 1
        wraps = np.count_nonzero(first_columns != last_columns)
        top, bottom = (0, height) if wraps else (int(tops.min()), int(lasts.max()) + 1)

        rows, edges = bottom - top, np.empty(2 * len(starts) + 2, np.int64)
        edges[0], edges[-1] = 0, rows * (right - left)
        edges[1:-1:2] = (first_columns - left) * rows + tops - top
        edges[2:-1:2] = edges[1:-1:2] + stops - starts
        values = np.zeros(len(edges) - 1, np.uint8)
        values[1::2] = 1
        return cls(values.repeat(edges[1:] - edges[:-1]).reshape(-1, rows).T, top, left)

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

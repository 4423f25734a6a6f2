"""From polygons to the pixels that COCO's tools give them.

COCO's rule: corners are rounded to a grid five times finer than the pixels, and each edge is walked
along its longer axis. Wherever the walk crosses the middle of a pixel column, the column changes
between outside and inside.
"""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.data.masks.patches import Patch
from evenfeed.images.decoding import Size

_FINE = 5
_MIDDLE = _FINE // 2


def paint_polygons(coordinates: NDArray[np.float64], ends: NDArray[np.int64], size: Size) -> Patch:
    """The union of the parts of a `Polygons`, none of which strays far from the image."""
    return Patch(*_paint(coordinates, ends, *size))


@kernel
def _paint(
    coordinates: NDArray[np.float64], ends: NDArray[np.int64], height: int, width: int
) -> tuple[NDArray[np.uint8], int, int]:
    """The smallest rectangle of pixels that holds the union, and its top and left."""
    fine = np.empty(len(coordinates), np.int64)
    for i in range(len(fine)):
        fine[i] = int(_FINE * coordinates[i] + 0.5)
    (top, bottom), (left, right) = _span(fine[1:], height), _span(fine, width)
    # Rows are combined eight pixels at a time. An edge below the image marks the spare last row.
    rows, words = bottom - top, (right - left + 7) // 8
    marks, union = np.empty((rows + 1, words), np.uint64), np.zeros((rows + 1, words), np.uint64)
    first_row, end_row, first, end = _fill(union, marks, fine, ends, top, left, height, width)
    tight = union.view(np.uint8)[first_row:end_row, first:end]
    return (tight, top + first_row, left + first) if end else (tight, 0, 0)


@subkernel
def _span(fine: NDArray[np.int64], size: int) -> tuple[int, int]:
    """The pixels along an axis that every other one of these coordinates can reach."""
    low, high = size, 0
    for i in range(0, len(fine), 2):
        low, high = min(low, fine[i] // _FINE), max(high, fine[i] // _FINE + 1)
    high = min(high, size)
    return min(max(low, 0), high), high


@subkernel
def _fill(
    union: NDArray[np.uint64],
    marks: NDArray[np.uint64],
    fine: NDArray[np.int64],
    ends: NDArray[np.int64],
    top: int,
    left: int,
    height: int,
    width: int,
) -> tuple[int, int, int, int]:
    """Carries each part's marks down row by row. Gives the range of rows and of columns hit."""
    marked = marks.view(np.uint8)[:, : width - left]
    first_row, end_row, columns = len(union), 0, union[-1]
    for part in range(len(ends) - 1):
        corners = fine[ends[part] : ends[part + 1]]
        (y0, y1), (x0, x1) = _span(corners[1:], height), _span(corners, width)
        # Only the part's own rectangle is visited, since a mask may be hundreds of specks.
        start, stop = max(x0 - left, 0) // 8, max(x1 - left + 7, 0) // 8
        for y in range(max(y0 - top, 0), y1 - top + 1):
            for x in range(start, stop):
                marks[y, x] = 0
        for i in range(0, len(corners) - 1, 2):
            _mark(marked, corners[i - 2], corners[i - 1], corners[i], corners[i + 1], top, left)
        for y in range(y0 - top, y1 - top):
            hits = np.uint64(0)
            for x in range(start, stop):
                inside = marks[y, x]
                marks[y + 1, x] ^= inside
                union[y, x] |= inside
                columns[x] |= inside
                hits |= inside
            if hits:
                first_row, end_row = min(first_row, y), max(end_row, y + 1)
    first = end = 0
    for x, is_hit in enumerate(columns.view(np.uint8)):
        if is_hit:
            first, end = first if end else x, x + 1
    return first_row, end_row, first, end


@subkernel
def _mark(
    marks: NDArray[np.uint8], x0: int, y0: int, x1: int, y1: int, top: int, left: int
) -> None:
    """Mark where one edge crosses the columns."""
    is_steep = abs(y1 - y0) > abs(x1 - x0)
    along, across, end_along, end_across = (y0, x0, y1, x1) if is_steep else (x0, y0, x1, y1)
    if end_along < along:
        along, across, end_along, end_across = end_along, end_across, along, across
    steps = end_along - along
    slope = (end_across - across) / max(steps, 1)
    # A shallow edge moves one step along x at a time, so only every fifth can cross a middle.
    for step in range(
        0 if is_steep else (_MIDDLE - along) % _FINE, steps, 1 if is_steep else _FINE
    ):
        before, after = int(across + slope * step + 0.5), int(across + slope * (step + 1) + 0.5)
        if is_steep and before == after:
            continue
        lesser = min(before, after)
        x, y = (lesser, along + step) if is_steep else (along + step, lesser)
        column = x // _FINE - left
        if x % _FINE == _MIDDLE and 0 <= column < marks.shape[1]:
            marks[min(max((y + _MIDDLE) // _FINE - top, 0), len(marks) - 1), column] ^= 1

"""From polygons to the pixels that COCO's tools give them.

COCO's rule: corners are rounded to a grid five times finer than the pixels, and each edge is walked
along its longer axis. Wherever the walk crosses the middle of a pixel column, the column changes
between outside and inside.
"""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.data.masks.patches import Packed
from evenfeed.images.decoding import Size

_FINE = 5
_MIDDLE = _FINE // 2


@kernel
def paint_polygons(
    coordinates: NDArray[np.float64], ends: NDArray[np.int64], counts: NDArray[np.int64], size: Size
) -> Packed:
    """The smallest patch with the union of each shape's parts. None strays far from the image.

    `coordinates` and `ends` are those of several `Polygons`, joined, and `counts` has each one's
    number of ends. All go in one call, which spares turns at the GIL.
    """
    fine = np.empty(len(coordinates), np.int64)
    for i in range(len(fine)):
        fine[i] = int(_FINE * coordinates[i] + 0.5)
    places = np.empty((len(counts), 4), np.int64)
    first_value = first_end = total = max_words = 0
    for n in range(len(counts)):
        first_end += counts[n]
        own = fine[first_value : first_value + ends[first_end - 1]]
        (top, bottom), (left, right) = _span(own[1:], size[0]), _span(own, size[1])
        rows, columns = bottom - top, right - left
        places[n, 0], places[n, 1], places[n, 2], places[n, 3] = rows, columns, top, left
        total, first_value = total + rows * columns, first_value + len(own)
        max_words = max(max_words, (rows + 1) * ((columns + 7) // 8))

    pixels, spare = np.empty(total, np.uint8), np.empty((2, max_words), np.uint64)
    first_value = first_end = start = 0
    for n in range(len(counts)):
        place, own_ends = places[n], ends[first_end : first_end + counts[n]]
        own = fine[first_value : first_value + own_ends[-1]]
        _paint_one(pixels[start:], place, spare, own, own_ends, size)
        first_value, first_end = first_value + len(own), first_end + counts[n]
        start += place[0] * place[1]
    return pixels, places


@subkernel
def _paint_one(
    pixels: NDArray[np.uint8],
    place: NDArray[np.int64],
    spare: NDArray[np.uint64],
    fine: NDArray[np.int64],
    ends: NDArray[np.int64],
    size: Size,
) -> None:
    """`place` has the rectangle that the shape can reach, and gets the one that it does."""
    # Rows are combined eight pixels at a time. An edge below the image marks the spare last row.
    rows, words, top, left = place[0] + 1, (place[1] + 7) // 8, place[2], place[3]
    marks, union = spare[0, : rows * words], spare[1, : rows * words]
    for i in range(len(union)):
        union[i] = 0
    grid = union.reshape(rows, words)
    hit = _fill(grid, marks.reshape(rows, words), fine, ends, (top, left), size)
    first_row, end_row, first, end = hit if hit[3] else (0, 0, 0, 0)
    place[0], place[1] = end_row - first_row, end - first
    place[2], place[3] = (top + first_row, left + first) if end else (0, 0)
    for y in range(first_row, end_row):
        line, target = grid[y].view(np.uint8)[first:end], pixels[(y - first_row) * (end - first) :]
        for x in range(len(line)):
            target[x] = line[x]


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
    corner: tuple[int, int],
    size: Size,
) -> tuple[int, int, int, int]:
    """Carries each part's marks down row by row. Gives the range of rows and of columns hit."""
    (top, left), (height, width) = corner, size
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
    first, stride = (0, 1) if is_steep else ((_MIDDLE - along) % _FINE, _FINE)
    for step in range(first, steps, stride):
        before, after = int(across + slope * step + 0.5), int(across + slope * (step + 1) + 0.5)
        if is_steep and before == after:
            continue
        lesser = min(before, after)
        x, y = (lesser, along + step) if is_steep else (along + step, lesser)
        column = x // _FINE - left
        if x % _FINE == _MIDDLE and 0 <= column < marks.shape[1]:
            marks[min(max((y + _MIDDLE) // _FINE - top, 0), len(marks) - 1), column] ^= 1

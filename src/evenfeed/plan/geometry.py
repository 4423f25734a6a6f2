"""Convex regions and projective maps, as the kernels for pixels, masks and boxes share them.

A border (a, b, c) keeps the points with a x + b y + c >= 0. A polygon is [corners, 2] of (x, y).
"""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import subkernel

Floats = NDArray[np.float64]

# Points are tested this far from where they lie. One that is on a seam, give or take rounding, then
# falls on exactly one side of it.
_NUDGE_X, _NUDGE_Y = 1.618e-6, 1.0e-6
_SLANT = 1e-9


@subkernel
def mapped(matrix: Floats, x: float, y: float) -> tuple[float, float]:
    depth = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2]
    return (
        (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]) / depth,
        (matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]) / depth,
    )


@subkernel
def map_polygon(polygon: Floats, count: np.int64, matrix: Floats) -> None:
    for n in range(count):
        polygon[n, 0], polygon[n, 1] = mapped(matrix, polygon[n, 0], polygon[n, 1])


@subkernel
def pull_back(result: Floats, border: Floats, matrix: Floats) -> None:
    """Write the same border, for the points that `matrix` maps into its plane."""
    a, b, c = border[0], border[1], border[2]
    for term in range(3):
        result[term] = a * matrix[0, term] + b * matrix[1, term] + c * matrix[2, term]


@subkernel
def determinant(m: Floats) -> float:
    """It is negative for a mirror."""
    return float(
        m[0, 0] * (m[1, 1] * m[2, 2] - m[1, 2] * m[2, 1])
        - m[0, 1] * (m[1, 0] * m[2, 2] - m[1, 2] * m[2, 0])
        + m[0, 2] * (m[1, 0] * m[2, 1] - m[1, 1] * m[2, 0])
    )


@subkernel
def is_affine(matrix: Floats) -> bool:
    return bool(matrix[2, 0] == 0 and matrix[2, 1] == 0 and matrix[2, 2] == 1)


@subkernel
def is_level(matrix: Floats) -> bool:
    """Whether it only scales, mirrors and shifts, so that each axis can be sampled by itself."""
    return bool(is_affine(matrix) and matrix[0, 1] == 0 and matrix[1, 0] == 0)


@subkernel
def is_aligned(border: Floats) -> bool:
    """Whether a border, or a row of a matrix, runs along an axis."""
    a, b = abs(border[0]), abs(border[1])
    return bool(min(a, b) <= _SLANT * max(a, b))


@subkernel
def keeps_boxes(matrix: Floats) -> bool:
    """Whether it takes a box to a box, as a level matrix and a quarter turn do."""
    return is_affine(matrix) and is_aligned(matrix[0]) and is_aligned(matrix[1])


@subkernel
def level_at(border: Floats, x: float, y: float) -> float:
    """It is negative outside the border."""
    return float(border[0] * x + border[1] * y + border[2])


@subkernel
def is_inside(borders: Floats, x: float, y: float, slack: float) -> bool:
    """Whether the point is within all borders, once they have moved out by about `slack`."""
    for border in borders:
        if level_at(border, x, y) < -slack * (abs(border[0]) + abs(border[1])):
            return False
    return True


@subkernel
def span(
    borders: Floats, y: float, first_x: float, count: int, step: float = 1.0
) -> tuple[int, int]:
    """The range of i below `count` for which (first_x + i * step, y) is inside all borders."""
    start, end = 0.0, float(count)
    for n in range(len(borders)):
        slope, level = borders[n, 0] * step, level_at(borders[n], first_x + _NUDGE_X, y + _NUDGE_Y)
        if level + slope * start < 0:
            start = np.ceil(-level / slope) if slope > 0 else end
        elif level + slope * (end - 1) < 0:
            end = np.ceil(-level / slope)
        if not 0 <= start < end <= count:
            return 0, 0
    return int(start), int(end)


@subkernel
def set_rectangle(polygon: Floats, box: tuple[float, float, float, float]) -> np.int64:
    """Make its first corners those of the box. Returns their number."""
    x0, y0, x1, y1 = box
    for n, (x, y) in enumerate(((x0, y0), (x1, y0), (x1, y1), (x0, y1))):
        polygon[n, 0], polygon[n, 1] = x, y
    return np.int64(4)


@subkernel
def cut_polygon(polygon: Floats, count: np.int64, border: Floats, spare: Floats) -> np.int64:
    """Cut the first `count` corners by the border, in place, and return how many there are now.

    A cut adds at most one corner to a convex polygon. Corners that `spare` cannot hold are lost.
    """
    kept = np.int64(0)
    for n in range(count):
        p, q = polygon[n], polygon[n + 1 if n + 1 < count else 0]
        here, there = level_at(border, p[0], p[1]), level_at(border, q[0], q[1])
        if here >= 0 and kept < len(spare):
            spare[kept, 0], spare[kept, 1] = p[0], p[1]
            kept += 1
        if (here > 0 > there or here < 0 < there) and kept < len(spare):
            for axis in range(2):
                spare[kept, axis] = p[axis] + (q[axis] - p[axis]) * (here / (here - there))
            kept += 1
    for n in range(kept):
        polygon[n, 0], polygon[n, 1] = spare[n, 0], spare[n, 1]
    return kept


@subkernel
def cut_by_all(polygon: Floats, count: np.int64, borders: Floats, spare: Floats) -> np.int64:
    left = count
    for border in borders:
        for n in range(left):  # Most borders cut nothing, and looking is quicker than copying.
            if level_at(border, polygon[n, 0], polygon[n, 1]) < 0:
                left = cut_polygon(polygon, left, border, spare)
                break
    return left


@subkernel
def set_to_view(polygon: Floats, edges: Floats, spare: Floats) -> np.int64:
    """Make it the part of an image within a layer's `edges`. Returns the number of corners."""
    whole = set_rectangle(polygon, (0.0, 0.0, edges[2, 2], edges[3, 2]))
    return cut_by_all(polygon, whole, edges, spare)


@subkernel
def area(polygon: Floats, count: np.int64) -> float:
    twice = 0.0
    for n in range(2, count):
        first, p, q = polygon[0], polygon[n - 1], polygon[n]
        twice += (p[0] - first[0]) * (q[1] - first[1]) - (p[1] - first[1]) * (q[0] - first[0])
    return abs(twice) / 2


@subkernel
def clear_bounds(box: Floats) -> None:
    box[0] = box[1] = np.inf
    box[2] = box[3] = -np.inf


@subkernel
def widen(box: Floats, x: float, y: float) -> None:
    """Make the box hold the point."""
    box[0], box[1], box[2], box[3] = min(box[0], x), min(box[1], y), max(box[2], x), max(box[3], y)


@subkernel
def bound(box: Floats, polygon: Floats, count: np.int64) -> None:
    """Make it the box around the polygon."""
    clear_bounds(box)
    for n in range(count):
        widen(box, polygon[n, 0], polygon[n, 1])


@subkernel
def clip_box(box: Floats, borders: Floats) -> None:
    """Clip it by those borders that run along an axis."""
    for border in borders:
        a, b, c = border[0], border[1], border[2]
        if is_aligned(border) and (a != 0 or b != 0):
            axis, slope = (0, a) if abs(a) > abs(b) else (1, b)
            if slope > 0:
                box[axis] = max(box[axis], 0 - c / slope)
            else:
                box[2 + axis] = min(box[2 + axis], -c / slope)

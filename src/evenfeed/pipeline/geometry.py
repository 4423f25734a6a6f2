"""Convex regions, as the kernels for pixels, masks and boxes share them.

A border (a, b, c) keeps the points with a y + b x + c >= 0. A polygon is [corners, 2] of (y, x).
"""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.pipeline.draft import Layers

Floats = NDArray[np.float64]

# Points are tested this far from where they lie. One that is on a seam, give or take rounding, then
# falls on exactly one side of it.
_NUDGE_Y, _NUDGE_X = 1.0e-6, 1.618e-6
_SLANT = 1e-9


def borders_of(layers: Layers, limits: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """What each layer shows of its canvas, and the way back from there.

    `limits` [rows, 2] is the bottom right corner of each canvas. Returns the borders on the canvas,
    [layers, borders, 3], and the inverses of the layers' matrices, [layers, 2, 3].
    """
    count, edges, _ = layers.edges.shape
    borders, inverses = np.zeros((count, edges + 8, 3)), np.empty((count, 2, 3))
    _borders(borders, inverses, layers.offsets, layers.matrix, layers.window, layers.edges, limits)
    return borders, inverses


@brief_kernel
def _borders(
    borders: Floats,
    inverses: Floats,
    offsets: NDArray[np.int64],
    matrices: Floats,
    windows: Floats,
    edges: Floats,
    limits: NDArray[np.int64],
) -> None:
    for row in range(len(limits)):
        for layer in range(offsets[row], offsets[row + 1]):
            m, inverse, own = matrices[layer], inverses[layer], borders[layer]
            determinant = m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0]
            for axis in range(2):
                inverse[axis, axis] = m[1 - axis, 1 - axis] / determinant
                inverse[axis, 1 - axis] = -m[axis, 1 - axis] / determinant
                inverse[axis, 2] = -inverse[axis, 0] * m[0, 2] - inverse[axis, 1] * m[1, 2]
                for term in range(3):
                    own[axis, term], own[2 + axis, term] = inverse[axis, term], -inverse[axis, term]
                own[axis, 2] -= windows[layer, axis]
                own[2 + axis, 2] += windows[layer, 2 + axis]
                own[4 + axis, axis], own[6 + axis, axis] = 1, -1
                own[6 + axis, 2] = limits[row, axis]
            for n in range(edges.shape[1]):
                own[8 + n, 0], own[8 + n, 1], own[8 + n, 2] = pulled_back(edges[layer, n], inverse)


@subkernel
def pulled_back(border: Floats, matrix: Floats) -> tuple[float, float, float]:
    """The same border, for the points that `matrix` maps into its plane."""
    a, b = border[0], border[1]
    return (
        a * matrix[0, 0] + b * matrix[1, 0],
        a * matrix[0, 1] + b * matrix[1, 1],
        a * matrix[0, 2] + b * matrix[1, 2] + border[2],
    )


@subkernel
def mapped(matrix: Floats, y: float, x: float) -> tuple[float, float]:
    return (
        matrix[0, 0] * y + matrix[0, 1] * x + matrix[0, 2],
        matrix[1, 0] * y + matrix[1, 1] * x + matrix[1, 2],
    )


@subkernel
def is_aligned(a: float, b: float) -> bool:
    """Whether a border, or a row of a matrix, runs along an axis."""
    return min(abs(a), abs(b)) <= _SLANT * max(abs(a), abs(b))


@subkernel
def span(borders: Floats, y: float, first_x: float, count: int) -> tuple[int, int]:
    """The range of i below `count` for which (y, first_x + i) is inside all borders."""
    start, end = 0.0, float(count)
    for n in range(len(borders)):
        slope = borders[n, 1]
        level = borders[n, 0] * (y + _NUDGE_Y) + slope * (first_x + _NUDGE_X) + borders[n, 2]
        if level + slope * start < 0:
            start = np.ceil(-level / slope) if slope > 0 else end
        elif level + slope * (end - 1) < 0:
            end = np.ceil(-level / slope)
        if not 0 <= start < end <= count:
            return 0, 0
    return int(start), int(end)


@subkernel
def set_rectangle(
    polygon: Floats, matrix: Floats, corners: tuple[float, float, float, float]
) -> None:
    """Make its first four corners those of the rectangle (y0, x0, y1, x1), mapped by `matrix`."""
    y0, x0, y1, x1 = corners
    for n, (y, x) in enumerate(((y0, x0), (y0, x1), (y1, x1), (y1, x0))):
        polygon[n, 0], polygon[n, 1] = mapped(matrix, y, x)


@subkernel
def cut_polygon(polygon: Floats, count: int | np.int64, border: Floats, spare: Floats) -> np.int64:
    """Cut the first `count` corners by the border, in place, and return how many there are now.

    Both arrays have room for one more corner for each cut.
    """
    kept = np.int64(0)
    for n in range(count):
        p, q = polygon[n], polygon[n + 1 if n + 1 < count else 0]
        here = border[0] * p[0] + border[1] * p[1] + border[2]
        there = border[0] * q[0] + border[1] * q[1] + border[2]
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
    for n in range(len(borders)):
        left = cut_polygon(polygon, left, borders[n], spare)
    return left


@subkernel
def area(polygon: Floats, count: int | np.int64) -> float:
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
def widen(box: Floats, y: float, x: float) -> None:
    """Make the box (y0, x0, y1, x1) hold the point."""
    box[0], box[1], box[2], box[3] = min(box[0], y), min(box[1], x), max(box[2], y), max(box[3], x)


@subkernel
def clip_box(box: Floats, borders: Floats) -> None:
    """Clip it by those borders that run along an axis."""
    for n in range(len(borders)):
        a, b, c = borders[n, 0], borders[n, 1], borders[n, 2]
        if is_aligned(a, b) and (a != 0 or b != 0):
            axis, slope = (0, a) if abs(a) > abs(b) else (1, b)
            if slope > 0:
                box[axis] = max(box[axis], 0 - c / slope)
            else:
                box[2 + axis] = min(box[2 + axis], -c / slope)

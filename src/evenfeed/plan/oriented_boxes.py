"""Each object's smallest rectangle on the canvas, cut to what shows without being turned."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.data.sources import Sources
from evenfeed.plan.geometry import Floats, cut_by_all, is_affine, map_polygon
from evenfeed.plan.layers import convex_pieces
from evenfeed.plan.plan import Plan

_MIN_ANGLE = -np.pi / 4
# Rounding must not turn a box that lies at the very end of the range of angles by half a turn.
_ROUNDING = 1e-9


def oriented_boxes(
    plan: Plan, sources: Sources, span: slice, *, is_cut: bool
) -> NDArray[np.float32]:
    """[n, 5] of (centre x, centre y, width, height, radians) for a span of the placed objects.

    The width is the longer side. The angle is that from the x axis to it, clockwise on the screen,
    from -pi/4 up to 3 pi/4. With `is_cut`, a box shrinks along its own sides to the visible part of
    its outline's convex hull, so that a cut through a corner does not change its direction.
    """
    objects = plan.placed.objects[span]
    layers, images, numbers = plan.owners(objects)
    for field in "masks", "outlines":
        sources.require(field, np.unique(images))
    masks = plan.objects.masks[objects]
    parts, polygons = sources.polygons(masks, images, numbers, plan.layers.size[layers])
    # Each object has a range of points: those of its polygons, its mask's outline, or its box.
    points = [polygons, plan.objects.boxes[objects][:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2)]
    ranges = len(polygons) + 4 * np.arange(len(objects))[:, None] + (0, 4)
    owners, starts, ends = parts[parts[:, 1] < parts[:, 2]].T
    is_first = np.diff(owners, prepend=-1) != 0
    is_last = np.roll(is_first, -1)
    ranges[owners[is_first]] = np.column_stack([starts[is_first], ends[is_last]])
    is_drawn, count = masks.is_present, sum(map(len, points))
    is_drawn[owners] = False
    drawn = is_drawn.nonzero()[0]
    for part, patches in sources.masks(images[drawn], numbers[drawn]):
        for n, patch in zip(drawn[part], patches, strict=True):
            if patch and len(outline := patch.outline()):
                points.append(outline)
                ranges[n], count = (count, count + len(outline)), count + len(outline)
    boxes = np.empty((len(objects), 5), np.float32)
    geometry = plan.layers.matrix, plan.views.edges, convex_pieces(plan.layers, plan.views)[1]
    every = np.concatenate(points).clip(-(2**31), 2**31)
    _enclose(boxes, every, ranges, plan.placed.boxes[span], layers, geometry, is_cut)
    return boxes


def corners_of(boxes: NDArray[np.float32]) -> Floats:
    """[n, 4, 2] of (x, y), going round each oriented box."""
    x, y, width, height, angle = boxes.T.astype(np.float64)[..., None]
    along, off = width * [-0.5, 0.5, 0.5, -0.5], height * [-0.5, -0.5, 0.5, 0.5]
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([x + cos * along - sin * off, y + sin * along + cos * off], axis=2)


@kernel
def _enclose(
    boxes: NDArray[np.float32],
    points: Floats,
    ranges: NDArray[np.int64],
    upright: NDArray[np.float32],
    layers: NDArray[np.int64],
    geometry: tuple[Floats, Floats, Floats],
    is_cut: bool,
) -> None:
    matrices, edges, pieces = geometry
    room = 1 + 2 * pieces.shape[2]
    for n in range(len(ranges)):
        room = max(room, ranges[n, 1] - ranges[n, 0] + 1 + 2 * pieces.shape[2])
    shown = np.empty((len(pieces) * room, 2))
    moved, hull, spare = np.empty((3, room, 2))
    for n in range(len(boxes)):
        layer, count = layers[n], _wrap(moved, points[ranges[n, 0] : ranges[n, 1]])
        if not is_affine(matrices[layer]):  # What is out of view may lie behind the horizon.
            count = cut_by_all(moved, count, edges[layer], spare)
        map_polygon(moved, count, matrices[layer])
        count = _wrap(hull, moved[:count])
        angle = _direction(hull[:count])
        total = 0
        for piece in range(len(pieces) if is_cut else 1):
            own = shown[total:]
            for k in range(count):
                own[k, 0], own[k, 1] = hull[k, 0], hull[k, 1]
            total += int(cut_by_all(own, count, pieces[piece, layer], spare) if is_cut else count)
        if not total:  # A pixel of the object, or of its box, shows although its outline does not.
            shown[0, 0], shown[0, 1], shown[1, 0], shown[1, 1] = upright[n]
            total, angle = 2, 0.0
        _write_box(boxes[n], shown[:total], angle)


@subkernel
def _wrap(hull: Floats, points: Floats) -> np.int64:
    """Write the convex hull, going round from the leftmost point. Returns its length."""
    if not len(points):
        return np.int64(0)
    first = 0
    for k in range(len(points)):
        if (points[k, 0], points[k, 1]) < (points[first, 0], points[first, 1]):
            first = k
    count, x, y = 0, points[first, 0], points[first, 1]
    while count < len(points):
        hull[count, 0], hull[count, 1] = x, y
        count, across, down, best = count + 1, 0.0, 0.0, first
        for k in range(len(points)):
            a, b = points[k, 0] - x, points[k, 1] - y
            turn, length, longest = across * b - down * a, a * a + b * b, across**2 + down**2
            is_in_line = turn * turn <= _ROUNDING**2 * length * longest
            if length > longest if is_in_line else turn < 0:
                across, down, best = a, b, k
        x, y = points[best, 0], points[best, 1]
        if x == points[first, 0] and y == points[first, 1]:
            break
    return np.int64(count)


@subkernel
def _direction(hull: Floats) -> float:
    """The angle of a side of the smallest rectangle, which lies along an edge of the hull."""
    smallest, best = np.inf, 0.0
    for n in range(len(hull)):
        p, q = hull[n], hull[(n + 1) % len(hull)]
        angle = np.arctan2(q[1] - p[1], q[0] - p[0])
        _, _, width, height = _rectangle(hull, angle)
        if width * height < smallest * (1 - _ROUNDING):
            smallest, best = width * height, angle
    return best


@subkernel
def _rectangle(points: Floats, angle: float) -> tuple[float, float, float, float]:
    """The centre of the rectangle at this angle around the points, and its sides along and off."""
    cos, sin = np.cos(angle), np.sin(angle)
    start, end, low, high = np.inf, -np.inf, np.inf, -np.inf
    for k in range(len(points)):
        x, y = points[k, 0], points[k, 1]
        along, off = cos * x + sin * y, cos * y - sin * x
        start, end, low, high = min(start, along), max(end, along), min(low, off), max(high, off)
    along, off = (start + end) / 2, (low + high) / 2
    return cos * along - sin * off, sin * along + cos * off, end - start, high - low


@subkernel
def _write_box(box: NDArray[np.float32], points: Floats, angle: float) -> None:
    box[0], box[1], width, height = _rectangle(points, angle)
    box[2], box[3] = max(width, height), min(width, height)
    angle += np.pi / 2 if width < height * (1 - _ROUNDING) else 0.0
    box[4] = angle - np.pi * np.floor((angle - _MIN_ANGLE + _ROUNDING) / np.pi)

"""How much of each object a layer shows, and the box around that on the canvas."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.data.masks.patches import Packed, pack
from evenfeed.data.objects import ObjectTable
from evenfeed.plan import geometry
from evenfeed.plan.draft import Draft
from evenfeed.plan.geometry import Floats, area, clear_bounds, cut_by_all, level_at, mapped, widen
from evenfeed.plan.layers import Views, convex_pieces

# What rounding leaves of an object that only touches the canvas is thinner than this, in pixels.
_SLIVER = 1e-6

_Piece = tuple[Floats, Floats, Floats]
"""By layer: the matrices, and the edges and borders of one convex piece of the view."""


class CutObjects:
    """Every object of the layers, as far as it shows. At first each is judged by its box.

    Attributes:
        boxes: float64 [n, 4] on the canvas: around the object's corners, and then clipped.
        visible: [n], the share of its area that is left. It is 0 for one that an op has dropped.
        is_turned: [n], whether it is turned by other than quarters.
        layer: [n], the layer that it belongs to.
    """

    def __init__(self, draft: Draft, objects: ObjectTable, views: Views) -> None:
        layers, self._draft, self._objects = draft.layers, draft, objects
        edges, borders = convex_pieces(layers, views)
        self._pieces = [(layers.matrix, *each) for each in zip(edges, borders, strict=True)]
        self.layer, shape = objects.groups(), (len(edges), len(objects.boxes))
        self._boxes, self._visible = np.zeros((*shape, 4)), np.zeros(shape)
        self.is_turned = np.zeros(len(objects.boxes), bool)
        self._cut(_cut_boxes, self.is_turned, objects.boxes)
        for number, dropped in enumerate(layers.dropped.tolist()):
            if dropped is not None:
                rows = objects.offsets[number] + dropped
                self._visible[:, rows] = self.visible[rows] = 0

    def _cut(self, cutter: Callable[..., None], *shapes: object) -> None:
        """Run a kernel on each convex piece of the views, and join what is left in them."""
        for boxes, visible, piece in zip(self._boxes, self._visible, self._pieces, strict=True):
            cutter((boxes, visible), *shapes, self.layer, piece)
        self.boxes, self.visible = self._boxes[0], self._visible[0]
        if len(self._pieces) > 1:
            is_left, signs = self._visible[..., None] > 0, (-1, -1, 1, 1)
            outermost = np.where(is_left, self._boxes * signs, -np.inf).max(axis=0)
            self.boxes = np.where(is_left.any(axis=0), outermost * signs, 0)
            self.visible = np.minimum(self._visible.sum(axis=0), 1)

    def fit_to_masks(self, rows: NDArray[np.int64], *, uncrosses: bool) -> None:
        """Take the boxes and shares of these objects from their masks, unless those are empty.

        Polygons are cut as they are, which is many times quicker than drawing them. `uncrosses`
        takes four points for a box's corners, in whichever order they come.
        """
        layers, sources, own = self._draft.layers, self._draft.sources, self.layer[rows]
        images, numbers = layers.image[own], rows - self._objects.offsets[own]
        masks, is_drawn = self._objects.masks[rows], np.ones(len(rows), bool)
        parts, points = sources.polygons(masks, images, numbers, layers.size[own])
        is_drawn[parts[:, 0]], parts[:, 0] = False, rows[parts[:, 0]]
        self._cut(_fit_to_polygons, parts, points, uncrosses)
        if is_drawn.any():
            rows = rows[is_drawn]
            for part, patches in sources.masks(images[is_drawn], numbers[is_drawn]):
                self._cut(_fit_to_masks, rows[part], pack(patches))

    def shown_boxes(self) -> Floats:
        """The `boxes`, with zeros for a crowd and for an object that does not show."""
        return np.where(((self.visible > 0) & ~self._objects.is_crowd)[:, None], self.boxes, 0)


@kernel
def _cut_boxes(
    results: tuple[Floats, Floats],
    is_turned: NDArray[np.bool_],
    corners: Floats,
    layers: NDArray[np.int64],
    piece: _Piece,
) -> None:
    (boxes, visible), (matrices, all_edges, all_borders) = results, piece
    polygon, spare = np.empty((2, all_edges.shape[1] + 4, 2))
    for at in range(len(corners)):
        matrix, edges = matrices[layers[at]], all_edges[layers[at]]
        x0, x1 = max(corners[at, 0], 0.0), min(corners[at, 2], edges[2, 2])
        y0, y1 = max(corners[at, 1], 0.0), min(corners[at, 3], edges[3, 2])
        if not (x0 < x1 and y0 < y1):
            continue
        count = cut_by_all(polygon, geometry.set_rectangle(polygon, (x0, y0, x1, y1)), edges, spare)
        share, borders = area(polygon, count) / ((x1 - x0) * (y1 - y0)), all_borders[layers[at]]
        if geometry.is_affine(matrix) and share:
            # The corner of a turned box is seldom a part of its object. So the canvas clips the
            # box around the corners, as other libraries do, and does not cut the corners off.
            count = geometry.set_rectangle(polygon, (x0, y0, x1, y1))
            for n in range(len(edges)):
                if not geometry.is_aligned(borders[n]):
                    count = geometry.cut_polygon(polygon, count, edges[n], spare)
        geometry.map_polygon(polygon, count, matrix)
        geometry.bound(boxes[at], polygon, count)
        visible[at] = _settled(boxes[at], borders, share)
        is_turned[at] = not geometry.keeps_boxes(matrix)


@subkernel
def _settled(box: Floats, borders: Floats, share: float) -> float:
    """Clip the box, and return the share, or 0 if nothing is left of the box."""
    geometry.clip_box(box, borders)
    return share if min(box[2] - box[0], box[3] - box[1]) > _SLIVER else 0.0


@kernel
def _fit_to_polygons(
    results: tuple[Floats, Floats],
    parts: NDArray[np.int64],
    points: Floats,
    uncrosses: bool,
    layers: NDArray[np.int64],
    piece: _Piece,
) -> None:
    """Each of `parts` [m, 3] has its object and its range of `points`. An object's are adjacent."""
    (boxes, visible), (matrices, all_edges, all_borders) = results, piece
    room = 0
    for n in range(len(parts)):  # Each side can enter the view and leave it, at a corner of it.
        room = max(room, 4 * (parts[n, 2] - parts[n, 1]) + 2 * all_edges.shape[1] + 4)
    outline, polygon, spare = np.empty((3, room, 2))
    box, shown, whole = np.empty(4), 0.0, 0.0
    clear_bounds(box)
    for n in range(len(parts)):
        at, own = parts[n, 0], points[max(parts[n, 1], 0) : max(parts[n, 2], 0)]
        count = np.int64(len(own))
        matrix, edges = matrices[layers[at]], all_edges[layers[at]]
        _copy(outline, own)
        if uncrosses and count == 4:
            _uncross(outline)
        _copy(polygon, outline[:count])
        inside = cut_by_all(polygon, count, edges[:4], spare)
        whole += area(polygon, inside)
        left = cut_by_all(polygon, inside, edges, spare)
        shown += area(polygon, left)
        if left:
            _widen_by_sides(box, outline[:count], edges, matrix)
            _widen_by_view(box, outline[:count], edges, matrix, polygon, spare)
        if n + 1 == len(parts) or parts[n + 1, 0] != at:
            if whole > 0:
                visible[at] = _settled(box, all_borders[layers[at]], shown / whole)
                for side in range(4):
                    boxes[at, side] = box[side]
            shown = whole = 0.0
            clear_bounds(box)


@subkernel
def _copy(target: Floats, points: Floats) -> None:
    for n in range(len(points)):
        for axis in range(2):
            target[n, axis] = min(max(points[n, axis], -(2.0**31)), 2.0**31)


@subkernel
def _uncross(polygon: Floats) -> None:
    """Some tools write a box's corners as a Z. The order that encloses the most goes round it."""
    for first in (1, 2):
        before = area(polygon, np.int64(4))
        _swap(polygon[first], polygon[first + 1])
        if area(polygon, np.int64(4)) <= before:
            _swap(polygon[first], polygon[first + 1])


@subkernel
def _swap(p: Floats, q: Floats) -> None:
    p[0], p[1], q[0], q[1] = q[0], q[1], p[0], p[1]


@subkernel
def _widen_by_sides(box: Floats, outline: Floats, edges: Floats, matrix: Floats) -> None:
    """Make the box hold what is in view of each side.

    A cut polygon does not serve, since cutting joins the pieces of a concave one along the border.
    """
    for n in range(len(outline)):
        p, q, low, high = outline[n - 1], outline[n], 0.0, 1.0
        for edge in edges:
            here, there = level_at(edge, p[0], p[1]), level_at(edge, q[0], q[1])
            if here < 0:
                low = max(low, here / (here - there) if there >= 0 else 1.0)
            elif there < 0:
                high = min(high, here / (here - there))
        across, down, middle = q[0] - p[0], q[1] - p[1], (low + high) / 2
        x, y = p[0] + across * middle, p[1] + down * middle
        if low < high and geometry.is_inside(edges, x, y, -_SLIVER):
            widen(box, *mapped(matrix, p[0] + across * low, p[1] + down * low))
            widen(box, *mapped(matrix, p[0] + across * high, p[1] + down * high))


@subkernel
def _widen_by_view(
    box: Floats, outline: Floats, edges: Floats, matrix: Floats, view: Floats, spare: Floats
) -> None:
    """Make the box hold those corners of the view that the outline encloses."""
    count = geometry.set_to_view(view, edges, spare)
    middle_x = middle_y = 0.0
    for n in range(count):
        middle_x, middle_y = middle_x + view[n, 0] / count, middle_y + view[n, 1] / count
    for n in range(count):
        # The point is tested just inside the view, since a side may run through the corner.
        x = view[n, 0] + (middle_x - view[n, 0]) * _SLIVER
        y, is_enclosed = view[n, 1] + (middle_y - view[n, 1]) * _SLIVER, False
        for k in range(len(outline)):
            p, q = outline[k - 1], outline[k]
            if (p[1] > y) != (q[1] > y):
                is_enclosed ^= x < p[0] + (q[0] - p[0]) * (y - p[1]) / (q[1] - p[1])
        if is_enclosed:
            widen(box, *mapped(matrix, view[n, 0], view[n, 1]))


@kernel
def _fit_to_masks(
    results: tuple[Floats, Floats],
    objects: NDArray[np.int64],
    masks: Packed,
    layers: NDArray[np.int64],
    piece: _Piece,
) -> None:
    (boxes, visible), (matrices, all_edges, all_borders) = results, piece
    (pixels, places), start = masks, 0
    box, edges = np.empty(4), np.empty(all_edges.shape[1:])
    for n in range(len(objects)):
        rows, columns, top, left = places[n]
        layer, count = layers[objects[n]], 0
        for edge in all_edges[layer]:
            a, b, c = edge[0], edge[1], level_at(edge, float(left), float(top))
            if c + min(a * columns, 0) + min(b * rows, 0) < 0:  # It runs through the patch.
                edges[count, 0], edges[count, 1], edges[count, 2] = a, b, c
                count += 1
        patch = pixels[start : start + rows * columns]
        shown, whole = _bound_mask(box, patch, places[n], edges[:count], matrices[layer])
        start += rows * columns
        if whole:
            visible[objects[n]] = _settled(box, all_borders[layer], shown / whole)
            for side in range(4):
                boxes[objects[n], side] = box[side]


@subkernel
def _bound_mask(
    box: Floats, patch: NDArray[np.uint8], place: NDArray[np.int64], edges: Floats, matrix: Floats
) -> tuple[int, int]:
    """Write the box around the patch's pixels that reach inside the `edges`, once they are mapped.

    Returns how many those are, and how many there are in all.
    """
    rows, columns, top, left = place
    shown = whole = 0
    clear_bounds(box)
    for y in range(rows):
        line, low, high = patch[y * columns : (y + 1) * columns], 0.0, float(columns)
        for n in range(len(edges)):
            a, b = edges[n, 0], edges[n, 1]
            level = edges[n, 2] + max(b * y, b * (y + 1)) - _SLIVER * (abs(a) + abs(b))
            if a > 0:
                low = max(low, np.floor(-level / a))
            elif a < 0:
                high = min(high, np.ceil(-level / a))
            elif level < 0:
                high = 0.0
        first, end = (int(low), int(high)) if low < high else (0, 0)
        inside = count_set(line[first:end])
        shown += inside
        whole += inside + count_set(line[:first]) + count_set(line[end:])
        if inside:
            while not line[first]:
                first += 1
            while not line[end - 1]:
                end -= 1
            for corner in range(4):
                across, down = left + (end if corner % 2 else first), top + y + corner // 2
                widen(box, *mapped(matrix, float(across), float(down)))
    return shown, whole


@subkernel
def count_set(line: NDArray[np.uint8]) -> int:
    """The number of ones in a line of a mask."""
    total = np.uint32(0)
    for x in range(len(line)):
        total = np.uint32(total + line[x])
    return int(np.int64(total))

"""Boxes under a list of ops, which may cut and turn an object in any way."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, kernel, subkernel
from evenfeed.data.masks.patches import Patch, pack
from evenfeed.data.objects import ObjectTable
from evenfeed.pipeline.draft import Layers
from evenfeed.pipeline.geometry import (
    Floats,
    area,
    clear_bounds,
    clip_box,
    cut_by_all,
    cut_polygon,
    is_aligned,
    mapped,
    pulled_back,
    set_rectangle,
    widen,
)

# What rounding leaves of an object that only touches the canvas is thinner than this, in pixels.
_SLIVER = 1e-6


class CutBoxes:
    """Every object of the layers, as far as it shows on its canvas.

    Attributes:
        boxes: float64 [n, 4] of (y0, x0, y1, x1): around the object's corners, and then clipped.
        visible: [n], the share of its area that is left. It is 0 for one that an op has dropped.
        layer: [n], the layer that it belongs to.
        is_rotated: bool [layers], whether the layer is turned by other than quarters, or sheared.
    """

    def __init__(self, objects: ObjectTable, layers: Layers, borders: Floats) -> None:
        count = len(objects.labels)
        self.boxes, self.visible = np.zeros((count, 4)), np.zeros(count)
        self.layer, self.is_rotated = objects.groups(), np.empty(len(borders), bool)
        self._matrices, self._borders = layers.matrix, borders
        _cut_boxes(
            (self.boxes, self.visible, self.is_rotated),
            objects.offsets,
            objects.boxes,
            layers.size,
            layers.matrix,
            borders,
        )
        for layer, numbers in enumerate(layers.dropped.tolist()):
            if numbers is not None:
                self.visible[objects.offsets[layer] + numbers] = 0

    def fit_to_corners(self, objects: NDArray[np.int64], corners: Floats) -> None:
        """Take the boxes and shares of these objects from polygons [n, 4, 2] of (x, y)."""
        results, geometry = (self.boxes, self.visible), (self._matrices, self._borders)
        _fit_to_corners(results, objects, self.layer[objects], corners, *geometry)

    def fit_to_masks(self, objects: NDArray[np.int64], patches: Sequence[Patch | None]) -> None:
        """Take the boxes and shares of these objects from their masks, unless those are empty."""
        results, geometry = (self.boxes, self.visible), (self._matrices, self._borders)
        _fit_to_masks(results, objects, self.layer[objects], *pack(patches), *geometry)


@brief_kernel
def _cut_boxes(
    results: tuple[Floats, Floats, NDArray[np.bool_]],
    offsets: NDArray[np.int64],
    corners: Floats,
    sizes: NDArray[np.int64],
    matrices: Floats,
    borders: Floats,
) -> None:
    boxes, visible, is_rotated = results
    polygon, spare = np.empty((borders.shape[1] + 4, 2)), np.empty((borders.shape[1] + 4, 2))
    for layer in range(len(sizes)):
        matrix, own = matrices[layer], borders[layer]
        is_rotated[layer] = not (
            is_aligned(matrix[0, 0], matrix[0, 1]) and is_aligned(matrix[1, 0], matrix[1, 1])
        )
        for at in range(offsets[layer], offsets[layer + 1]):
            y0, y1 = max(corners[at, 1], 0.0), min(corners[at, 3], sizes[layer, 0])
            x0, x1 = max(corners[at, 0], 0.0), min(corners[at, 2], sizes[layer, 1])
            if y0 < y1 and x0 < x1:
                set_rectangle(polygon, matrix, (y0, x0, y1, x1))
                visible[at] = _cut_box(boxes[at], polygon, own, spare)


@brief_kernel
def _fit_to_corners(
    results: tuple[Floats, Floats],
    objects: NDArray[np.int64],
    layers: NDArray[np.int64],
    corners: Floats,
    matrices: Floats,
    borders: Floats,
) -> None:
    boxes, visible = results
    # A cut can add two corners to a polygon that is not convex.
    polygon, spare = (
        np.empty((2 * borders.shape[1] + 4, 2)),
        np.empty((2 * borders.shape[1] + 4, 2)),
    )
    for n in range(len(objects)):
        for k in range(4):
            polygon[k, 0], polygon[k, 1] = mapped(
                matrices[layers[n]], corners[n, k, 1], corners[n, k, 0]
            )
        _uncross(polygon)
        box, whole = boxes[objects[n]], area(polygon, np.int64(4))
        if whole > 0:
            count = cut_by_all(polygon, np.int64(4), borders[layers[n]], spare)
            _bound(box, polygon[:count])
            visible[objects[n]] = area(polygon, count) / whole if _has_area(box) else 0.0


@subkernel
def _uncross(polygon: Floats) -> None:
    """Some tools write a box's corners as a Z. The order that encloses the most goes round it."""
    for first in (1, 2):
        before = area(polygon, np.int64(4))
        _swap(polygon, first)
        if area(polygon, np.int64(4)) <= before:
            _swap(polygon, first)


@subkernel
def _swap(polygon: Floats, first: int) -> None:
    for axis in range(2):
        polygon[first, axis], polygon[first + 1, axis] = (
            polygon[first + 1, axis],
            polygon[first, axis],
        )


@subkernel
def _cut_box(box: Floats, polygon: Floats, borders: Floats, spare: Floats) -> float:
    """Write the box of a polygon of four corners, and return the share of it that is left."""
    count = np.int64(4)
    whole = area(polygon, count)
    for n in range(len(borders)):
        if not is_aligned(borders[n, 0], borders[n, 1]):
            count = cut_polygon(polygon, count, borders[n], spare)
    _bound(box, polygon[:count])
    clip_box(box, borders)
    for n in range(len(borders)):
        if is_aligned(borders[n, 0], borders[n, 1]):
            count = cut_polygon(polygon, count, borders[n], spare)
    return area(polygon, count) / whole if _has_area(box) else 0.0


@subkernel
def _bound(box: Floats, points: Floats) -> None:
    clear_bounds(box)
    for n in range(len(points)):
        widen(box, points[n, 0], points[n, 1])


@subkernel
def _has_area(box: Floats) -> bool:
    return bool(min(box[2] - box[0], box[3] - box[1]) > _SLIVER)


@kernel
def _fit_to_masks(
    results: tuple[Floats, Floats],
    objects: NDArray[np.int64],
    layers: NDArray[np.int64],
    pixels: NDArray[np.uint8],
    places: NDArray[np.int64],
    matrices: Floats,
    borders: Floats,
) -> None:
    boxes, visible = results
    box, edges, start = np.empty(4), np.empty(borders.shape[1:]), 0
    for n in range(len(objects)):
        rows, columns, top, left = places[n, 0], places[n, 1], places[n, 2], places[n, 3]
        matrix, own, count = matrices[layers[n]], borders[layers[n]], 0
        for border in range(len(own)):
            a, b, c = pulled_back(own[border], matrix)
            c += a * top + b * left
            if c + min(a * rows, 0) + min(b * columns, 0) < 0:  # It runs through the patch.
                edges[count, 0], edges[count, 1], edges[count, 2] = a, b, c
                count += 1
        patch = pixels[start : start + rows * columns]
        shown, whole = _bound_mask(box, patch, places[n], edges[:count], matrix)
        start += rows * columns
        if whole:
            clip_box(box, own)
            visible[objects[n]] = shown / whole if _has_area(box) else 0.0
            for side in range(4):
                boxes[objects[n], side] = box[side]


@subkernel
def _bound_mask(
    box: Floats, patch: NDArray[np.uint8], place: NDArray[np.int64], edges: Floats, matrix: Floats
) -> tuple[int, int]:
    """Write the box around the patch's pixels that reach inside the `edges`, once they are mapped.

    Returns how many those are, and how many there are in all.
    """
    rows, columns, top, left = place[0], place[1], place[2], place[3]
    shown = whole = 0
    clear_bounds(box)
    for y in range(rows):
        line, low, high = patch[y * columns : (y + 1) * columns], 0.0, float(columns)
        for n in range(len(edges)):
            a, b = edges[n, 0], edges[n, 1]
            level = edges[n, 2] + max(a * y, a * (y + 1)) - _SLIVER * (abs(a) + abs(b))
            if b > 0:
                low = max(low, np.floor(-level / b))
            elif b < 0:
                high = min(high, np.ceil(-level / b))
            elif level < 0:
                high = 0.0
        first, end = (int(low), int(high)) if low < high else (0, 0)
        inside = _count(line[first:end])
        shown, whole = shown + inside, whole + inside + _count(line[:first]) + _count(line[end:])
        if inside:
            while not line[first]:
                first += 1
            while not line[end - 1]:
                end -= 1
            for corner in range(4):
                down, across = top + y + corner // 2, left + (end if corner % 2 else first)
                widen(box, *mapped(matrix, float(down), float(across)))
    return shown, whole


@subkernel
def _count(line: NDArray[np.uint8]) -> int:
    total = np.uint32(0)
    for x in range(len(line)):
        total = np.uint32(total + line[x])
    return int(np.int64(total))

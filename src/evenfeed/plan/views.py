"""What each layer shows of its image: a convex region, less a hole and what pastes hide."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.plan.geometry import (
    Floats,
    area,
    bound,
    cut_by_all,
    determinant,
    map_polygon,
    pull_back,
    set_rectangle,
)
from evenfeed.plan.layers import Layers

# Rounding may leave this area of a layer that only touches the canvas.
_NO_AREA = 1e-7

HIDES, LAST_HIDER, STENCIL = range(3)
Covers = tuple[Floats, NDArray[np.int64]]
"""By layer: its hole on the canvas, and a row about pastes. That has how many layers it HIDES, the
number of its own LAST_HIDER or 0, and from STENCIL on the address, rows, columns, top and left of
its stencil on the canvas. Those are zeros until `render.masks.draw_stencils` has drawn it."""


class Views(NamedTuple):
    """All by layer.

    Attributes:
        edges: [layers, n, 3], the region's borders in the image. The first four are the image's
            own, and the next four the canvas's.
        borders: The same on the canvas.
        inverses: [layers, 3, 3], from the canvas to the image.
        windows: [layers, 4], the box around the region in the image.
        extents: [layers, 4], the box around it on the canvas.
        areas: Its area on the canvas without its hole, which is 0 for a layer that is out of view.
        covers: What hides parts of the region.
        stencils: The stencils that have been drawn, to which `covers` points.
    """

    edges: Floats
    borders: Floats
    inverses: Floats
    windows: Floats
    extents: Floats
    areas: Floats
    covers: Covers
    stencils: dict[int, NDArray[np.uint8]]


def views_of(layers: Layers, canvas: NDArray[np.int64]) -> Views:
    """`canvas` [rows, 2] has the size of each row's."""
    count, cuts, _ = layers.edges.shape
    edges, borders = np.zeros((2, count, cuts + 8, 3))
    windows, extents = np.empty((2, count, 4))
    parts = edges, borders, np.empty((count, 3, 3)), windows, extents, np.empty(count)
    covers = np.empty(layers.hole.shape), np.zeros((count, STENCIL + 5), np.int64)
    own = layers.size, layers.matrix, layers.edges, layers.hole, layers.hides
    _find_views(parts, covers, layers.offsets, own, canvas)
    return Views(*parts, covers, {})


def convex_pieces(layers: Layers, views: Views) -> tuple[Floats, Floats]:
    """The edges and borders of each region without its hole, as [pieces, layers, n, 3].

    Piece k lies outside the hole's edge k, and inside its earlier ones. So none overlap.
    """
    if not layers.hole.size:
        return views.edges[None], views.borders[None]
    signs = (np.tri(4) - 2 * np.eye(4))[:, None, :, None]
    has_none, pieces = ~layers.hole.any(axis=(1, 2)), []
    for own, hole in (views.edges, layers.hole), (views.borders, views.covers[0]):
        sides = signs * hole
        sides[1:, has_none, 0, 2] = -1  # Such a layer's first piece is all of it.
        pieces.append(np.concatenate([np.broadcast_to(own, (4, *own.shape)), sides], axis=2))
    return pieces[0], pieces[1]


@brief_kernel
def _find_views(
    views: tuple[Floats, Floats, Floats, Floats, Floats, Floats],
    covers: Covers,
    offsets: NDArray[np.int64],
    layers: tuple[NDArray[np.int64], Floats, Floats, Floats, NDArray[np.int64]],
    canvas: NDArray[np.int64],
) -> None:
    all_edges, all_borders, inverses, windows, extents, areas = views
    (holes, pastes), (sizes, matrices, cuts, own_holes, hides) = covers, layers
    polygon, spare = np.empty((all_edges.shape[1] + 8, 2)), np.empty((all_edges.shape[1] + 8, 2))
    for row in range(len(canvas)):
        for layer in range(offsets[row], offsets[row + 1]):
            matrix, edges, borders = matrices[layer], all_edges[layer], all_borders[layer]
            _invert(inverses[layer], matrix)
            _set_sides(edges, sizes[layer])
            _set_sides(borders[4:], canvas[row])
            for n in range(len(edges)):
                for term in range(3 if n >= 8 else 0):
                    edges[n, term] = cuts[layer, n - 8, term]
                if 4 <= n < 8:
                    pull_back(edges[n], borders[n], matrix)
                else:
                    pull_back(borders[n], edges[n], inverses[layer])
            # It is cut in the image, since a part of that may lie behind a perspective's horizon.
            whole = 0.0, 0.0, float(sizes[layer, 0]), float(sizes[layer, 1])
            count = cut_by_all(polygon, set_rectangle(polygon, whole), edges, spare)
            bound(windows[layer], polygon, count)
            map_polygon(polygon, count, matrix)
            bound(extents[layer], polygon, count)
            shown = area(polygon, count)
            for n in range(holes.shape[1]):
                pull_back(holes[layer, n], own_holes[layer, n], inverses[layer])
            if has_hole(holes[layer]):
                shown -= area(polygon, cut_by_all(polygon, count, holes[layer], spare))
            areas[layer] = shown if shown > _NO_AREA else 0.0
            pastes[layer, HIDES] = hides[layer]
            for hidden in range(max(layer - hides[layer], offsets[row]), layer):
                pastes[hidden, LAST_HIDER] = layer


@subkernel
def has_hole(hole: Floats) -> bool:
    return len(hole) > 0 and bool(hole[0, 0] or hole[0, 1])


@subkernel
def _set_sides(borders: Floats, size: NDArray[np.int64]) -> None:
    for axis in range(2):
        borders[axis, axis], borders[2 + axis, axis], borders[2 + axis, 2] = 1, -1, size[axis]


@subkernel
def _invert(inverse: Floats, m: Floats) -> None:
    whole = determinant(m)
    for i in range(3):
        for j in range(3):
            a, b, c, d = (j + 1) % 3, (j + 2) % 3, (i + 1) % 3, (i + 2) % 3
            inverse[i, j] = (m[a, c] * m[b, d] - m[a, d] * m[b, c]) / whole

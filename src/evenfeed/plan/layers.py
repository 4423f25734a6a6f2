"""The images that show in each row, and the part of each that does.

That part is a convex region, less a hole and what pastes hide.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.core.table import Table
from evenfeed.plan import geometry
from evenfeed.plan.geometry import Floats, area, bound, cut_by_all, pull_back

COLOR_TERMS = 10
GAIN, GREY, MEAN, HUE, SATURATION, VALUE, SOLARIZE, LIFT, POSTERIZE, SWAP = range(COLOR_TERMS)
"""The terms of one step of colour. `render/color.py` says what they do, and relies on the order."""

# Rounding may leave this area of a layer that only touches the canvas.
_NO_AREA = 1e-7

HIDES, LAST_HIDER, STENCIL = range(3)
Covers = tuple[Floats, NDArray[np.int64]]
"""By layer: its hole on the canvas, and a row about pastes. That has how many layers it HIDES, the
number of its own LAST_HIDER or 0, and from STENCIL on the address, rows, columns, top and left of
its stencil on the canvas. Those are zeros until `render.masks.draw_stencils` has drawn it."""


class Stencil(NamedTuple):
    """The numbers of the objects on whose masks alone a layer shows.

    `drawings` keeps alive the arrays that `Covers` has the addresses of.
    """

    objects: NDArray[np.int64]
    drawings: list[NDArray[np.uint8]]


@dataclass(eq=False)
class Layers(Table):
    """Each row is a group, whose first layer is the row's own image."""

    image: NDArray[np.int64]
    """The image's number among the batch's `Sources`."""
    stage: NDArray[np.int64]
    """The number of the `Stage` that makes its pixels, or -1. Such a layer has no labels."""
    is_drawn: NDArray[np.bool_]
    """False once a stage has taken over its pixels. It then supplies only labels."""
    size: NDArray[np.int64]
    """[n, 2], the size of the image."""
    reduction: NDArray[np.int64]
    """The factor by which the image may shrink before it is sampled. It depends on no draw."""
    matrix: NDArray[np.float64]
    """[n, 3, 3], from (x, y, 1) in the image to the row's canvas."""
    weight: NDArray[np.float64]
    """The layer's share of the pixels that it covers."""
    edges: NDArray[np.float64]
    """[n, edges, 3], where earlier canvases have cut the image: what is left has
    edge @ (x, y, 1) >= 0. An edge of zeros cuts nothing."""
    color: NDArray[np.float64]
    """[n, steps, COLOR_TERMS], its changes of colour in order. A step of zeros changes nothing."""
    dropped: NDArray[np.object_]
    """The numbers of the image's objects that an op has dropped, or None."""
    hole: NDArray[np.float64]
    """[n, 0 or 4, 3], like `edges`. Nothing shows inside all four. Zeros are no hole."""
    stencil: NDArray[np.object_]
    """A `Stencil`, or None."""
    hides: NDArray[np.int64]
    """How many layers directly before this one its stencil hides. Their boxes stay."""


class Views(NamedTuple):
    """What each layer shows. Kernels take it whole.

    Attributes:
        matrices: [layers, 3, 3], from the image to the canvas. `inverses` lead back.
        edges: [layers, n, 3], the region's borders in the image. The first four are the image's
            own, and the next four the canvas's.
        borders: The same on the canvas.
        windows: [layers, 4], the box around the region in the image.
        extents: [layers, 4], the box around it on the canvas.
        areas: Its area on the canvas without its hole, which is 0 for a layer that is out of view.
        covers: What hides parts of the region.
    """

    matrices: Floats
    inverses: Floats
    edges: Floats
    borders: Floats
    windows: Floats
    extents: Floats
    areas: Floats
    covers: Covers


def views_of(layers: Layers, canvas: NDArray[np.int64]) -> Views:
    """`canvas` [rows, 2] has the size of each row's."""
    count, cuts, _ = layers.edges.shape
    edges, borders = np.zeros((2, count, cuts + 8, 3))
    windows, extents = np.empty((2, count, 4))
    inverses, areas = np.empty((count, 3, 3)), np.empty(count)
    holes, pastes = np.empty(layers.hole.shape), np.zeros((count, STENCIL + 5), np.int64)
    edges[:, 8:], pastes[:, HIDES] = layers.edges, layers.hides
    views = Views(layers.matrix, inverses, edges, borders, windows, extents, areas, (holes, pastes))
    _find_views(views, (layers.offsets, layers.size, layers.hole), canvas)
    return views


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
def _find_views(views: Views, layers: tuple[NDArray[Any], ...], canvas: NDArray[np.int64]) -> None:
    (offsets, sizes, own_holes), (holes, pastes) = layers, views.covers
    polygon, spare = np.empty((2, views.edges.shape[1] + 8, 2))
    for row in range(len(canvas)):
        for layer in range(offsets[row], offsets[row + 1]):
            matrix, inverse = views.matrices[layer], views.inverses[layer]
            edges, borders = views.edges[layer], views.borders[layer]
            _invert(inverse, matrix)
            _set_sides(edges, sizes[layer])
            _set_sides(borders[4:], canvas[row])
            for n in range(len(edges)):
                if 4 <= n < 8:
                    pull_back(edges[n], borders[n], matrix)
                else:
                    pull_back(borders[n], edges[n], inverse)
            # It is cut in the image, since a part of that may lie behind a perspective's horizon.
            count = geometry.set_to_view(polygon, edges, spare)
            bound(views.windows[layer], polygon, count)
            geometry.map_polygon(polygon, count, matrix)
            bound(views.extents[layer], polygon, count)
            shown = area(polygon, count)
            for n in range(holes.shape[1]):
                pull_back(holes[layer, n], own_holes[layer, n], inverse)
            if has_hole(holes[layer]):
                shown -= area(polygon, cut_by_all(polygon, count, holes[layer], spare))
            views.areas[layer] = shown if shown > _NO_AREA else 0.0
            for hidden in range(max(layer - pastes[layer, HIDES], offsets[row]), layer):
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
    whole = geometry.determinant(m)
    for i in range(3):
        for j in range(3):
            a, b, c, d = (j + 1) % 3, (j + 2) % 3, (i + 1) % 3, (i + 2) % 3
            inverse[i, j] = (m[a, c] * m[b, d] - m[a, d] * m[b, c]) / whole

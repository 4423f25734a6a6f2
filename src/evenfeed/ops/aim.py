"""Sliding each image under its window, so that a crop keeps the object that it was chosen for."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.data.contents import Contents
from evenfeed.data.label_maps.samples import SAMPLES, PixelSamples
from evenfeed.data.objects import ObjectTable
from evenfeed.plan.draft import Draft
from evenfeed.plan.draws import derived, uniforms
from evenfeed.plan.geometry import Floats, cut_polygon, is_aligned, keeps_boxes, set_rectangle
from evenfeed.plan.op import Op, changed
from evenfeed.plan.views import views_of

# Each layer draws whether to aim, at what, at which of its pixels, and where along x and y.
_DRAWS = 5
_SLACK = 1e-7


@dataclass(frozen=True, repr=False)
class Aim(Op):
    """Slides each image under its window, so that one of its objects is in view, wholly if it fits.

    It runs after the geometry, wherever it stands, and on each image of a `Mosaic` or `MixUp`. The
    object lands anywhere in the window, and no more padding shows than before. In a label map it
    draws one of the map's classes, and then a pixel of that.

    Args:
        p: The chance that it does so, for each image.
        power: An object is drawn in proportion to its class's count in the dataset, to the power
            of minus this. At 0 all are alike.
    """

    p: float = 1.0
    power: float = 1.0
    _limits: ClassVar = {"power": (0, 10)}
    _shares_draws = True
    _class_weights: ClassVar[Floats]
    _samples: ClassVar[PixelSamples | None]

    def _bind(self, contents: Contents) -> Self:
        # NumPy's power may round by the array's length.
        weights = np.array([max(count, 1) ** -self.power for count in _class_counts(contents)])
        samples = PixelSamples.of_files(contents.label_maps) if contents.label_maps else None
        return changed(self, _class_weights=weights, _samples=samples)

    def _edit(self, draft: Draft) -> None:
        layers, count = draft.layers, len(draft.layers.size)
        rows, views = layers.groups(), views_of(layers, draft.canvas)
        keys = derived(draft.keys[rows], draft.purpose, np.arange(count) - layers.offsets[rows])
        draws = uniforms(keys, 0, _DRAWS)
        # A painted picture slides as one image. Its labels are in the undrawn layers before it.
        drawn = layers.is_drawn.nonzero()[0]
        pictures = drawn[drawn.searchsorted(np.arange(count))]
        draws[drawn] = draws[pictures.searchsorted(drawn)]
        owners, boxes = self._targets(draft, drawn, draws[drawn])
        if len(drawn) < count:
            into_picture = views.inverses[pictures] @ layers.matrix
            corners = into_picture[owners] @ np.stack(
                [boxes[:, [0, 2, 0, 2]], boxes[:, [1, 1, 3, 3]], np.ones_like(boxes)], axis=1
            )
            corners = corners[:, :2] / corners[:, 2:]
            painted = np.hstack([corners.min(axis=2), corners.max(axis=2)])
            boxes = np.where(layers.is_drawn[owners, None], boxes, painted)

        layers.matrix = layers.matrix.copy()
        layers.edges = np.concatenate([layers.edges, np.zeros((count, 4, 3))], axis=1)
        regions = layers.size, views.edges, views.windows, views.areas
        _slide((layers.matrix, layers.edges), regions, pictures[owners], boxes, draws)
        if layers.hole.size:  # It stays where it is on the canvas, as the edges do.
            layers.hole[drawn] = layers.hole[drawn] @ views.inverses[drawn] @ layers.matrix[drawn]
        for layer in (~layers.is_drawn).nonzero()[0].tolist():
            picture, inwards = pictures[layer], into_picture[layer]
            is_later = layers.edges[picture].any(axis=1)
            layers.matrix[layer] = layers.matrix[picture] @ inwards
            layers.edges[layer, is_later] = layers.edges[picture, is_later] @ inwards
            if layers.hole[picture].any():
                layers.hole[layer] = layers.hole[picture] @ inwards

    def _targets(
        self, draft: Draft, drawn: NDArray[np.int64], draws: Floats
    ) -> tuple[NDArray[np.int64], Floats]:
        """For those of the `drawn` layers that are aimed: the target's layer, and its box there."""
        layers, chosen = draft.layers, np.empty(len(drawn), np.int64)
        table = draft.objects() if self._samples is None else _samples_of(draft, self._samples)
        groups = table.groups()
        is_counted = ~table.is_crowd if isinstance(table, ObjectTable) else layers.stage[groups] < 0
        # A pasted object stays where it is.
        weights = self._class_weights[table.labels] * (is_counted & (layers.hides[groups] == 0))
        _choose(chosen, table.offsets[np.append(0, drawn + 1)], weights, draws, self.p)
        rows, draws = chosen[chosen >= 0], draws[chosen >= 0]
        if isinstance(table, ObjectTable):
            return groups[rows], table.boxes[rows]
        places = table.places[rows, (draws[:, 2] * SAMPLES).astype(np.int64)]
        y, x = np.divmod(places, layers.size[groups[rows], 0])
        return groups[rows], np.array([x, y, x + 1, y + 1], np.float64).T.copy()


def _samples_of(draft: Draft, samples: PixelSamples) -> PixelSamples:
    """An image that an `Apply` has made has a map of its own."""
    sources = draft.sources.of(draft.layers.image)
    if all(source.own_map is None for source in sources):
        return samples.take_groups(np.array([source.item for source in sources]))
    return PixelSamples.concat([PixelSamples.of_map(each.label_map()) for each in sources])


def _class_counts(contents: Contents) -> list[float]:
    if maps := contents.label_maps:
        return np.bincount(maps.counts.labels, maps.counts.pixels, len(contents.classes)).tolist()
    labels = contents.objects.labels[~contents.objects.is_crowd]
    return np.bincount(labels, minlength=len(contents.classes)).astype(np.float64).tolist()


@brief_kernel
def _choose(
    chosen: NDArray[np.int64],
    offsets: NDArray[np.int64],
    weights: Floats,
    draws: Floats,
    chance: float,
) -> None:
    """One of each layer's rows of `weights`, or -1."""
    for layer in range(len(chosen)):
        chosen[layer], left = -1, 0.0
        for at in range(offsets[layer], offsets[layer + 1]):
            left += weights[at]
        left *= draws[layer, 1]
        for at in range(offsets[layer], offsets[layer + 1]):
            if draws[layer, 0] < chance and weights[at] > 0 and left >= 0:
                chosen[layer], left = at, left - weights[at]


@brief_kernel
def _slide(
    results: tuple[Floats, Floats],
    regions: tuple[NDArray[np.int64], Floats, Floats, Floats],
    aimed: NDArray[np.int64],
    boxes: Floats,
    draws: Floats,
) -> None:
    """Move the view of each `aimed` layer over its image, onto its box.

    All of the work is in the image. The last four edges are for where the image
    ended before, so that it covers the same part of the canvas.
    """
    (matrices, edges), (sizes, borders, views, areas) = results, regions
    polygon, spare = np.empty((borders.shape[1] + 8, 2)), np.empty((borders.shape[1] + 8, 2))
    window, box, shift = np.zeros(4), np.empty(4), np.empty(2)
    for n in range(len(aimed)):
        layer, matrix = aimed[n], matrices[aimed[n]]
        if not areas[layer]:
            continue
        window[2], window[3] = sizes[layer, 0], sizes[layer, 1]
        for k in range(4):
            box[k] = min(max(boxes[n, k], 0.0), window[2 + k % 2])
        rectangles, work = (window, views[layer], box), (polygon, spare)
        _find_shift(shift, rectangles, borders[layer], matrix, draws[layer, 3:], work)
        if shift[0] or shift[1]:
            _move(matrix, edges[layer], window, shift)


@subkernel
def _find_shift(
    shift: Floats,
    rectangles: tuple[Floats, Floats, Floats],
    borders: Floats,
    matrix: Floats,
    draws: Floats,
    work: tuple[Floats, Floats],
) -> None:
    """Draw from the shifts that keep the view on the image, and the box in the view.

    A turned view cannot hold every box that its bounds can. It then gets ever less of the box.
    """
    (window, view, box), (polygon, spare) = rectangles, work
    is_level = keeps_boxes(matrix)
    for attempt in range(4):
        x0, x1 = _range_of_shifts(window, view, box, np.int64(0))
        y0, y1 = _range_of_shifts(window, view, box, np.int64(1))
        shift[0], shift[1] = (x0 + x1) / 2, (y0 + y1) / 2
        count = set_rectangle(polygon, (x0, y0, x1, y1))
        for border in borders:
            if not is_aligned(border):
                a, b, c = border[0], border[1], border[2]
                worst = min(a * box[0], a * box[2]) + min(b * box[1], b * box[3]) + c
                border[0], border[1], border[2] = -a, -b, worst
                count = cut_polygon(polygon, count, border, spare)
                border[0], border[1], border[2] = a, b, c
        if count:
            for axis in range(2):
                low, high = _span(polygon, count, shift[0], axis)
                # Whole pixels of the output keep a crop from being blurred.
                scale = abs(matrix[0, axis] + matrix[1, axis]) if is_level else 0.0
                first, last = np.ceil(low * scale - _SLACK), np.floor(high * scale + _SLACK)
                if scale and first <= last:
                    shift[axis] = (first + np.floor(draws[axis] * (last - first + 1))) / scale
                else:
                    shift[axis] = low + draws[axis] * (high - low)
            return
        for axis in range(2):
            less = (box[2 + axis] - box[axis]) / (4 if attempt < 2 else 2)
            box[axis], box[2 + axis] = box[axis] + less, box[2 + axis] - less


@subkernel
def _range_of_shifts(
    window: Floats, view: Floats, box: Floats, axis: np.int64
) -> tuple[float, float]:
    """Along one axis, those that put the box inside the view, or else the view inside the box."""
    one, other = box[2 + axis] - view[2 + axis], box[axis] - view[axis]
    low, high = window[axis] - view[axis], window[2 + axis] - view[2 + axis]
    return min(max(min(one, other), low), high), min(max(max(one, other), low), high)


@subkernel
def _span(polygon: Floats, count: np.int64, x: float, axis: int) -> tuple[float, float]:
    """The polygon's range of x or, for axis 1, its range of y at this `x`."""
    low, high = np.inf, -np.inf
    for n in range(count):
        p, q = polygon[n], polygon[(n + 1) % count]
        if axis == 0 or abs(p[0] - x) < 1e-4:
            low, high = min(low, p[axis]), max(high, p[axis])
        elif (p[0] < x) != (q[0] < x):
            y = p[1] + (q[1] - p[1]) * (x - p[0]) / (q[0] - p[0])
            low, high = min(low, y), max(high, y)
    return low, high


@subkernel
def _move(matrix: Floats, edges: Floats, window: Floats, shift: Floats) -> None:
    for axis in range(2):
        near, far = edges[len(edges) - 4 + axis], edges[len(edges) - 2 + axis]
        near[axis], near[2], far[axis], far[2] = 1, -window[axis], -1, window[2 + axis]
    for row in matrix:
        row[2] -= row[0] * shift[0] + row[1] * shift[1]
    for edge in edges:
        edge[2] -= edge[0] * shift[0] + edge[1] * shift[1]

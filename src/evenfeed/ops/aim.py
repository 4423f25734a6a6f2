"""Sliding each image under its window, so that a crop keeps the object that it was chosen for."""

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
from evenfeed.plan.layers import Views, views_of
from evenfeed.plan.op import Op, changed

# Each layer draws whether to aim, at what, at which of its pixels, and where along x and y.
_DRAWS = 5
_SLACK = 1e-7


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

        layers.edges = np.concatenate([layers.edges, np.zeros((count, 4, 3))], axis=1)
        layers.matrix, layers.hole = layers.matrix.copy(), layers.hole.copy()
        _slide((layers.matrix, layers.edges, layers.hole), views, pictures[owners], boxes, draws)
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
        layers = draft.layers
        table = draft.objects() if self._samples is None else _samples_of(draft, self._samples)
        groups = table.groups()
        is_counted = ~table.is_crowd if isinstance(table, ObjectTable) else layers.stage[groups] < 0
        # A pasted object stays where it is.
        weights = self._class_weights[table.labels] * (is_counted & (layers.hides[groups] == 0))
        chosen = _choose(table.offsets[np.append(0, drawn + 1)], weights, draws, self.p)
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
    offsets: NDArray[np.int64], weights: Floats, draws: Floats, p: float
) -> NDArray[np.int64]:
    """One of each layer's rows of `weights` with the chance `p`, or -1."""
    chosen = np.full(len(draws), -1)
    for layer in range(len(chosen)):
        left = weights[offsets[layer] : offsets[layer + 1]].sum() * draws[layer, 1]
        for at in range(offsets[layer], offsets[layer + 1]):
            if draws[layer, 0] < p and weights[at] > 0 and left >= 0:
                chosen[layer], left = at, left - weights[at]
    return chosen


@brief_kernel
def _slide(
    layers: tuple[Floats, ...], views: Views, aimed: NDArray[np.int64], boxes: Floats, draws: Floats
) -> None:
    """Move the view of each `aimed` layer over its image, onto its box.

    `layers` has their matrices, edges and holes. An image keeps to its part of the canvas: its cuts
    and its hole stay there, and its last four edges become where it ended before.
    """
    for n, layer in enumerate(aimed):
        box, view, edges = boxes[n].copy(), views.windows[layer], views.edges[layer]
        for k in range(4):
            box[k] = min(max(box[k], 0.0), edges[2 + k % 2, 2])
        shift = np.zeros(2)
        if views.areas[layer]:
            _draw_shift(shift, box, view, edges, views.matrices[layer], draws[layer, 3:])
        if shift.any():
            for k, term in np.ndindex(4, 3):
                layers[1][layer, k - 4, term] = edges[k, term]
            for column in layers:
                for terms in column[layer]:
                    terms[2] -= terms[0] * shift[0] + terms[1] * shift[1]


@brief_kernel
def _draw_shift(
    shift: Floats, box: Floats, view: Floats, edges: Floats, matrix: Floats, draws: Floats
) -> None:
    """Draw from the shifts that keep the view on the image, and the box in the view.

    A turned view cannot hold every box that its bounds can. It then gets ever less of the box.
    """
    (polygon, spare), is_level = np.empty((2, len(edges) + 8, 2)), keeps_boxes(matrix)
    for attempt in range(4):
        x0, x1 = _range_of_shifts(view[0::2], box[0::2], edges[2, 2])
        y0, y1 = _range_of_shifts(view[1::2], box[1::2], edges[3, 2])
        shift[0], shift[1] = (x0 + x1) / 2, (y0 + y1) / 2
        count = set_rectangle(polygon, (x0, y0, x1, y1))
        for edge in edges:
            if not is_aligned(edge):
                a, b, c = edge
                worst = min(a * box[0], a * box[2]) + min(b * box[1], b * box[3]) + c
                count = cut_polygon(polygon, count, np.array((-a, -b, worst)), spare)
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
def _range_of_shifts(view: Floats, box: Floats, size: float) -> tuple[float, float]:
    """Along one axis, those that put the box inside the view, or else the view inside the box."""
    one, other, low, high = box[1] - view[1], box[0] - view[0], -view[0], size - view[1]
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

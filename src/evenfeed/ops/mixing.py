"""The ops that show several images in one row. They only add layers to the plan."""

import math
from dataclasses import field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel
from evenfeed.core.packed import offsets_from
from evenfeed.data.contents import Contents
from evenfeed.data.objects import ObjectTable
from evenfeed.ops.crops import fit_for
from evenfeed.plan.cutting import CutObjects
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.geometry import Floats
from evenfeed.plan.layers import Stencil, views_of
from evenfeed.plan.op import Motion, Op

# Whether each tile ends at the centre along x and y. The row's own image is the top left one.
_ENDS_AT_CENTRE = np.array([[[1, 1]], [[0, 1]], [[1, 0]], [[0, 0]]])
_TRIES = 3
_MAX_OVERLAP = 0.3
_MIN_BROUGHT_BOX, _MIN_BROUGHT_MASK = 0.1, 0.01


class Mosaic(Op):
    """With the chance `p`, lays four images on a canvas twice as high and wide as the output.

    Each has been through the earlier ops, and is fitted to the output. They meet at a point in the
    canvas's middle half. The three partners come from the epoch's plan, and so follow the strategy.
    """

    p: float = 1.0
    _partner_bits = (1, 2, 3)
    _motion = Motion.AFFINE

    def _edit(self, draft: Draft) -> None:
        size, tiles = np.array(draft.frame.size), draft.frame.fitted(draft.canvas)
        centres = np.floor(size * (0.5 + draft.draws(3)[: len(tiles) // 4, 1:]))
        corners = centres - _ENDS_AT_CENTRE * tiles.reshape(4, -1, 2)
        draft.view(scaling(len(tiles), tiles / draft.canvas, corners.reshape(-1, 2)), 2 * size)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        width, height, scale, _ = frame.zoom(zoom)
        mixed = Zoom(2 * width, 2 * height, scale, True)
        return [mixed, zoom] if self.p < 1 else [mixed]


class _Pair(Op):
    """Mixes a row with one partner, in shares that are drawn from Beta(alpha, alpha)."""

    p: float = 0.5
    alpha: float = 1.0
    _limits: ClassVar = {"alpha": (0.03, 1e6)}
    _keeps_canvas = True
    _motion = Motion.AFFINE

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        mixed = _zooms_when_fitted(zoom, frame)
        return [*mixed, zoom] if self.p < 1 else mixed

    def _share(self, radius: float, angle: float) -> float:
        """Two uniform draws give Student's t by the polar method, and that a symmetric beta."""
        t = math.sqrt((1 - radius) ** (-1 / self.alpha) - 1) * math.cos(2 * math.pi * angle)
        return (1 + t / math.hypot(1, t)) / 2


class MixUp(_Pair):
    """Blends with a second row that the earlier ops made (Zhang et al., 2018).

    Both are first fitted to the output, and their objects are joined. `Classification`'s `label`
    becomes float32 [classes], with each image's share.

    Args:
        p: The chance that it does so.
        alpha: The row's own share is drawn from Beta(alpha, alpha).
    """

    alpha: float = 32.0
    _partner_bits = (4,)

    def _edit(self, draft: Draft) -> None:
        own = [*map(self._share, *draft.draws(3)[: len(draft.keys) // 2, 1:].T.tolist())]
        layers = draft.layers
        layers.weight = layers.weight * np.append(own, np.subtract(1, own))[layers.groups()]
        _fit_to_one_size(draft)


class CutMix(_Pair):
    """Lays a rectangle of a second row, which the earlier ops made, on top (Yun et al., 2019).

    Both are first fitted to the output. Objects are cut to what shows of them, and so are label
    maps. `Classification`'s `label` becomes float32 [classes], with each image's share of the area.

    Args:
        p: The chance that it does so.
        alpha: The rectangle's share is drawn from Beta(alpha, alpha). Its centre lies anywhere, and
            the canvas clips it.
        covers: If False, as in Ultralytics, it takes the first of three rectangles that touches no
            object of the row, and only if that brings one of the partner's.
    """

    covers: bool = field(default=True, kw_only=True)
    _partner_bits = (8,)

    def _edit(self, draft: Draft) -> None:
        _fit_to_one_size(draft)
        layers, count, size = draft.layers, len(draft.keys) // 2, draft.frame.size
        spares = not (self.covers or draft.sources.contents.label_maps)
        draws = draft.draws(1 + 4 * (_TRIES if spares else 1))[:count, 1:].reshape(count, -1, 4)
        shares = [*map(self._share, *draws[..., :2].reshape(-1, 2).T.tolist())]
        sides = np.floor(np.sqrt(shares).reshape(count, -1, 1) * size)
        corners = np.floor(draws[..., 2:] * size) - sides // 2
        tries = np.dstack([corners, corners + sides]).clip(0, (*size, *size))
        boxes = _sparing(draft, tries) if spares else tries[:, 0]
        rows = layers.groups()
        edges = _rectangle_edges(boxes)[rows % count] @ layers.matrix
        is_empty = (boxes[:, :2] == boxes[:, 2:]).any(axis=1)[rows % count]
        layers.hole = edges * ((rows < count) & ~is_empty)[:, None, None]
        layers.weight = layers.weight * ~(is_empty & (rows >= count))
        layers.edges = np.hstack([layers.edges, edges * (rows >= count)[:, None, None]])


def _sparing(draft: Draft, tries: Floats) -> Floats:
    """Each row's choice among its rectangles [rows, tries, 4], or an empty one."""
    objects, chosen = draft.objects(), np.zeros((len(tries), 4))
    by_row = np.split(_boxes_on_canvas(draft, objects), objects.offsets[draft.layers.offsets[1:]])
    needed = _MIN_BROUGHT_MASK if objects.masks.has_any else _MIN_BROUGHT_BOX
    for row, own in enumerate(tries):
        free = next((box for box in own if not _inside(by_row[row], box).any()), None)
        if free is not None and (_inside(by_row[len(tries) + row], free) >= needed).any():
            chosen[row] = free
    return chosen


def _inside(boxes: Floats, window: Floats) -> Floats:
    """The share of each box that lies in the window."""
    sides = np.minimum(boxes[:, 2:], window[2:]) - np.maximum(boxes[:, :2], window[:2])
    areas = np.maximum((boxes[:, 2:] - boxes[:, :2]).prod(axis=1), 1e-9)
    return np.maximum(sides, 0).prod(axis=1) / areas


class MirrorPaste(Op):
    """Pastes objects with masks again, where a mirror of the canvas shows them.

    An object may be pasted if its box then covers under 30% of each other box. It is taken out of
    the masks beneath it, whose boxes stay. Without masks, nothing happens.

    Args:
        share: That of those objects which are pasted. Those that cover the least come first.
        partner: Take them, unmirrored, from a second row that the earlier ops made. `share` is then
            also the chance that it does so. This is Ultralytics' `copy_paste_mode="mixup"`.
    """

    share: float
    partner: bool = field(default=False, kw_only=True)
    _keeps_canvas = True

    def _checked(self) -> dict[str, object]:
        mixing = {"_partner_bits": (16,), "_motion": Motion.AFFINE}
        return super()._checked() | (mixing if self.partner else {})

    def _mirrors(self, contents: Contents) -> bool:
        return bool(self.share and not self.partner and contents.objects.masks.has_any)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        return [zoom, *_zooms_when_fitted(zoom, frame)] if self.partner else [zoom]

    def _chosen(self, draft: Draft) -> NDArray[np.bool_]:
        return draft.draws(1)[:, 0] < self.share

    def _edit(self, draft: Draft) -> None:
        if self.partner:
            _fit_to_one_size(draft)
        objects, count = draft.objects(), len(draft.keys) // (1 + self.partner)
        layers, owners, rows = draft.layers, objects.groups(), draft.layers.groups()
        chosen = self._choose(draft, objects, count) if objects.masks.has_any else owners[:0]
        donors, starts = np.unique(owners[chosen], return_index=True)

        # Each row keeps its own layers, and gains a copy of each layer that gives it objects.
        numbers = np.concatenate([np.arange(layers.offsets[count]), donors])
        numbers = numbers[order := np.argsort(rows[numbers] % count, kind="stable")]
        rows, pastes = rows[numbers] % count, order.argsort()[len(order) - len(donors) :]
        offsets = offsets_from(np.bincount(rows, minlength=len(draft.keys)))
        draft.layers = layers = layers.take(numbers, offsets)
        if not len(donors):
            return
        for paste, donor, own in zip(pastes, donors, np.split(chosen, starts[1:]), strict=True):
            first, end = objects.offsets[donor : donor + 2]
            layers.stencil[paste] = Stencil(own - first, [])
            is_left = np.bincount(own - first, minlength=end - first) == 0
            layers.dropped[paste] = is_left.nonzero()[0]
        layers.weight[pastes], layers.hides[pastes] = 1, pastes - offsets[rows[pastes]]
        # Only the part of the image around the objects is sampled.
        boxes, edges = objects.boxes[chosen], np.zeros((len(rows), 4, 3))
        low, high = np.minimum.reduceat(boxes, starts), np.maximum.reduceat(boxes, starts)
        edges[pastes] = _rectangle_edges(np.hstack([low[:, :2] - 1, high[:, 2:] + 1]))
        layers.edges = np.concatenate([layers.edges, edges], axis=1)
        if not self.partner:
            mirrors = scaling(len(pastes), (-1, 1), draft.canvas[rows[pastes]] * (1, 0))
            layers.matrix[pastes] = mirrors @ layers.matrix[pastes]

    def _choose(self, draft: Draft, objects: ObjectTable, count: int) -> NDArray[np.int64]:
        """The objects that the first `count` rows get, in order."""
        layers, owners = draft.layers, objects.groups()
        boxes, rows = _boxes_on_canvas(draft, objects), layers.groups()[owners]
        pasted, overlaps = boxes.copy(), np.ones(len(boxes))
        if not self.partner:
            pasted[:, 0::2] = draft.canvas[rows, :1] - boxes[:, 2::-2]
        _find_overlaps(overlaps, pasted, boxes, objects.offsets[layers.offsets], count)
        is_free = (overlaps < _MAX_OVERLAP) & objects.masks.is_present & boxes.any(axis=1)
        if draft.sources.has_edits:
            is_free &= draft.sources.have_outlines(layers.image)[owners]
        free = is_free.nonzero()[0]
        free = free[np.lexsort((overlaps[free], rows[free]))]
        counts = np.bincount(rows[free], minlength=len(draft.keys))
        ranks = np.arange(len(free)) - offsets_from(counts)[rows[free]]
        return np.sort(free[ranks < np.rint(self.share * counts)[rows[free]]])


@brief_kernel
def _find_overlaps(
    overlaps: Floats, pasted: Floats, boxes: Floats, ends: NDArray[np.int64], count: int
) -> None:
    """The greatest share of a box that each of `pasted` covers. The last `count` rows give them."""
    for row in range(count):
        donor = row + len(ends) - 1 - count
        for n in range(ends[donor], ends[donor + 1]):
            overlaps[n] = 0
            for box in boxes[ends[row] : ends[row + 1]]:
                width = min(pasted[n, 2], box[2]) - max(pasted[n, 0], box[0])
                height = min(pasted[n, 3], box[3]) - max(pasted[n, 1], box[1])
                if width > 0 and height > 0:
                    area = (box[2] - box[0]) * (box[3] - box[1])
                    overlaps[n] = max(overlaps[n], width * height / area)


def _boxes_on_canvas(draft: Draft, objects: ObjectTable) -> Floats:
    """[n, 4], judged without masks. A crowd, or an object that does not show, has zeros."""
    return CutObjects(draft, objects, views_of(draft.layers, draft.canvas)).shown_boxes()


def _fit_to_one_size(draft: Draft) -> None:
    """Bring all rows to the output's `size`, even if each output has its image's shape."""
    frame, draft.frame = draft.frame, replace(draft.frame, sides_for=None)
    fit_for(frame)._edit(draft)
    draft.frame = frame


def _zooms_when_fitted(zoom: Zoom, frame: Frame) -> list[Zoom]:
    return fit_for(frame)._zooms(zoom, replace(frame, sides_for=None))


def _rectangle_edges(boxes: Floats) -> Floats:
    """[n, 4, 3], the edges that keep the inside of each box (x0, y0, x1, y1)."""
    edges = np.zeros((len(boxes), 4, 3))
    edges[..., :2], edges[..., 2] = ((1, 0), (0, 1), (-1, 0), (0, -1)), boxes * (-1, -1, 1, 1)
    return edges

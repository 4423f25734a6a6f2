"""The ops that show several images in one row."""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from evenfeed.data.objects import ObjectTable
from evenfeed.ops.crops import fit_for
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.draft import Draft, rectangle_edges, scaling
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.geometry import Floats
from evenfeed.plan.op import Motion, Op
from evenfeed.plan.views import views_of

# Whether each tile ends at the centre along x and y. The row's own image is the top left one.
_ENDS_AT_CENTRE = np.array([[[1, 1]], [[0, 1]], [[1, 0]], [[0, 0]]])
_TRIES = 3
_MIN_BROUGHT_BOX, _MIN_BROUGHT_MASK = 0.1, 0.01


@dataclass(frozen=True, repr=False)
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


@dataclass(frozen=True, repr=False)
class _Pair(Op):
    """Mixes a row with one partner, in shares that are drawn from Beta(alpha, alpha)."""

    p: float = 0.5
    alpha: float = 1.0
    _limits: ClassVar = {"alpha": (0.03, 1e6)}
    _keeps_canvas = True
    _motion = Motion.AFFINE

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        mixed = zooms_when_fitted(zoom, frame)
        return [*mixed, zoom] if self.p < 1 else mixed

    def _share(self, radius: float, angle: float) -> float:
        """Two uniform draws give Student's t by the polar method, and that a symmetric beta."""
        t = math.sqrt((1 - radius) ** (-1 / self.alpha) - 1) * math.cos(2 * math.pi * angle)
        return (1 + t / math.hypot(1, t)) / 2


@dataclass(frozen=True, repr=False)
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
        fit_to_one_size(draft)


@dataclass(frozen=True, repr=False)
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
        fit_to_one_size(draft)
        layers, count = draft.layers, len(draft.keys) // 2
        spares = not (self.covers or draft.sources.contents.label_maps)
        draws = draft.draws(1 + 4 * (_TRIES if spares else 1))[:count, 1:].reshape(count, -1, 4)
        shares = [*map(self._share, *draws[..., :2].reshape(-1, 2).T.tolist())]
        sides = np.floor(np.sqrt(shares).reshape(count, -1, 1) * draft.frame.size)
        corners = np.floor(draws[..., 2:] * draft.frame.size) - sides // 2
        tries = np.dstack([corners, corners + sides]).clip(0, draft.frame.size * 2)
        boxes = _sparing(draft, tries) if spares else tries[:, 0]
        rows = layers.groups()
        edges = rectangle_edges(boxes)[rows % count] @ layers.matrix
        is_empty = (boxes[:, :2] == boxes[:, 2:]).any(axis=1)[rows % count]
        layers.hole = edges * ((rows < count) & ~is_empty)[:, None, None]
        layers.weight = layers.weight * ~(is_empty & (rows >= count))
        layers.edges = np.hstack([layers.edges, edges * (rows >= count)[:, None, None]])


def _sparing(draft: Draft, tries: Floats) -> Floats:
    """Each row's choice among its rectangles [rows, tries, 4], or an empty one."""
    objects, chosen = draft.objects(), np.zeros((len(tries), 4))
    by_row = np.split(boxes_on_canvas(draft, objects), objects.offsets[draft.layers.offsets[1:]])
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
    inside: Floats = np.maximum(sides, 0).prod(axis=1) / areas
    return inside


def boxes_on_canvas(draft: Draft, objects: ObjectTable) -> Floats:
    """[n, 4], judged without masks. A crowd, or an object that does not show, has zeros."""
    views = views_of(draft.layers, draft.canvas)
    boxes, visible = BoxRule(reads_masks=False).cut(draft, objects, views)
    return np.where(((visible > 0) & ~objects.is_crowd)[:, None], boxes, 0)


def fit_to_one_size(draft: Draft) -> None:
    """Bring all rows to the output's `size`, even if each output has its image's shape."""
    frame, draft.frame = draft.frame, _of_one_size(draft.frame)
    fit_for(frame)._edit(draft)
    draft.frame = frame


def zooms_when_fitted(zoom: Zoom, frame: Frame) -> list[Zoom]:
    return fit_for(frame)._zooms(zoom, _of_one_size(frame))


def _of_one_size(frame: Frame) -> Frame:
    return replace(frame, sides_for=None) if frame.sides_for else frame

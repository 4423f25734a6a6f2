"""Ultralytics' copy-paste. It only adds layers to the plan, since nearly every row draws it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel
from evenfeed.core.packed import offsets_from
from evenfeed.data.contents import Contents
from evenfeed.data.objects import ObjectTable
from evenfeed.ops.mixing import boxes_on_canvas, fit_to_one_size, zooms_when_fitted
from evenfeed.plan.draft import Draft, rectangle_edges, scaling
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.geometry import Floats
from evenfeed.plan.op import Motion, Op

_MAX_OVERLAP = 0.3


@dataclass(frozen=True, repr=False)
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
        return [zoom, *zooms_when_fitted(zoom, frame)] if self.partner else [zoom]

    def _chosen(self, draft: Draft) -> NDArray[np.bool_]:
        return draft.draws(1)[:, 0] < self.share

    def _edit(self, draft: Draft) -> None:
        if self.partner:
            fit_to_one_size(draft)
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
            is_left = np.ones(end - first, bool)
            is_left[own - first] = False
            layers.stencil[paste], layers.dropped[paste] = own - first, is_left.nonzero()[0]
        layers.weight[pastes], layers.hides[pastes] = 1, pastes - offsets[rows[pastes]]
        # Only the part of the image around the objects is sampled.
        boxes, edges = objects.boxes[chosen], np.zeros((len(rows), 4, 3))
        low, high = np.minimum.reduceat(boxes, starts), np.maximum.reduceat(boxes, starts)
        edges[pastes] = rectangle_edges(np.hstack([low[:, :2] - 1, high[:, 2:] + 1]))
        layers.edges = np.concatenate([layers.edges, edges], axis=1)
        if not self.partner:
            mirrors = scaling(len(pastes), (-1, 1), draft.canvas[rows[pastes]] * (1, 0))
            layers.matrix[pastes] = mirrors @ layers.matrix[pastes]

    def _choose(self, draft: Draft, objects: ObjectTable, count: int) -> NDArray[np.int64]:
        """The objects that the first `count` rows get, in order."""
        layers, owners = draft.layers, objects.groups()
        boxes, rows = boxes_on_canvas(draft, objects), layers.groups()[owners]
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

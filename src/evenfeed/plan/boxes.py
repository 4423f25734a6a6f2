"""Which objects stay in each row, and their boxes on its canvas."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel
from evenfeed.data.objects import ObjectTable
from evenfeed.plan.cutting import CutObjects
from evenfeed.plan.draft import Draft
from evenfeed.plan.geometry import Floats
from evenfeed.plan.views import Views

_ROUNDING = 1e-9


class PlacedBoxes:
    """Some of a plan's objects, in order. Row r has those in `spans[r]`.

    Attributes:
        offsets: int64 [rows + 1], the bounds of the spans.
        objects: int64 [n], their rows in the plan's object table.
        boxes: float32 [n, 4].
    """

    def __init__(
        self, offsets: NDArray[np.int64], objects: NDArray[np.int64], boxes: NDArray[float32]
    ) -> None:
        bounds = offsets.tolist()
        self.offsets, self.spans = offsets, [*map(slice, bounds, bounds[1:])]
        self.objects, self.boxes = objects[: bounds[-1]], boxes[: bounds[-1]]

    @cached_property
    def yxyx(self) -> NDArray[float32]:
        """The boxes in the order that anchors have."""
        return self.boxes.take((1, 0, 3, 2), axis=1)


@dataclass(frozen=True)
class BoxRule:
    """How a recipe's objects are cut, and which stay. One that has no area left never does.

    An object that stays whole and upright keeps its annotated box. Any other that has a mask gets
    the box around what shows of that.

    Attributes:
        sets_crowds_aside: Crowds are no objects. Each is kept apart as long as any of it shows.
        min_side: The least that a box's shorter side may be, whatever the ops allow.
        is_oriented: Every object with a mask is judged by it, and four points are a box's corners.
        reads_masks: If False, every object is judged by its box, which is quicker and rougher.
        reads_files: If False, an upright object whose mask is a PNG beside its image is cut by its
            box. Decoding that would cost a recipe that gives no masks more than its image does.
    """

    sets_crowds_aside: bool = True
    min_side: float = 0.0
    is_oriented: bool = False
    reads_masks: bool = True
    reads_files: bool = True

    def cut(self, draft: Draft, objects: ObjectTable, views: Views) -> tuple[Floats, Floats]:
        """Each object's box on the canvas, and the share of it that is left."""
        layers, sources = draft.layers, draft.sources
        cut = CutObjects(objects.boxes, objects.groups(), layers, views)
        if self.reads_masks and objects.masks.has_any:
            is_judged = objects.masks.is_present & (cut.visible > 0)
            # An image that an op has made got its boxes from its outlines already.
            is_all = self.is_oriented and not sources.has_edits
            is_judged &= (cut.is_changed | is_all) & ~self._is_aside(objects)
            if not (self.reads_files or is_all):
                is_judged &= cut.is_turned | ~objects.masks.is_with_image
            rows = is_judged.nonzero()[0]
            images = layers.image[cut.layer[rows]]
            if sources.has_edits:
                has_outline = sources.have_outlines(images)
                rows, images = rows[has_outline], images[has_outline]
            if len(rows):
                self._fit_to_masks(cut, draft, objects, rows, images)
        return cut.boxes, cut.visible

    def limits(self, draft: Draft, views: Views) -> Floats:
        """[rows, 2], the far corner of each row's images, to which a target clips its own boxes."""
        corners = np.where(views.areas[:, None] > 0, views.extents[:, 2:], 0)
        return np.maximum.reduceat(corners, draft.layers.offsets[:-1])

    def place(
        self, draft: Draft, objects: ObjectTable, views: Views
    ) -> tuple[PlacedBoxes, PlacedBoxes]:
        """The objects that stay, and the crowds that are set aside."""
        count, offsets = len(objects.labels), np.zeros((2, len(draft.keys) + 1), np.int64)
        rows, boxes = np.empty((2, count), np.int64), np.empty((2, count, 4), float32)
        _select(
            (offsets, rows, boxes),
            objects.offsets[draft.layers.offsets],
            *self.cut(draft, objects, views),
            self._is_aside(objects),
            np.where(objects.masks.is_present, float(draft.min_masked), draft.min_visible),
            float(max(draft.min_side, self.min_side)),
        )
        kept, crowds = map(PlacedBoxes, offsets, rows, boxes)
        return kept, crowds

    def _is_aside(self, objects: ObjectTable) -> NDArray[np.bool_]:
        return objects.is_crowd & self.sets_crowds_aside

    def _fit_to_masks(
        self,
        cut: CutObjects,
        draft: Draft,
        objects: ObjectTable,
        rows: NDArray[np.int64],
        images: NDArray[np.int64],
    ) -> None:
        """Polygons are cut as they are, which is many times quicker than drawing them."""
        layers, sources = cut.layer[rows], draft.sources
        numbers, is_drawn = rows - objects.offsets[layers], np.ones(len(rows), bool)
        sizes = draft.layers.size[layers]
        parts, points = sources.polygons(objects.masks[rows], images, numbers, sizes)
        is_drawn[parts[:, 0]], parts[:, 0] = False, rows[parts[:, 0]]
        cut.fit_to_polygons(parts, points, uncrosses=self.is_oriented)
        if is_drawn.any():
            rows = rows[is_drawn]
            for part, patches in sources.masks(images[is_drawn], numbers[is_drawn]):
                cut.fit_to_masks(rows[part], patches)


@brief_kernel
def _select(
    results: tuple[NDArray[np.int64], NDArray[np.int64], NDArray[float32]],
    offsets: NDArray[np.int64],
    cut: Floats,
    visible: Floats,
    is_aside: NDArray[np.bool_],
    min_shares: Floats,
    min_side: float,
) -> None:
    """Each of `results` has a first half for the objects that stay, and a second for crowds."""
    ends, rows, boxes = results
    for row in range(len(offsets) - 1):
        ends[0, row + 1], ends[1, row + 1] = ends[0, row], ends[1, row]
        for at in range(offsets[row], offsets[row + 1]):
            half, share, length = (1, 0.0, 0.0) if is_aside[at] else (0, min_shares[at], min_side)
            box = boxes[half, ends[half, row + 1]]
            for side in range(4):
                box[side] = cut[at, side]
            shorter = min(box[2] - box[0], box[3] - box[1])
            is_large = shorter > 0 and shorter >= float32(length)
            if visible[at] > 0 and visible[at] >= share - _ROUNDING and is_large:
                rows[half, ends[half, row + 1]] = at
                ends[half, row + 1] += 1

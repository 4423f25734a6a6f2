"""Which objects stay in each row, and their boxes on its canvas."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.data.objects import ObjectTable
from evenfeed.plan.cutting import CutObjects
from evenfeed.plan.draft import Draft
from evenfeed.plan.geometry import Floats
from evenfeed.plan.layers import Views

_ROUNDING = 1e-9


class PlacedBoxes:
    """Some of a plan's objects, in order. Row r has those in `spans[r]`.

    Attributes:
        offsets: int64 [rows + 1], the bounds of the spans.
        objects: int64 [n], their rows in the plan's object table.
        boxes: float32 [n, 4].
    """

    def __init__(
        self, is_placed: NDArray[np.bool_], boxes: NDArray[float32], offsets: NDArray[np.int64]
    ) -> None:
        """The arguments cover all of the plan's objects, and `offsets` divides those by row."""
        self.objects = is_placed.nonzero()[0]
        self.boxes, self.offsets = boxes.take(self.objects, 0), self.objects.searchsorted(offsets)
        bounds = self.offsets.tolist()
        self.spans = [*map(slice, bounds, bounds[1:])]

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
        spares_crowds: `Drop` passes over crowds, as on a canvas that a function is given.
        min_side: The least that a box's shorter side may be, whatever the ops allow.
        is_oriented: Every object with a mask is judged by it, and four points are a box's corners.
        reads_masks: If False, every object is judged by its box, which is quicker and rougher.
        reads_files: If False, an upright object whose mask is a PNG beside its image is cut by its
            box. Decoding that would cost a recipe that gives no masks more than its image does.
    """

    sets_crowds_aside: bool = True
    spares_crowds: bool = False
    min_side: float = 0.0
    is_oriented: bool = False
    reads_masks: bool = True
    reads_files: bool = True

    def cut(self, draft: Draft, objects: ObjectTable, views: Views) -> tuple[Floats, Floats]:
        """Each object's box on the canvas, and the share of it that is left."""
        sources, cut = draft.sources, CutObjects(draft, objects, views)
        if self.reads_masks and objects.masks.has_any:
            is_judged = objects.masks.is_present & (cut.visible > 0)
            # An image that an op has made got its boxes from its outlines already.
            is_all = self.is_oriented and not sources.has_edits
            is_changed = cut.is_turned | (cut.visible < 1 - _ROUNDING)
            is_judged &= (is_changed | is_all) & ~self._is_aside(objects)
            if not (self.reads_files or is_all):
                is_judged &= cut.is_turned | ~objects.masks.is_with_image
            rows = is_judged.nonzero()[0]
            if sources.has_edits:
                rows = rows[sources.have_outlines(draft.layers.image[cut.layer[rows]])]
            if len(rows):
                cut.fit_to_masks(rows, uncrosses=self.is_oriented)
        return cut.boxes, cut.visible

    def limits(self, draft: Draft, views: Views) -> Floats:
        """[rows, 2], the far corner of each row's images, to which a target clips its own boxes."""
        corners = np.where(views.areas[:, None] > 0, views.extents[:, 2:], 0)
        return np.maximum.reduceat(corners, draft.layers.offsets[:-1])

    def place(
        self, draft: Draft, objects: ObjectTable, views: Views
    ) -> tuple[PlacedBoxes, PlacedBoxes]:
        """The objects that stay, and the crowds that are set aside."""
        exact, visible = self.cut(draft, objects, views)
        boxes, offsets = exact.astype(float32), objects.offsets[draft.layers.offsets]
        shorter = np.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
        shows, is_aside = (visible > 0) & (shorter > 0), self._is_aside(objects)
        min_share = np.where(objects.masks.is_present, draft.min_masked, draft.min_visible)
        if self.spares_crowds:
            min_share[objects.is_crowd] = 0
        stays = shows & ~is_aside & (visible >= min_share - _ROUNDING)
        stays &= shorter >= float32(max(draft.min_side, self.min_side))
        return PlacedBoxes(stays, boxes, offsets), PlacedBoxes(shows & is_aside, boxes, offsets)

    def _is_aside(self, objects: ObjectTable) -> NDArray[np.bool_]:
        return objects.is_crowd & self.sets_crowds_aside

"""Moving boxes with their image. The results are float32 (y0, x0, y1, x1) on the canvas.

For an `Augment`, the arithmetic is float32 in the Model Garden's order, because a last-bit change
in a box can change which of two tied anchors it gets.
"""

from dataclasses import dataclass

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.data.objects import ObjectTable
from evenfeed.pipeline.cut_boxes import CutBoxes
from evenfeed.pipeline.draft import Cuts, Layers
from evenfeed.pipeline.placement import (
    CANVAS,
    FLIP,
    IS_WHOLE,
    OFFSET,
    ORIGINAL,
    RESIZED,
    VISIBLE,
    Placements,
)

_ROUNDING = 1e-9


@dataclass(frozen=True)
class BoxRule:
    """How boxes are clipped, and which stay. One that has no area left never does."""

    sets_crowds_aside: bool = True
    clips_short: bool = False
    """Clip to a pixel short of the canvas, as the Model Garden does, and not to the image."""
    least_side: float = 0.0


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


Placed = tuple[PlacedBoxes, PlacedBoxes, NDArray[np.int64]]
"""The objects that stay, the crowds set aside, and each row's limit for boxes, [rows, 2]."""


def place_boxes(objects: ObjectTable, placements: Placements, rule: BoxRule | None) -> Placed:
    """For rows of one whole image that is only flipped, resized and cropped.

    `objects` has a group in pixels for each row. Without a rule, nothing is placed.
    """
    pairs, count, limits = placements.pairs, len(objects.labels), _limits(placements, rule)
    offsets = np.zeros((2, len(pairs) + 1), np.int64)
    rows, boxes = np.empty((2, count), np.int64), np.empty((2, count, 4), float32)
    if rule is not None:
        if (
            len(objects.offsets) != len(pairs) + 1
            or False in placements.flags[:, IS_WHOLE].tolist()
        ):
            raise ValueError("Other geometry than a flip, a resize and a crop needs `Cuts`")
        _place(
            (offsets, rows, boxes),
            (objects.offsets, objects.boxes, objects.is_crowd & rule.sets_crowds_aside),
            (pairs, placements.flags, limits),
            rule.least_side,
        )
    kept, crowds = map(PlacedBoxes, offsets, rows, boxes)
    return kept, crowds, limits


def select_boxes(
    cut: CutBoxes,
    objects: ObjectTable,
    layers: Layers,
    placements: Placements,
    rule: BoxRule,
    cuts: Cuts,
) -> Placed:
    """The same for any geometry. A crowd that is set aside stays as long as any of it shows."""
    count, limits = len(objects.labels), _limits(placements, rule)
    offsets = np.zeros((2, len(limits) + 1), np.int64)
    rows, boxes = np.empty((2, count), np.int64), np.empty((2, count, 4), float32)
    _select(
        (offsets, rows, boxes),
        (objects.offsets[layers.offsets], cut.boxes, objects.is_crowd & rule.sets_crowds_aside),
        cut.visible,
        limits,
        (cuts.least_visible, max(cuts.least_side, rule.least_side)),
    )
    kept, crowds = map(PlacedBoxes, offsets, rows, boxes)
    return kept, crowds, limits


def _limits(placements: Placements, rule: BoxRule | None) -> NDArray[np.int64]:
    pairs = placements.pairs
    return pairs[:, CANVAS] - 1 if rule and rule.clips_short else pairs[:, VISIBLE].copy()


@brief_kernel
def _place(
    results: tuple[NDArray[np.int64], NDArray[np.int64], NDArray[float32]],
    objects: tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.bool_]],
    placements: tuple[NDArray[np.int64], NDArray[np.bool_], NDArray[np.int64]],
    least_side: float,
) -> None:
    """Each of `results` has a first half for the objects that stay, and a second for crowds."""
    (ends, rows, boxes), (offsets, corners, is_aside) = results, objects
    pairs, flags, limits = placements
    for row in range(len(pairs)):
        ends[0, row + 1], ends[1, row + 1] = ends[0, row], ends[1, row]
        for at in range(offsets[row], offsets[row + 1]):
            half = 1 if is_aside[at] else 0
            box = boxes[half, ends[half, row + 1]]
            _resize_box(box, corners[at], pairs[row], flags[row, FLIP])
            for side in range(4):
                margin = float32(max(-pairs[row, OFFSET, side % 2], 0))
                box[side] = min(max(box[side], margin), float32(limits[row, side % 2]))
            if _is_large(box, least_side):
                rows[half, ends[half, row + 1]] = at
                ends[half, row + 1] += 1


@brief_kernel
def _select(
    results: tuple[NDArray[np.int64], NDArray[np.int64], NDArray[float32]],
    objects: tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.bool_]],
    visible: NDArray[np.float64],
    limits: NDArray[np.int64],
    least: tuple[float, float],
) -> None:
    (ends, rows, boxes), (offsets, cut, is_aside) = results, objects
    for row in range(len(limits)):
        ends[0, row + 1], ends[1, row + 1] = ends[0, row], ends[1, row]
        for at in range(offsets[row], offsets[row + 1]):
            half, (share, length) = (1, (0.0, 0.0)) if is_aside[at] else (0, least)
            box = boxes[half, ends[half, row + 1]]
            for side in range(4):
                box[side] = min(cut[at, side], limits[row, side % 2])
            if visible[at] > 0 and visible[at] >= share - _ROUNDING and _is_large(box, length):
                rows[half, ends[half, row + 1]] = at
                ends[half, row + 1] += 1


@subkernel
def _is_large(box: NDArray[float32], least_side: float) -> bool:
    shorter = min(box[2] - box[0], box[3] - box[1])
    return bool(box[2] > box[0] and box[3] > box[1] and shorter >= float32(least_side))


@subkernel
def _resize_box(
    box: NDArray[float32], xyxy: NDArray[np.float64], pairs: NDArray[np.int64], flip: bool
) -> None:
    for axis in range(2):
        side = float32(pairs[ORIGINAL, axis])
        low = float32(xyxy[1 - axis] / pairs[ORIGINAL, axis])
        high = float32(xyxy[3 - axis] / pairs[ORIGINAL, axis])
        if flip and axis == 1:
            low, high = float32(1) - high, float32(1) - low
        scale, offset = float32(pairs[RESIZED, axis]) / side, float32(pairs[OFFSET, axis])
        box[axis], box[axis + 2] = low * side * scale - offset, high * side * scale - offset

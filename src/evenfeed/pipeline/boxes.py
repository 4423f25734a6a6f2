"""Moving boxes with their image. The results are float32 (y0, x0, y1, x1) on the canvas.

Without rotation, the arithmetic is float32 in the Model Garden's order, because a last-bit change
in a box can change which of two tied anchors it gets.
"""

from dataclasses import dataclass

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.data.objects import ObjectTable
from evenfeed.pipeline.draft import Layers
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


def place_boxes(
    objects: ObjectTable, layers: Layers, placements: Placements, rule: BoxRule | None
) -> tuple[PlacedBoxes, PlacedBoxes, NDArray[np.int64]]:
    """The objects that stay, the crowds set aside, and each row's limit for boxes, [rows, 2].

    `objects` has a group in pixels for each layer. Without a rule, nothing is placed.
    """
    pairs, count = placements.pairs, len(objects.labels)
    limits = pairs[:, CANVAS] - 1 if rule and rule.clips_short else pairs[:, VISIBLE].copy()
    offsets = np.zeros((2, len(pairs) + 1), np.int64)
    rows, boxes = np.empty((2, count), np.int64), np.empty((2, count, 4), float32)
    if rule is not None:
        _place(
            (offsets, rows, boxes),
            (objects.offsets, objects.boxes, objects.is_crowd & rule.sets_crowds_aside),
            (layers.offsets, layers.matrix, layers.window),
            (pairs, placements.flags, limits),
            rule.least_side,
        )
    kept, crowds = map(PlacedBoxes, offsets, rows, boxes)
    return kept, crowds, limits


@brief_kernel
def _place(
    results: tuple[NDArray[np.int64], NDArray[np.int64], NDArray[float32]],
    objects: tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.bool_]],
    layers: tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]],
    placements: tuple[NDArray[np.int64], NDArray[np.bool_], NDArray[np.int64]],
    least_side: float,
) -> None:
    """Each of `results` has a first half for the objects that stay, and a second for crowds."""
    (ends, rows, boxes), (object_offsets, corners, is_aside) = results, objects
    (layer_offsets, matrices, windows), (pairs, flags, limits) = layers, placements
    for row in range(len(pairs)):
        ends[0, row + 1], ends[1, row + 1] = ends[0, row], ends[1, row]
        for layer in range(layer_offsets[row], layer_offsets[row + 1]):
            for at in range(object_offsets[layer], object_offsets[layer + 1]):
                half = 1 if is_aside[at] else 0
                box = boxes[half, ends[half, row + 1]]
                if flags[row, IS_WHOLE]:
                    _resize_box(box, corners[at], pairs[row], flags[row, FLIP])
                else:
                    _warp_box(box, corners[at], matrices[layer], windows[layer])
                for side in range(4):
                    box[side] = min(max(box[side], float32(0)), float32(limits[row, side % 2]))
                shorter = min(box[2] - box[0], box[3] - box[1])
                if box[2] > box[0] and box[3] > box[1] and shorter >= float32(least_side):
                    rows[half, ends[half, row + 1]] = at
                    ends[half, row + 1] += 1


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


@subkernel
def _warp_box(
    box: NDArray[float32],
    xyxy: NDArray[np.float64],
    matrix: NDArray[np.float64],
    window: NDArray[np.float64],
) -> None:
    """The box around the corners of the part that lies in the window."""
    y0, y1 = max(xyxy[1], window[0]), min(xyxy[3], window[2])
    x0, x1 = max(xyxy[0], window[1]), min(xyxy[2], window[3])
    for axis in range(2):
        by_y, by_x = matrix[axis, 0], matrix[axis, 1]
        centre = by_y * (y0 + y1) / 2 + by_x * (x0 + x1) / 2 + matrix[axis, 2]
        reach = (abs(by_y) * (y1 - y0) + abs(by_x) * (x1 - x0)) / 2 if y0 < y1 and x0 < x1 else 0.0
        box[axis], box[axis + 2] = centre - reach, centre + reach

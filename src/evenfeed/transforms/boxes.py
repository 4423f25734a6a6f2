"""Moving boxes with their image, in the float32 steps that `geometry` describes."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel
from evenfeed.transforms.geometry import Pair, Placement


def original_boxes(boxes_xyxy: NDArray[np.float64], size: Pair) -> NDArray[float32]:
    """A dataset's boxes as (y0, x0, y1, x1), rounded as if stored as fractions of the image."""
    sides = np.array(size * 2, float32)
    return (boxes_xyxy[:, [1, 0, 3, 2]] / sides).astype(float32) * sides


def place_boxes(
    boxes_xyxy: NDArray[np.float64], placement: Placement, *, compat: bool
) -> tuple[NDArray[float32], NDArray[np.bool_]]:
    """A dataset's boxes as (y0, x0, y1, x1) in output pixels, and which still have an area.

    They are clipped to the visible image or, with `compat`, to one pixel short of the output.
    """
    height, width = placement.output
    return _place(
        np.array(boxes_xyxy, np.float64, order="C").reshape(-1, 4),
        placement.original,
        placement.resized,
        placement.offset,
        (height - 1, width - 1) if compat else placement.visible,
        placement.flip,
    )


@kernel
def _place(
    boxes_xyxy: NDArray[np.float64],
    original: Pair,
    resized: Pair,
    offset: Pair,
    limit: Pair,
    flip: bool,
) -> tuple[NDArray[float32], NDArray[np.bool_]]:
    boxes = np.empty((len(boxes_xyxy), 4), float32)
    has_area = np.empty(len(boxes), np.bool_)
    for row in range(len(boxes)):
        for axis in range(2):
            side = float32(original[axis])
            low = float32(boxes_xyxy[row, 1 - axis] / original[axis])
            high = float32(boxes_xyxy[row, 3 - axis] / original[axis])
            if flip and axis == 1:
                low, high = float32(1) - high, float32(1) - low
            for column, fraction in ((axis, low), (axis + 2, high)):
                pixels = fraction * side * (float32(resized[axis]) / side) - float32(offset[axis])
                boxes[row, column] = min(max(pixels, float32(0)), float32(limit[axis]))
        has_area[row] = boxes[row, 2] > boxes[row, 0] and boxes[row, 3] > boxes[row, 1]
    return boxes, has_area

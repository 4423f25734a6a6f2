"""Writing the class and box target of every anchor into a batch."""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import finish_streaming, stream
from evenfeed.targets.anchors import AnchorGrid
from evenfeed.targets.matching import IGNORED, Grid, match_anchors

_EPSILON = float32(1e-8)
_RUN = 512


class AnchorRule(NamedTuple):
    """The anchors, how `match_anchors` gives them their boxes, and the layout of their targets."""

    grid: AnchorGrid
    thresholds: tuple[float, float]
    compat: bool
    """It also leaves the anchors inside crowds as they are."""
    flat: bool
    """If False, a batch's buffers hold level after level instead of image after image, so that the
    levels that `AnchorGrid.by_level` cuts from them are contiguous."""


def label_anchors(
    targets: tuple[NDArray[np.int32], NDArray[float32]],
    row: int,
    rule: AnchorRule,
    boxes: NDArray[float32],
    classes: NDArray[np.int64],
    crowds: NDArray[float32],
    lowest: int = IGNORED,
) -> tuple[NDArray[np.int32], int]:
    """Overwrite one image's targets. Returns its matches, and its number of positive anchors.

    A positive anchor gets its box's class and (dy, dx, dh, dw). The others get their negative
    match, or `lowest` if that is higher, and zeros.

    Args:
        targets: The whole batch's classes [batch, anchors] and boxes [batch, anchors, 4].
        boxes: [n, 4] of (y0, x0, y1, x1), whose classes are `classes` [n].
    """
    (class_targets, box_targets), (grid, thresholds, compat, flat) = targets, rule
    batch, anchors = class_targets.shape
    if not (
        0 <= row < batch
        and anchors == len(grid.boxes)
        and box_targets.shape == (batch, anchors, 4)
        and boxes.shape == (len(classes), 4)
        and crowds.shape[1:] == (4,)
        and class_targets.flags.c_contiguous
        and box_targets.flags.c_contiguous
    ):
        raise ValueError(f"Row {row} and the targets {class_targets.shape} do not fit the anchors")
    matches = np.empty(anchors, np.int32)
    return matches, _label(
        class_targets.reshape(-1),
        box_targets.reshape(-1),
        row,
        flat,
        (grid.boxes, grid.starts, grid.cells, grid.half_sizes),
        thresholds,
        compat,
        matches,
        boxes,
        classes,
        crowds[:0] if compat else crowds,
        lowest,
    )


@kernel
def _label(
    class_targets: NDArray[np.int32],
    box_targets: NDArray[float32],
    row: int,
    flat: bool,
    grid: Grid,
    thresholds: tuple[float, float],
    compat: bool,
    matches: NDArray[np.int32],
    boxes: NDArray[float32],
    classes: NDArray[np.int64],
    crowds: NDArray[float32],
    lowest: int,
) -> int:
    anchors, starts = grid[0], grid[1]
    scores, reached = np.empty(len(anchors), float32), np.empty(len(anchors), np.int32)
    match_anchors(grid, boxes, crowds, thresholds, compat, (scores, reached), matches)
    batch, positives = len(class_targets) // len(anchors), 0
    scratch = np.empty(_RUN, np.int32), np.empty(4 * _RUN, float32)
    for level in range(len(starts) - 1):
        start, count = starts[level], starts[level + 1] - starts[level]
        at = row * len(anchors) + start if flat else batch * start + row * count
        positives += _write_level(
            class_targets[at : at + count],
            box_targets[4 * at : 4 * (at + count)],
            anchors[start : start + count],
            matches[start : start + count],
            boxes,
            classes,
            np.int32(lowest),
            scratch,
        )
    finish_streaming()
    return positives


@subkernel
def _write_level(
    targets: NDArray[np.int32],
    deltas: NDArray[float32],
    anchors: NDArray[float32],
    matches: NDArray[np.int32],
    boxes: NDArray[float32],
    classes: NDArray[np.int64],
    lowest: np.int32,
    scratch: tuple[NDArray[np.int32], NDArray[float32]],
) -> int:
    run_targets, run_deltas = scratch
    positives, has_positives = 0, True
    # Few anchors are positive, so a run is searched only if its vectorised copy saw one.
    for first in range(0, len(matches), _RUN):
        for i in range(len(run_deltas) if has_positives else 0):
            run_deltas[i] = 0
        run, all_bits = matches[first : first + _RUN], np.int32(-1)
        for i in range(len(run)):
            run_targets[i] = max(run[i], lowest)
            all_bits = np.int32(all_bits & run[i])
        has_positives = bool(all_bits >= 0)
        for i in range(len(run) if has_positives else 0):
            if 0 <= run[i] < len(boxes):
                positives += 1
                run_targets[i] = classes[run[i]]
                _encode(boxes[run[i]], anchors[first + i], run_deltas[4 * i :])
        stream(targets[first : first + _RUN], run_targets)
        stream(deltas[4 * first : 4 * (first + _RUN)], run_deltas)
    return positives


@subkernel
def _encode(box: NDArray[float32], anchor: NDArray[float32], deltas: NDArray[float32]) -> None:
    for axis in range(2):
        box_size, anchor_size = box[axis + 2] - box[axis], anchor[axis + 2] - anchor[axis]
        box_centre = box[axis] + box_size / float32(2)
        anchor_centre = anchor[axis] + anchor_size / float32(2)
        unit = anchor_size + _EPSILON
        deltas[axis] = (box_centre - anchor_centre) / unit
        # A float64 logarithm, rounded, does not depend on the machine's logf.
        deltas[axis + 2] = np.log(np.float64((box_size + _EPSILON) / unit))

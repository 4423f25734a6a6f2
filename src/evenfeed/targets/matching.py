"""Giving each anchor its class and box target, visiting only the anchors that a box can reach.

The result equals that of the full boxes-by-anchors IoU table in float32, ties included. Bounds in
float64, with slack for float32's rounding, only decide which entries cannot matter.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import finish_streaming, stream
from evenfeed.targets.anchors import AnchorGrid

BACKGROUND = -1
IGNORED = -2
_EPSILON = float32(1e-8)
_RUN = 512

# IoU's own rounding is near 1e-7 of its value. An anchor's edges are rounded too, by up to 2^-24 of
# their distance from the origin.
_IOU_SLACK = 1 - 1e-4
_EDGE_SLACK = 2.0**-22

# NumPy scalars, since Numba would compile a callee once for each Python constant passed to it.
_BY_IOU, _BY_ANCHOR_AREA = np.int8(0), np.int8(1)

_Grid = tuple[NDArray[float32], NDArray[np.int64], NDArray[np.int64], NDArray[float32]]
"""An `AnchorGrid`'s boxes, starts, cells and half sizes."""
_Search = tuple[_Grid, NDArray[np.int32], NDArray[float32], NDArray[np.int32]]
"""The grid, each anchor's match and score so far, and room for the anchors that a box reaches."""
_Targets = tuple[NDArray[np.int32], NDArray[float32]]
_Objects = tuple[NDArray[float32], NDArray[np.int64]]


class AnchorRule(NamedTuple):
    """The anchors, how `label_anchors` gives them their boxes, and the layout of their targets."""

    grid: AnchorGrid
    thresholds: tuple[float, float]
    compat: bool
    flat: bool
    """If False, a batch's buffers hold level after level instead of image after image, so that the
    levels that `AnchorGrid.by_level` cuts from them are contiguous."""


def label_anchors(
    targets: _Targets,
    row: int,
    rule: AnchorRule,
    boxes: NDArray[float32],
    classes: NDArray[np.int64],
    crowds: NDArray[float32],
    lowest: int = IGNORED,
) -> tuple[NDArray[np.int32], int]:
    """Overwrite one image's targets. Returns its matches, and its number of positive anchors.

    An anchor's match is the row in `boxes` that it learns, or BACKGROUND or IGNORED:

    1. An anchor takes its best box, the lowest row on ties. It is positive from thresholds[1]
       (which is above 0), background below thresholds[0], and ignored in between.
    2. Each box claims its best anchor, the lowest index on ties, at any IoU above 0. Where claims
       collide, the higher IoU wins (then the lower row) and the loser claims its next best. With
       `compat`, the lower row wins and the loser gets nothing.
    3. Without `compat`, background anchors that lie at least half inside a crowd are ignored.

    A positive anchor gets its box's class and (dy, dx, dh, dw). The others get their negative
    match, or `lowest` if that is higher, and zeros.

    Args:
        targets: The whole batch's classes [batch, anchors] and boxes [batch, anchors, 4].
        boxes: [n, 4] of (y0, x0, y1, x1), like `crowds`. Any values are safe.
        classes: [n], those of `boxes`.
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
    # Only the scratch of reached anchors is touched, which spares the processor's cache.
    matches, reached = np.empty(anchors, np.int32), np.empty(anchors, np.int32)
    arrays = grid.boxes, grid.starts, grid.cells, grid.half_sizes
    search = arrays, matches, np.empty(anchors, float32), reached
    flattened = class_targets.reshape(-1), box_targets.reshape(-1)
    settings = thresholds, compat, flat, lowest
    return matches, _label(flattened, row, search, (boxes, classes), crowds, settings)


@kernel
def _label(
    targets: _Targets,
    row: int,
    search: _Search,
    objects: _Objects,
    crowds: NDArray[float32],
    settings: tuple[tuple[float, float], bool, bool, int],
) -> int:
    (anchors, starts, _, _), matches, _, _ = search
    thresholds, compat, flat, lowest = settings
    _match_by_thresholds(search, objects[0], thresholds)
    _resolve_claims(search, objects[0], compat)
    if not compat:
        _ignore_crowds(search, crowds)
    batch, positives = len(targets[0]) // len(anchors), 0
    scratch = np.empty(_RUN, np.int32), np.empty(4 * _RUN, float32)
    for level in range(len(starts) - 1):
        start, count = starts[level], starts[level + 1] - starts[level]
        at = row * len(anchors) + start if flat else batch * start + row * count
        own = targets[0][at : at + count], targets[1][4 * at : 4 * (at + count)]
        matched = anchors[start : start + count], matches[start : start + count]
        positives += _write_level(own, matched, objects, np.int32(lowest), scratch)
    finish_streaming()
    return positives


@subkernel
def _match_by_thresholds(
    search: _Search, boxes: NDArray[float32], thresholds: tuple[float, float]
) -> None:
    grid, matches, scores, reached = search
    anchors, low, high = grid[0], float32(thresholds[0]), float32(thresholds[1])
    unreached = np.int32(IGNORED if low <= 0 and len(boxes) else BACKGROUND)
    for anchor in range(len(anchors)):
        matches[anchor] = unreached
    bar = np.float64(low if low > 0 else high)
    for row in range(len(boxes)):
        for anchor in reached[: _reach(grid, boxes[row], bar, _BY_IOU, reached)]:
            iou = _iou(boxes[row], anchors[anchor])
            if iou >= bar and (matches[anchor] == unreached or iou > scores[anchor]):
                scores[anchor] = iou
                matches[anchor] = row if iou >= high else IGNORED


@subkernel
def _resolve_claims(search: _Search, boxes: NDArray[float32], compat: bool) -> None:
    """A claimed anchor's score becomes minus the claim's IoU."""
    _, matches, scores, _ = search
    for first_row in range(len(boxes)):
        row = first_row
        while row >= 0:
            anchor, iou = _best_claim(search, boxes[row], row, compat)
            is_contested = anchor >= 0 and matches[anchor] >= 0 and scores[anchor] < 0
            if anchor < 0 or (compat and is_contested):
                break
            loser = matches[anchor] if is_contested else -1
            scores[anchor], matches[anchor] = -iou, row
            row = loser


@subkernel
def _ignore_crowds(search: _Search, crowds: NDArray[float32]) -> None:
    grid, matches, _, reached = search
    anchors = grid[0]
    for row in range(len(crowds)):
        for anchor in reached[: _reach(grid, crowds[row], 0.5, _BY_ANCHOR_AREA, reached)]:
            inside = _intersection(crowds[row], anchors[anchor])
            if matches[anchor] == BACKGROUND and inside >= float32(0.5) * _area(anchors[anchor]):
                matches[anchor] = IGNORED


@subkernel
def _best_claim(
    search: _Search, box: NDArray[float32], row: int, compat: bool
) -> tuple[int, float32]:
    """The best anchor that the box would win (with `compat`, simply its best), or -1."""
    grid, matches, scores, reached = search
    anchors, half_sizes = grid[0], grid[3]
    height, width = np.float64(box[2] - box[0]), np.float64(box[3] - box[1])
    ceiling = 0.0
    for level in range(half_sizes.shape[0]):
        for shape in range(half_sizes.shape[1]):
            tall, wide = 2.0 * half_sizes[level, shape, 0], 2.0 * half_sizes[level, shape, 1]
            common = min(height, tall) * min(width, wide)
            ceiling = max(ceiling, common / (height * width + tall * wide - common))

    # Start just under the most that any anchor shape could score, and widen until one qualifies.
    best, best_iou = -1, float32(0)
    for share in (0.8, 0.5, 0.2, 0.0):
        for anchor in reached[: _reach(grid, box, share * ceiling, _BY_IOU, reached)]:
            iou = _iou(box, anchors[anchor])
            if iou > best_iou or (iou == best_iou and anchor < best):
                rival = matches[anchor]
                held = -scores[anchor] if rival >= 0 else float32(0)
                if compat or iou > held or (iou == held and row < rival):
                    best, best_iou = anchor, iou
        if best_iou >= share * ceiling:
            break
    return best, best_iou


@subkernel
def _reach(
    grid: _Grid, box: NDArray[float32], bar: float, measure: np.int8, reached: NDArray[np.int32]
) -> int:
    """List in `reached`, and count, all anchors whose IoU with the box can be `bar` or more.

    With `_BY_ANCHOR_AREA`, the measure is the share of the anchor that lies inside the box.
    """
    _, starts, cells, half_sizes = grid
    y0, x0, y1, x1 = np.float64(box[0]), np.float64(box[1]), np.float64(box[2]), np.float64(box[3])
    height, width = y1 - y0, x1 - x0
    if not (0 < height < math.inf and 0 < width < math.inf):
        return 0
    bar = max(bar * _IOU_SLACK - 1e-30, 0.0)
    per_cell, count = half_sizes.shape[1], 0
    for level in range(len(cells)):
        rows, columns, stride = cells[level, 0], cells[level, 1], cells[level, 2]
        for shape in range(per_cell):
            half_y, half_x = half_sizes[level, shape, 0], half_sizes[level, shape, 1]
            slack = _EDGE_SLACK * (max(rows, columns) * stride + max(half_y, half_x))
            min_area = 4 * max(half_y - slack, 0.0) * max(half_x - slack, 0.0)
            needed = bar * min_area
            if measure == _BY_IOU:
                needed = bar * (height * width + min_area) / (1 + bar)
            reach_y, reach_x = half_y + slack, half_x + slack
            max_y, max_x = min(height, 2 * reach_y), min(width, 2 * reach_x)
            if max_y * max_x < needed:
                continue
            top, bottom = _cells_within(y0, y1, reach_y - needed / max_x, stride, rows)
            left, right = _cells_within(x0, x1, reach_x - needed / max_y, stride, columns)
            for y in range(top, bottom):
                for x in range(left, right):
                    reached[count] = starts[level] + (y * columns + x) * per_cell + shape
                    count += 1
    return count


@subkernel
def _cells_within(
    low: float, high: float, margin: float, stride: int, cells: int
) -> tuple[int, int]:
    """The range of cells whose centres lie in [low - margin, high + margin]."""
    first = min(max((low - margin) / stride - 0.5, 0.0), float(cells))
    last = min(max((high + margin) / stride - 0.5, -1.0), cells - 1.0)
    return math.ceil(first), math.floor(last) + 1


@subkernel
def _area(box: NDArray[float32]) -> float32:
    return (box[2] - box[0]) * (box[3] - box[1])


@subkernel
def _intersection(a: NDArray[float32], b: NDArray[float32]) -> float32:
    height = max(min(a[2], b[2]) - max(a[0], b[0]), float32(0))
    width = max(min(a[3], b[3]) - max(a[1], b[1]), float32(0))
    return height * width


@subkernel
def _iou(box: NDArray[float32], anchor: NDArray[float32]) -> float32:
    common = _intersection(box, anchor)
    return common / ((_area(box) + _area(anchor)) - common) if common > 0 else float32(0)


@subkernel
def _write_level(
    level: _Targets,
    matched: tuple[NDArray[float32], NDArray[np.int32]],
    objects: _Objects,
    lowest: np.int32,
    scratch: _Targets,
) -> int:
    (targets, deltas), (run_targets, run_deltas) = level, scratch
    (anchors, matches), (boxes, classes) = matched, objects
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

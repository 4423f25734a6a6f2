"""Matching boxes to anchors, visiting only the anchors that a box can reach.

The result equals that of the full boxes-by-anchors IoU table in float32, ties included. Bounds in
float64, with slack for float32's rounding, only decide which entries cannot matter.
"""

import math

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.kernels import subkernel

BACKGROUND = -1
IGNORED = -2

# IoU's own rounding is near 1e-7 of its value. An anchor's edges are rounded too, by up to 2^-24 of
# their distance from the origin.
_IOU_SLACK = 1 - 1e-4
_EDGE_SLACK = 2.0**-22

# NumPy scalars, since Numba would compile a callee once for each Python constant passed to it.
_BY_IOU, _BY_ANCHOR_AREA = np.int8(0), np.int8(1)

Grid = tuple[NDArray[float32], NDArray[np.int64], NDArray[np.int64], NDArray[float32]]
"""An `AnchorGrid`'s boxes, starts, cells and half sizes."""


@subkernel
def match_anchors(
    grid: Grid,
    boxes: NDArray[float32],
    crowds: NDArray[float32],
    thresholds: tuple[float, float],
    compat: bool,
    scratch: tuple[NDArray[float32], NDArray[np.int32]],
    matches: NDArray[np.int32],
) -> None:
    """Fill `matches` [anchors] with the row in `boxes` that each learns, or BACKGROUND or IGNORED.

    1. An anchor takes its best box, the lowest row on ties. It is positive from thresholds[1]
       (which is above 0), background below thresholds[0], and ignored in between.
    2. Each box claims its best anchor, the lowest index on ties, at any IoU above 0. Where claims
       collide, the higher IoU wins (then the lower row) and the loser claims its next best. With
       `compat`, the lower row wins and the loser gets nothing.
    3. Background anchors that lie at least half inside one of `crowds` are ignored.

    `boxes` and `crowds` are float32 [n, 4] of (y0, x0, y1, x1). Any values are safe. Both `scratch`
    arrays are [anchors]. Only the entries of reached anchors are touched, which spares the cache.
    """
    scores, reached = scratch
    _match_by_thresholds(grid, boxes, thresholds, scores, matches, reached)
    _resolve_claims(grid, boxes, compat, scores, matches, reached)
    _ignore_crowds(grid, crowds, matches, reached)


@subkernel
def _match_by_thresholds(
    grid: Grid,
    boxes: NDArray[float32],
    thresholds: tuple[float, float],
    scores: NDArray[float32],
    matches: NDArray[np.int32],
    reached: NDArray[np.int32],
) -> None:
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
def _resolve_claims(
    grid: Grid,
    boxes: NDArray[float32],
    compat: bool,
    scores: NDArray[float32],
    matches: NDArray[np.int32],
    reached: NDArray[np.int32],
) -> None:
    """A claimed anchor's score becomes minus the claim's IoU."""
    for first_row in range(len(boxes)):
        row = first_row
        while row >= 0:
            anchor, iou = _best_claim(grid, boxes, row, scores, matches, compat, reached)
            is_contested = anchor >= 0 and matches[anchor] >= 0 and scores[anchor] < 0
            if anchor < 0 or (compat and is_contested):
                break
            loser = matches[anchor] if is_contested else -1
            scores[anchor], matches[anchor] = -iou, row
            row = loser


@subkernel
def _ignore_crowds(
    grid: Grid, crowds: NDArray[float32], matches: NDArray[np.int32], reached: NDArray[np.int32]
) -> None:
    anchors = grid[0]
    for row in range(len(crowds)):
        for anchor in reached[: _reach(grid, crowds[row], 0.5, _BY_ANCHOR_AREA, reached)]:
            inside = _intersection(crowds[row], anchors[anchor])
            if matches[anchor] == BACKGROUND and inside >= float32(0.5) * _area(anchors[anchor]):
                matches[anchor] = IGNORED


@subkernel
def _best_claim(
    grid: Grid,
    boxes: NDArray[float32],
    row: int,
    scores: NDArray[float32],
    matches: NDArray[np.int32],
    compat: bool,
    reached: NDArray[np.int32],
) -> tuple[int, float32]:
    """The best anchor that the box would win (with `compat`, simply its best), or -1."""
    anchors, half_sizes, box = grid[0], grid[3], boxes[row]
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
    grid: Grid, box: NDArray[float32], bar: float, measure: np.int8, reached: NDArray[np.int32]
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

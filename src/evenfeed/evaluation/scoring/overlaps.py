"""How well each detection fits each object of its image, from 0 to 1."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel
from evenfeed.evaluation.scoring.masks import codec
from evenfeed.evaluation.scoring.regions import Regions, rows_by_key
from evenfeed.plan.geometry import Floats, area, cut_by_all

COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1e3
_PAIRS_AT_ONCE = 2**20

Rows = NDArray[np.int64]


def by_image(items: Rows, truth: Regions) -> Iterator[tuple[Rows, slice]]:
    """The rows of `items` for each image that has objects, in order, with its rows of `truth`.

    A crowded image comes in several parts, which bounds the memory of its overlaps.
    """
    for item, rows in rows_by_key(items).items():
        first, last = truth.items.searchsorted([item, item + 1]).tolist()
        if first < last:
            step = max(_PAIRS_AT_ONCE // (last - first), 1)
            for start in range(0, len(rows), step):
                yield rows[start : start + step], slice(first, last)


def overlaps(kind: str, found: Regions, rows: Rows, truth: Regions, objects: slice) -> Floats:
    """[rows, objects]. With a crowd, the intersection is divided by the detection's own area."""
    shapes, true_shapes, is_crowd = found.shapes[rows], truth.shapes[objects], truth.is_crowd
    if kind == "keypoints":
        return _similarities(shapes, true_shapes, truth.boxes[objects], truth.area[objects])
    if kind == "oriented":
        return polygon_ious(shapes, true_shapes, is_crowd[objects])
    if kind == "masks":
        shapes, true_shapes = list(shapes), list(true_shapes)
    return codec.iou(shapes, true_shapes, is_crowd[objects])


def polygon_ious(a: Floats, b: Floats, is_crowd: NDArray[np.bool_] | None = None) -> Floats:
    """[n, m] for quadrilaterals [n, 4, 2] and [m, 4, 2], which go round either way."""
    a, b = (np.array(each, np.float64, order="C").reshape(-1, 4, 2) for each in (a, b))
    boxes = [np.hstack([each.min(axis=1), np.ptp(each, axis=1)]) for each in (a, b)]
    ious = np.reshape(codec.iou(*boxes, [0] * len(b)), (len(a), len(b))).copy(order="C")
    _refine(ious, a, b, np.zeros(len(b), bool) if is_crowd is None else is_crowd.copy())
    return ious


@kernel
def _refine(ious: Floats, a: Floats, b: Floats, is_crowd: NDArray[np.bool_]) -> None:
    """Replace the IoUs of the upright boxes that meet by those of their quadrilaterals.

    Each of `a` is the signed sum of two triangles, so that it need not be convex.
    """
    part, spare, borders = np.empty((16, 2)), np.empty((16, 2)), np.empty((3, 3))
    for n, m in np.argwhere(ious > 0):
        shared = 0.0
        for last in 2, 3:
            p, q, r = a[n, 0], a[n, last - 1], a[n, last]
            sign = np.sign((q[0] - p[0]) * (r[1] - p[1]) - (q[1] - p[1]) * (r[0] - p[0]))
            for k, (start, end) in enumerate(((p, q), (q, r), (r, p))):
                x, y = sign * (start[1] - end[1]), sign * (end[0] - start[0])
                borders[k, 0], borders[k, 1], borders[k, 2] = x, y, -x * start[0] - y * start[1]
            for k in range(4):
                part[k, 0], part[k, 1] = b[m, k, 0], b[m, k, 1]
            shared += sign * area(part, cut_by_all(part, np.int64(4), borders, spare))
        union = area(a[n], np.int64(4))
        if not is_crowd[m]:
            union += area(b[m], np.int64(4)) - abs(shared)
        ious[n, m] = abs(shared) / union if union > 0 else 0.0


def _similarities(points: Floats, true_points: Floats, boxes: Floats, areas: Floats) -> Floats:
    """COCO's object keypoint similarity, between [n, K, 2] and [m, K, 3].

    For an object without labelled points, distances are to a box of three times its size.
    """
    count, is_labelled = points.shape[1], true_points[..., 2] > 0
    has_none = np.sum(is_labelled, axis=1, keepdims=True) == 0
    starts, sides = boxes[:, None, :2], boxes[:, None, 2:]
    low = np.where(has_none[..., None], starts - sides, true_points[..., :2])
    high = np.where(has_none[..., None], starts + 2 * sides, true_points[..., :2])
    gaps = points[:, None] - points[:, None].clip(low, high)
    sigmas = COCO_SIGMAS if count == len(COCO_SIGMAS) else 1 / count
    errors = (gaps**2).sum(axis=3) / (2 * sigmas) ** 2 / (areas[:, None] + np.spacing(1)) / 2
    return np.exp(-errors).mean(axis=2, where=is_labelled | has_none)

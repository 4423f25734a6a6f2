"""Moving keypoints with their image."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel
from evenfeed.pipeline.geometry import Floats, mapped
from evenfeed.pipeline.plan import Plan

# A point on the very edge of the view is in it, whatever rounding has done.
_SLACK = 1e-6


def placed_keypoints(plan: Plan, objects: NDArray[np.int64]) -> NDArray[np.float32]:
    """`moved_keypoints` for a target, which needs them to fit their image."""
    for source in plan.sources:
        if source.stale_keypoints:
            source.refuse_stale_keypoints()
    return moved_keypoints(plan, objects).astype(np.float32)


def moved_keypoints(plan: Plan, objects: NDArray[np.int64]) -> Floats:
    """[n, K, 3] of (x, y, visibility) on the canvas, for these rows of the plan's objects.

    A mirror reorders an object's points. One that is out of view becomes (0, 0, 0).
    """
    written, skeleton = plan.objects.keypoints[objects], plan.sources[0].contents.skeleton
    order = (skeleton and skeleton.flip_order) or range(written.shape[1])
    points, geometry = np.zeros_like(written), (plan.layers.matrix, plan.placements.warps().borders)
    _move(points, written, plan.layer_of(objects), np.array(order, np.int64), *geometry)
    return points


@brief_kernel
def _move(
    points: Floats,
    written: Floats,
    layers: NDArray[np.int64],
    order: NDArray[np.int64],
    matrices: Floats,
    borders: Floats,
) -> None:
    for n in range(len(points)):
        matrix, own = matrices[layers[n]], borders[layers[n]]
        is_mirrored = matrix[0, 0] * matrix[1, 1] < matrix[0, 1] * matrix[1, 0]
        for k in range(len(order)):
            point = written[n, order[k] if is_mirrored else k]
            y, x = mapped(matrix, point[1], point[0])
            is_shown = point[2] > 0
            for border in range(len(own)):
                is_shown &= own[border, 0] * y + own[border, 1] * x + own[border, 2] >= -_SLACK
            if is_shown:
                points[n, k, 0], points[n, k, 1], points[n, k, 2] = x, y, point[2]

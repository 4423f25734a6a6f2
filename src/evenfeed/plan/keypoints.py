"""Moving keypoints with their image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel
from evenfeed.plan.geometry import Floats, determinant, is_inside, mapped
from evenfeed.plan.plan import Plan
from evenfeed.plan.views import has_hole

# A point on the very edge of the view is in it, whatever rounding has done.
_SLACK = 1e-6


def moved_keypoints(
    plan: Plan, objects: NDArray[np.int64], flip_order: Sequence[int] | None
) -> Floats:
    """[n, K, 3] of (x, y, visibility) on the canvas, for these rows of the plan's objects.

    A mirror reorders an object's points. One that is out of view becomes (0, 0, 0).
    """
    written, layers = plan.objects.keypoints[objects], plan.owners(objects)[0]
    points, order = (
        np.zeros_like(written),
        np.array(flip_order or range(written.shape[1]), np.int64),
    )
    _move(points, written, layers, order, plan.layers.matrix, plan.views.edges, plan.layers.hole)
    return points


@brief_kernel
def _move(
    points: Floats,
    written: Floats,
    layers: NDArray[np.int64],
    order: NDArray[np.int64],
    matrices: Floats,
    edges: Floats,
    holes: Floats,
) -> None:
    for n in range(len(points)):
        matrix, hole = matrices[layers[n]], holes[layers[n]]
        is_mirrored = determinant(matrix) < 0
        for k in range(len(order)):
            x, y, visibility = written[n, order[k] if is_mirrored else k]
            is_hidden = has_hole(hole) and is_inside(hole, x, y, -_SLACK)
            if visibility > 0 and is_inside(edges[layers[n]], x, y, _SLACK) and not is_hidden:
                points[n, k, 0], points[n, k, 1] = mapped(matrix, x, y)
                points[n, k, 2] = visibility

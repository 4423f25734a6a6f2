"""Moving keypoints with their image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel
from evenfeed.plan.geometry import Floats, determinant, is_inside, mapped
from evenfeed.plan.layers import Views, has_hole
from evenfeed.plan.plan import Plan

# A point on the very edge of the view is in it, whatever rounding has done.
_SLACK = 1e-6


def moved_keypoints(
    plan: Plan, objects: NDArray[np.int64], flip_order: Sequence[int] | None
) -> Floats:
    """[n, K, 3] of (x, y, visibility) on the canvas, for these rows of the plan's objects.

    A mirror reorders an object's points. One that is out of view becomes (0, 0, 0).
    """
    given, layers = plan.objects.keypoints[objects], plan.owners(objects)[0]
    order = np.array(flip_order or range(given.shape[1]), np.int64)
    return _moved(given, layers, order, plan.views, plan.layers.hole)


@brief_kernel
def _moved(
    given: Floats, layers: NDArray[np.int64], order: NDArray[np.int64], views: Views, holes: Floats
) -> Floats:
    points = np.zeros_like(given)
    for n, layer in enumerate(layers):
        matrix, edges, hole = views.matrices[layer], views.edges[layer], holes[layer]
        is_mirrored = determinant(matrix) < 0
        for k in range(len(order)):
            x, y, visibility = given[n, order[k] if is_mirrored else k]
            is_hidden = has_hole(hole) and is_inside(hole, x, y, -_SLACK)
            if visibility > 0 and is_inside(edges, x, y, _SLACK) and not is_hidden:
                points[n, k, 0], points[n, k, 1] = mapped(matrix, x, y)
                points[n, k, 2] = visibility
    return points

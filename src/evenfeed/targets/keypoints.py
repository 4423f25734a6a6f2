"""Keypoints for a target, which needs them to be right."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
from evenfeed.data.contents import Contents
from evenfeed.data.sources import Sources
from evenfeed.plan.keypoints import moved_keypoints
from evenfeed.plan.plan import Plan


def placed_keypoints(
    plan: Plan, sources: Sources, objects: NDArray[np.int64]
) -> NDArray[np.float32]:
    """[n, K, 3] of (x, y, visibility) on the canvas, for these rows of the plan's objects."""
    skeleton = sources.contents.skeleton
    assert skeleton is not None
    sources.require("keypoints", plan.layers.image)
    if skeleton.flip_order is None and (np.linalg.det(plan.layers.matrix) < 0).any():
        refuse_mirror(sources.contents)
    return moved_keypoints(plan, objects, skeleton.flip_order).astype(np.float32)


def refuse_mirror(contents: Contents) -> None:
    assert contents.skeleton is not None
    raise ArgumentError(
        f"The recipe mirrors images, but {contents.origin} does not say which of its "
        f"{len(contents.skeleton.names)} keypoints then change places. Pass load_dataset(..., "
        "flip_order=[0, 2, 1, ...]), with each point's twin or its own number, or do not flip."
    )

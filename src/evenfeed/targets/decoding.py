"""From a model's box deltas back to boxes."""

from collections.abc import Mapping
from typing import Any

from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.conversion import in_one_namespace


def decode_boxes(deltas: Any, anchors: Any) -> Any:
    """The inverse of a recipe's box targets. Gradients flow through it, and nothing is clipped.

    Args:
        deltas: (dy, dx, dh, dw), laid out like `box_targets`: [..., anchors, 4], one level's
            [..., rows, columns, 4 x anchors per cell], or a dict of levels.
        anchors: The batch's `anchor_boxes` in the same layout; leading axes broadcast.

    Returns:
        (y0, x0, y1, x1) in output pixels, with the layout, array type and device of `deltas`.
    """
    if isinstance(deltas, Mapping) or isinstance(anchors, Mapping):
        levels = [list(x) if isinstance(x, Mapping) else "an array" for x in (deltas, anchors)]
        if not (isinstance(deltas, Mapping) and isinstance(anchors, Mapping)) or any(
            level not in anchors for level in deltas
        ):
            raise ArgumentError(
                "deltas and anchors must both be arrays, or both be dicts of the same levels; "
                f"got {levels[0]} and {levels[1]}."
            )
        return {level: decode_boxes(deltas[level], anchors[level]) for level in deltas}

    xp, deltas, anchors = in_one_namespace(deltas, anchors)
    sides = list(zip(deltas.shape[::-1], anchors.shape[::-1], strict=False))
    fits = all(a == b or 1 in (a, b) for a, b in sides)
    if not (sides and fits and sides[0][0] == sides[0][1] and sides[0][0] % 4 == 0):
        raise ArgumentError(
            f"deltas {list(deltas.shape)} do not fit anchors {list(anchors.shape)}. Both must end "
            "in the same axes, the last a multiple of 4, as box_targets and anchor_boxes do."
        )
    values = deltas.shape[-1]
    deltas, anchors = (xp.reshape(x, (*x.shape[:-1], values // 4, 4)) for x in (deltas, anchors))
    anchor_size = anchors[..., 2:] - anchors[..., :2]
    centre = anchors[..., :2] + anchor_size / 2 + deltas[..., :2] * anchor_size
    # Half-precision deltas are widened first: their exponential would be off by whole pixels.
    half_size = xp.exp(xp.astype(deltas[..., 2:], centre.dtype)) * anchor_size / 2
    boxes = xp.concat([centre - half_size, centre + half_size], axis=-1)
    return xp.reshape(boxes, (*boxes.shape[:-2], values))

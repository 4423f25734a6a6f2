"""From boxes in a recipe's output back to the original image."""

from collections.abc import Mapping
from typing import Any

from evenfeed.core import checks
from evenfeed.core.box_formats import BOX_FORMATS, from_corners, to_corners
from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.conversion import in_one_namespace


def to_original(boxes: Any, image_info: Any, flipped: Any = False, *, box_format: str) -> Any:
    """Map boxes from a recipe's output back to the original image. Nothing is clipped.

    Args:
        boxes: In output pixels: [..., 4] for one image, or [batch, ..., 4].
            The last axis may hold several boxes, and a dict of levels is mapped level by level.
        image_info: That image's [4, 2], or the batch's [batch, 4, 2].
        flipped: That image's flag, or the batch's [batch].
        box_format: "yxyx", "xyxy", "xywh" or "cxcywh". The numbers alone do not tell.

    Returns:
        Boxes in original pixels, with the format, shape, array type and device of `boxes`.
    """
    checks.choice("box_format", box_format, BOX_FORMATS)
    if isinstance(boxes, Mapping):
        return {
            level: to_original(boxes[level], image_info, flipped, box_format=box_format)
            for level in boxes
        }
    xp, boxes, info, flipped = in_one_namespace(boxes, image_info, flipped)
    images = tuple(info.shape[:-2])
    if (
        tuple(info.shape[-2:]) != (4, 2)
        or boxes.ndim == 0
        or boxes.shape[-1] % 4
        or tuple(boxes.shape[:-1][: len(images)]) != images
        or tuple(flipped.shape) not in ((), images)
    ):
        is_matrix = tuple(info.shape[-2:]) in ((2, 3), (3, 3))
        remedy = " A `matrix` does not serve: pass image_info." if is_matrix else ""
        raise ArgumentError(
            "to_original needs boxes [..., 4] with image_info [4, 2] and one flag, or boxes "
            "[batch, ..., 4] with image_info [batch, 4, 2] and flipped [batch]; got the shapes "
            f"{list(boxes.shape)}, {list(info.shape)} and {list(flipped.shape)}.{remedy}"
        )
    shape = tuple(boxes.shape)
    # Half-precision boxes are widened first: their corners would be off by whole pixels.
    boxes = xp.astype(boxes, xp.result_type(boxes.dtype, info.dtype))
    boxes = xp.reshape(boxes, (*shape[:-1], shape[-1] // 4, 4))
    per_box = images + (1,) * (boxes.ndim - 1 - len(images))
    info = xp.reshape(info, (*per_box, 4, 2))
    flipped = xp.reshape(xp.astype(flipped, xp.bool), per_box if flipped.ndim else ())
    corners = enumerate(to_corners([boxes[..., n] for n in range(4)], box_format))
    y0, x0, y1, x1 = ((c + info[..., 3, n % 2]) / info[..., 2, n % 2] for n, c in corners)
    width = info[..., 0, 1]
    left, right = xp.where(flipped, width - x1, x0), xp.where(flipped, width - x0, x1)
    return xp.reshape(xp.stack(from_corners((y0, left, y1, right), box_format), axis=-1), shape)

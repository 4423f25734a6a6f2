"""Where an image lands in the output, and the boxes with it.

Pairs are (y, x) and boxes are (y0, x0, y1, x1). Arithmetic is float32 in the Model Garden's order:
a last-bit change in a box can change which of two tied anchors it gets.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
from evenfeed.core.frameworks import in_one_namespace
from evenfeed.transforms.augment import Draw

Pair = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Placement:
    """An image is flipped, resized with its aspect ratio kept, and cropped to the output size."""

    original: Pair
    output: Pair
    resized: Pair
    offset: Pair
    """The crop's corner in the resized image."""
    flip: bool

    @property
    def visible(self) -> Pair:
        """The part of the output, from its top left, that the image fills."""
        return (
            min(self.resized[0] - self.offset[0], self.output[0]),
            min(self.resized[1] - self.offset[1], self.output[1]),
        )

    def image_info(self) -> NDArray[float32]:
        """[4, 2]: the original size, the output size, the scale and the offset."""
        info = np.array([self.original, self.output, self.resized, self.offset], float32)
        info[2] /= info[0]
        return info


def place(original: Pair, output: Pair, draw: Draw) -> Placement:
    height, width = float32(original[0]), float32(original[1])
    room_y, room_x = float32(output[0]), float32(output[1])
    if draw.scale is not None:
        room_y, room_x = (float32(round(float32(draw.scale) * side)) for side in (room_y, room_x))
    scale = min(room_y / height, room_x / width)
    resized = max(round(height * scale), 1), max(round(width * scale), 1)
    offset_y, offset_x = (
        int(float32(max(side - limit, 0)) * float32(share))
        for side, limit, share in zip(resized, output, draw.offset, strict=True)
    )
    return Placement(original, output, resized, (offset_y, offset_x), draw.flip)


def to_original(boxes: Any, image_info: Any, flipped: Any = False) -> Any:
    """Map boxes from a recipe's output back to the original image. Nothing is clipped.

    Args:
        boxes: (y0, x0, y1, x1) in output pixels: [..., 4] for one image, or [batch, ..., 4].
            The last axis may hold several boxes, and a dict of levels is mapped level by level.
        image_info: That image's [4, 2], or the batch's [batch, 4, 2].
        flipped: That image's flag, or the batch's [batch].

    Returns:
        (y0, x0, y1, x1) in original pixels, with the shape, array type and device of `boxes`.
    """
    if isinstance(boxes, Mapping):
        return {level: to_original(boxes[level], image_info, flipped) for level in boxes}
    xp, boxes, info, flipped = in_one_namespace(boxes, image_info, flipped)
    images = tuple(info.shape[:-2])
    if (
        tuple(info.shape[-2:]) != (4, 2)
        or boxes.ndim == 0
        or boxes.shape[-1] % 4
        or tuple(boxes.shape[:-1][: len(images)]) != images
        or tuple(flipped.shape) not in ((), images)
    ):
        raise ArgumentError(
            "to_original needs boxes [..., 4] with image_info [4, 2] and one flag, or boxes "
            "[batch, ..., 4] with image_info [batch, 4, 2] and flipped [batch]; got the shapes "
            f"{list(boxes.shape)}, {list(info.shape)} and {list(flipped.shape)}."
        )
    shape = tuple(boxes.shape)
    boxes = xp.reshape(boxes, (*shape[:-1], shape[-1] // 4, 4))
    per_box = images + (1,) * (boxes.ndim - 1 - len(images))
    info = xp.reshape(info, (*per_box, 4, 2))
    flipped = xp.reshape(xp.astype(flipped, xp.bool), per_box if flipped.ndim else ())
    y0, x0, y1, x1 = ((boxes[..., n] + info[..., 3, n % 2]) / info[..., 2, n % 2] for n in range(4))
    width = info[..., 0, 1]
    left, right = xp.where(flipped, width - x1, x0), xp.where(flipped, width - x0, x1)
    return xp.reshape(xp.stack([y0, left, y1, right], axis=-1), shape)

"""Where an image lands in the output, and the boxes with it.

Pairs are (y, x) and boxes are (y0, x0, y1, x1). Arithmetic is float32 in the Model Garden's order:
a last-bit change in a box can change which of two tied anchors it gets.
"""

from collections.abc import Mapping
from ctypes import c_float
from typing import Any, NamedTuple

from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.conversion import in_one_namespace
from evenfeed.transforms.augment import Draw

Pair = tuple[int, int]


class Placement(NamedTuple):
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

    def box_limit(self, *, compat: bool) -> Pair:
        """Boxes are clipped to the visible image or, with `compat`, a pixel short of the output."""
        return (self.output[0] - 1, self.output[1] - 1) if compat else self.visible

    def image_info(self) -> tuple[tuple[float, float], ...]:
        """[4, 2], to be stored as float32: original size, output size, scale and offset."""
        scale = self.resized[0] / self.original[0], self.resized[1] / self.original[1]
        return self.original, self.output, scale, self.offset


def place(original: Pair, output: Pair, draw: Draw) -> Placement:
    (height, width), (room_y, room_x) = original, output
    if draw.scale is not None:
        jitter = _float32(draw.scale)
        room_y, room_x = round(_float32(jitter * room_y)), round(_float32(jitter * room_x))
    scale = _float32(min(room_y / height, room_x / width))
    resized = max(round(_float32(height * scale)), 1), max(round(_float32(width * scale)), 1)
    return _cropped(original, output, resized, draw)


def stretch(original: Pair, output: Pair, draw: Draw) -> Placement:
    """As `place`, for an output that has the image's shape already: it is filled exactly."""
    height, width = (max(round(side * (draw.scale or 1)), 1) for side in output)
    return _cropped(original, output, (height, width), draw)


def reduction_for(scale: float) -> int:
    """The largest power of two by which an image can shrink before it is resized by `scale`."""
    return 1 << max(int(1 / scale).bit_length() - 1, 0)


def _cropped(original: Pair, output: Pair, resized: Pair, draw: Draw) -> Placement:
    height, width = resized
    top = int(_float32(max(height - output[0], 0) * _float32(draw.offset[0])))
    left = int(_float32(max(width - output[1], 0) * _float32(draw.offset[1])))
    return Placement(original, output, resized, (top, left), draw.flip)


def _float32(value: float) -> float:
    """Rounding a float64 product or quotient gives float32's own, sooner than NumPy's scalars."""
    return c_float(value).value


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

"""Masks as the compressed runs that pycocotools compares. It checks nothing, so this does."""

from typing import Any

import msgspec
import numpy as np
from pycocotools import mask

from evenfeed.core import checks
from evenfeed.core.errors import DataError
from evenfeed.data.masks.coco import parse_segmentation
from evenfeed.data.masks.shapes import Polygons, Runs, Shape, draw
from evenfeed.images.decoding import Size, refuse_oversize

codec: Any = mask


def encode(shape: Shape, size: Size, name: str) -> Any:
    """The mask on an image of `size`. `name` is the object's, for messages."""
    refuse_oversize(size, name)
    if isinstance(shape, Runs) and shape.size == size:
        counts = shape.lengths.astype(np.int64)
        if (counts >= 0).all() and shape.lengths.sum() == size[0] * size[1]:
            return codec.frPyObjects({"size": list(size), "counts": counts.tolist()}, *size)
    # pycocotools takes memory for a polygon's whole outline, wherever that goes.
    if isinstance(shape, Polygons) and 0 < abs(shape.coordinates).max(initial=0) <= 2 * max(size):
        return codec.merge(codec.frPyObjects(shape.parts(), *size))
    # Drawing is slower, but it takes any shape, and explains what is wrong with a faulty one.
    patch, plane = draw(shape, size, name), np.zeros(size, np.uint8, order="F")
    plane[patch.window] = patch.pixels
    return codec.encode(plane)


def parse_result(segmentation: object, size: Size, name: str) -> Shape:
    """A result's RLE or polygons."""
    if isinstance(segmentation, dict) and isinstance(counts := segmentation.get("counts"), bytes):
        segmentation = segmentation | {"counts": counts.decode("latin-1")}
    try:
        if getattr(segmentation, "ndim", 0) > 1:
            raise TypeError("An array of pixels would pass for polygons.")
        text = msgspec.json.encode(segmentation, enc_hook=lambda array: array.tolist())
    except (AttributeError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise DataError(
            f"{name} has the segmentation {checks.show(segmentation)}, which is neither RLE nor "
            "a list of polygons. Encode the mask with pycocotools.mask.encode."
        ) from error
    shape, _ = parse_segmentation(text, name)
    if isinstance(shape, Polygons) and 0 < shape.lowest < shape.highest <= 1 < min(size):
        raise DataError(
            f"{name} has polygons that look like fractions of the image. Write them in pixels."
        )
    return shape

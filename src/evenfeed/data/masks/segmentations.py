"""Masks are kept as their files have them, and rasterised when read.

A mask is a COCO segmentation (JSON polygons or runs), or begins with one of the marks below.
Its pixels equal those of pycocotools. Drawing checks nothing, so everything is checked here first.
"""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as codec

from evenfeed.core.errors import DataError, warn
from evenfeed.data.masks.patches import Patch
from evenfeed.images.decoding import Size, decode_mask, refuse_oversize

FRACTIONS = b"%"
"""Then one polygon, as float64 (x, y) pairs in fractions of the image."""
WITH_IMAGE = b"@"
"""Then the mask's number among `Stored.masks`, which a Sample looks up."""
IMAGE = b"!"
"""Then the bytes of a PNG."""


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


_DECODER = msgspec.json.Decoder(list[list[float | None] | float] | _Runs, strict=False)


def encode_mask(mask: NDArray[np.bool_]) -> bytes:
    """The segmentation of a [height, width] mask."""
    runs: Any = codec.encode(np.asfortranarray(mask, np.uint8))
    return msgspec.json.encode(_Runs(tuple(runs["size"]), runs["counts"].decode()))


def rasterise(segmentation: bytes, size: Size, name: str) -> Patch:
    """The mask on an image of `size`. `name` is the object's, for messages."""
    refuse_oversize(size, name)
    if segmentation.startswith(IMAGE):
        mask = decode_mask(segmentation[1:], f"The mask of {name}")
        _refuse_other_size(mask.shape, size, name)
        return Patch.around(mask)
    is_scaled = segmentation.startswith(FRACTIONS)
    shape = _in_pixels(segmentation, size) if is_scaled else _parse(segmentation, name)
    if isinstance(shape, _Runs):
        _refuse_other_size(shape.size, size, name)
        return _paint(shape, name)
    from evenfeed.data.masks.polygons import paint_polygons  # late, as in _paint

    return paint_polygons([_near_image(part, size) for part in shape], size)


def as_coco(segmentation: bytes, size: Callable[[], Size], name: str) -> bytes:
    """The same mask as COCO's JSON."""
    if segmentation.startswith(IMAGE):
        return encode_mask(decode_mask(segmentation[1:], f"The mask of {name}").view(bool))
    if segmentation.startswith(FRACTIONS):
        return msgspec.json.encode(_in_pixels(segmentation, size()))
    return segmentation


def bounding_box(segmentation: bytes, name: str) -> tuple[float, float, float, float] | None:
    """(x, y, width, height) around a segmentation, or None if it covers nothing."""
    shape = _parse(segmentation, name)
    if isinstance(shape, _Runs):
        refuse_oversize(shape.size, name)
        x0, y0, x1, y1 = map(float, _paint(shape, name).box)
        return (x0, y0, x1 - x0, y1 - y0) if x1 else None
    if not shape:
        return None
    corners = np.concatenate(shape).reshape(-1, 2)
    (x0, y0), (x1, y1) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    return x0, y0, x1 - x0, y1 - y0


def box_around(mask: NDArray[np.generic]) -> tuple[float, float, float, float] | None:
    """(x, y, width, height) around the nonzero pixels of a mask, or None if there are none."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return None
    x, y = float(columns[0]), float(rows[0])
    return x, y, float(columns[-1]) + 1 - x, float(rows[-1]) + 1 - y


def _in_pixels(fractions: bytes, size: Size) -> list[list[float]]:
    return [(np.frombuffer(fractions[1:]).reshape(-1, 2) * size[::-1]).ravel().tolist()]


def _refuse_other_size(own: tuple[int, ...], size: Size, name: str) -> None:
    if own != size:
        raise DataError(
            f"{name} has a mask of (height, width) {own} on an image of {size}. "
            "Export the mask at the image's size."
        )


def _parse(segmentation: bytes, name: str) -> list[list[float]] | _Runs:
    """Runs, or polygon parts as [x, y, x, y, ...]."""
    try:
        shape = _DECODER.decode(segmentation)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(
            f"{name} has a segmentation that is neither polygons nor RLE ({error}). "
            "Write it as [[x, y, x, y, ...]] or as {'size': [height, width], 'counts': ...}."
        ) from error
    if isinstance(shape, _Runs):
        return shape
    is_one_bare_part = bool(shape) and not any(isinstance(part, list) for part in shape)
    parts: list[Any] = [shape] if is_one_bare_part else shape
    sound = [part for part in parts if isinstance(part, list) and _is_polygon(part)]
    if len(sound) < len(parts):
        warn(
            f"{name}: left out {len(parts) - len(sound)} of {len(parts)} polygon parts, "
            "because a part needs three or more whole (x, y) pairs."
        )
    return sound


def _is_polygon(part: list[Any]) -> bool:
    is_whole = len(part) >= 6 and len(part) % 2 == 0 and None not in part
    return is_whole and (math.isfinite(sum(part)) or all(map(math.isfinite, part)))


def _near_image(part: list[float], size: Size) -> list[float]:
    """Cut a polygon where it strays far from the image: drawing costs as much as its outline."""
    margin = max(*size, 64)
    if -margin <= min(part) and max(part) <= min(size) + margin:
        return part
    corners = np.reshape(part, (-1, 2)).clip(-1e15, 1e15)
    for axis, extent in enumerate(size[::-1]):
        for sign, limit in ((-1, margin), (1, extent + margin)):
            beyond = sign * corners[:, axis] - limit
            if (beyond <= 0).all():
                continue
            kept = []
            for here in range(len(corners)):
                before = here - 1
                if (beyond[before] > 0) != (beyond[here] > 0):
                    share = beyond[before] / (beyond[before] - beyond[here])
                    kept.append(corners[before] + share * (corners[here] - corners[before]))
                if beyond[here] <= 0:
                    kept.append(corners[here])
            corners = np.array(kept).reshape(-1, 2)
    return corners.ravel().tolist()


def _paint(runs: _Runs, name: str) -> Patch:
    from evenfeed.data.masks.runs import (
        paint_runs,  # late, so that loading a dataset needs no Numba
    )

    return paint_runs(runs.counts, runs.size, name)

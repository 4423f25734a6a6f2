"""Masks are kept as COCO segmentations (JSON polygons or runs) and rasterised when read.

pycocotools does the drawing, so the pixels equal its own. It checks nothing, so everything is
checked here first.
"""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as codec

from evenfeed.core.errors import DataError, warn
from evenfeed.data.decoding import Size, refuse_oversize


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


_DECODER = msgspec.json.Decoder(list[list[float | None] | float] | _Runs, strict=False)


def encode_mask(mask: NDArray[np.bool_]) -> bytes:
    """The segmentation of a [height, width] mask."""
    return msgspec.json.encode(_runs_of(codec.encode(np.asfortranarray(mask, np.uint8))))


def rasterise(segmentation: bytes, size: Size, name: str) -> NDArray[np.uint8]:
    """0 and 1 as uint8 [height, width]. `name` is the object's, for messages."""
    refuse_oversize(size, name)
    shape = _parse(segmentation, name)
    if isinstance(shape, _Runs):
        if shape.size != size:
            raise DataError(
                f"{name} has a mask of (height, width) {shape.size} on an image of {size}. "
                "Export the mask at the image's size."
            )
        return _paint(shape, name)
    parts = [part for part in (_near_image(part, size) for part in shape) if len(part) >= 3]
    if not parts:
        return np.zeros(size, np.uint8)
    outlines: Any = [part.ravel().tolist() for part in parts]
    return _paint(_runs_of(codec.merge(codec.frPyObjects(outlines, *size))), name)


def bounding_box(segmentation: bytes, name: str) -> tuple[float, float, float, float] | None:
    """(x, y, width, height) around a segmentation, or None if it covers nothing."""
    shape = _parse(segmentation, name)
    if isinstance(shape, _Runs):
        refuse_oversize(shape.size, name)
        return box_around(_paint(shape, name))
    if not shape:
        return None
    corners = np.concatenate(shape)
    (x0, y0), (x1, y1) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    return x0, y0, x1 - x0, y1 - y0


def box_around(mask: NDArray[np.generic]) -> tuple[float, float, float, float] | None:
    """(x, y, width, height) around the nonzero pixels of a mask, or None if there are none."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return None
    x, y = float(columns[0]), float(rows[0])
    return x, y, float(columns[-1]) + 1 - x, float(rows[-1]) + 1 - y


def _runs_of(encoded: Any) -> _Runs:
    return _Runs(tuple(encoded["size"]), encoded["counts"].decode())


def _parse(segmentation: bytes, name: str) -> list[NDArray[np.float64]] | _Runs:
    """Runs, or polygon parts as [corners, 2] of (x, y)."""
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
    parts = [
        np.array(part, np.float64, ndmin=1) for part in ([shape] if is_one_bare_part else shape)
    ]
    sound = [p for p in parts if len(p) >= 6 and len(p) % 2 == 0 and np.isfinite(p).all()]
    if len(sound) < len(parts):
        warn(
            f"{name}: left out {len(parts) - len(sound)} of {len(parts)} polygon parts, "
            "because a part needs three or more whole (x, y) pairs."
        )
    return [part.reshape(-1, 2) for part in sound]


def _near_image(corners: NDArray[np.float64], size: Size) -> NDArray[np.float64]:
    """Cut a polygon where it strays far from the image: drawing costs as much as its outline."""
    margin = max(*size, 64)
    corners = corners.clip(-1e15, 1e15)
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
    return corners


def _paint(runs: _Runs, name: str) -> NDArray[np.uint8]:
    height, width = runs.size
    lengths = _unpack_counts(runs.counts) if isinstance(runs.counts, str) else runs.counts
    if min(height, width, *lengths) < 0 or sum(lengths) != height * width:
        raise DataError(
            f"{name} has RLE runs that do not fill {height} x {width} pixels: they must not be "
            f"negative and must sum to {height * width}, not {sum(lengths)}. Export the mask again."
        )
    values = (np.arange(len(lengths)) % 2).astype(np.uint8)
    return np.repeat(values, np.array(lengths, np.int64)).reshape(width, height).T


def _unpack_counts(text: str) -> list[int]:
    """Run lengths from COCO's compressed form, whose own decoder reads past a damaged string.

    A number is five bits per character, low bits first; bit 5 says that more follow and the last
    bit 4 is the sign. From the fourth run on, it is the difference from the run two before.
    """
    digits = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(digits & 32 == 0)
    if not len(ends):
        return []
    starts = np.concatenate([[0], ends[:-1] + 1])
    widths = ends + 1 - starts
    places = np.arange(ends[-1] + 1) - np.repeat(starts, widths)
    lengths = np.add.reduceat((digits[: ends[-1] + 1] & 31) << 5 * places, starts)
    lengths -= (digits[ends] >> 4 & 1) << 5 * widths
    lengths[1::2] = lengths[1::2].cumsum()
    lengths[2::2] = lengths[2::2].cumsum()
    return lengths.tolist()

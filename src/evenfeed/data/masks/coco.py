"""COCO's `segmentation`: the JSON of polygons or of runs."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as codec

from evenfeed.core.errors import DataError, warn
from evenfeed.core.packed import Packed
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.shapes import Polygons, Runs, draw

Name = str | Callable[[], str]
"""An object's name for messages, or what finds it. That takes longer than parsing its mask."""


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


_DECODER = msgspec.json.Decoder(list[list[float | None] | float] | _Runs, strict=False)
_TEXTS_AT_ONCE = 2**11


def parse_segmentation(segmentation: bytes, name: Name) -> tuple[Polygons | Runs, bool]:
    """The shape, and whether it is whole. Unusable polygon parts are left out with a warning."""
    named = name if callable(name) else name.__str__
    try:
        shape = _DECODER.decode(segmentation)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(
            f"{named()} has a segmentation that is neither polygons nor RLE ({error}). "
            "Write it as [[x, y, x, y, ...]] or as {'size': [height, width], 'counts': ...}."
        ) from error
    if isinstance(shape, _Runs):
        # It is imported late, because it loads Numba.
        from evenfeed.data.masks.runs import run_lengths

        return Runs(run_lengths(shape.counts), shape.size), True
    parts = _parts(shape)
    sound = list(filter(_is_polygon, parts))
    if len(sound) < len(parts):
        warn(
            f"{named()}: left out {len(parts) - len(sound)} of {len(parts)} polygon parts, "
            "because a part needs three or more whole (x, y) pairs."
        )
    return Polygons.of(sound), len(sound) == len(parts)


def without_sound_parts(segmentations: Packed) -> Iterator[int]:
    """The places of the polygons that have no usable part.

    Parsing all would slow every load. A first part of three or more pairs has an odd number of
    commas, from five up, so only the others are parsed, and those near a null.
    """
    text, offsets = segmentations.buffer, segmentations.offsets
    filled = np.flatnonzero(segmentations.lengths)
    for first in range(0, len(filled), _TEXTS_AT_ONCE):
        rows = filled[first : first + _TEXTS_AT_ONCE]
        low, high = offsets[rows[0]], offsets[rows[-1] + 1]
        codes, starts = np.frombuffer(text, np.uint8)[low:high], offsets[rows] - low
        ends = np.append(np.flatnonzero(codes == ord("]")), len(codes) - 1)
        spans = np.stack([starts, ends[ends.searchsorted(starts)]], axis=1).ravel()
        commas = np.add.reduceat((codes == ord(",")).view(np.uint8), spans, dtype=np.uint8)[::2]
        # One letter is found ten times as fast as a word.
        has_null = text.find(b"l", low, high) >= 0 and text.find(b"null", low, high) >= 0
        is_doubtful = (commas % 2 == 0) | (commas < 5) | has_null
        for row in rows[is_doubtful & (codes[starts] == ord("["))].tolist():
            with suppress(msgspec.DecodeError, RecursionError):  # Using the mask explains those.
                if not any(map(_is_polygon, _parts(_DECODER.decode(segmentations[row])))):
                    yield row


def encode_mask(mask: NDArray[np.bool_]) -> bytes:
    """The segmentation of a [height, width] mask."""
    runs: Any = codec.encode(np.asfortranarray(mask, np.uint8))
    return msgspec.json.encode(_Runs(tuple(runs["size"]), runs["counts"].decode()))


def bounding_box(segmentation: bytes, name: str) -> tuple[float, float, float, float] | None:
    """(x, y, width, height) around a segmentation, or None if it covers nothing."""
    shape, _ = parse_segmentation(segmentation, name)
    if isinstance(shape, Runs):
        return _box_of(draw(shape, shape.size, name))
    if not len(shape.coordinates):
        return None
    corners = shape.coordinates.reshape(-1, 2)
    (x0, y0), (x1, y1) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    return x0, y0, x1 - x0, y1 - y0


def box_around(mask: NDArray[Any]) -> tuple[float, float, float, float] | None:
    """(x, y, width, height) around the nonzero pixels of a mask, or None if there are none."""
    return _box_of(Patch.around(mask))


def _box_of(patch: Patch) -> tuple[float, float, float, float] | None:
    x0, y0, x1, y1 = map(float, patch.box)
    return (x0, y0, x1 - x0, y1 - y0) if x1 else None


def _parts(shape: Any) -> list[Any]:
    is_one_bare_part = bool(shape) and not any(isinstance(part, list) for part in shape)
    return [shape] if is_one_bare_part else shape


def _is_polygon(part: Any) -> bool:
    is_whole = isinstance(part, list) and len(part) >= 6 and len(part) % 2 == 0 and None not in part
    return is_whole and (math.isfinite(sum(part)) or all(map(math.isfinite, part)))

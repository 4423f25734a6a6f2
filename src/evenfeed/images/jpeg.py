"""libjpeg-turbo's fast paths, and what they need to know of a JPEG's header."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

START, _END = b"\xff\xd8", b"\xff\xd9"
_SEQUENTIAL_FRAMES, _LOSSLESS_FRAME, _SCAN, _APP1 = (0xC0, 0xC1), 0xC3, 0xDA, 0xE1
_WITH_LENGTH = frozenset([*range(0xC0, 0xD0), *range(0xDA, 0xFF)])
_WARNINGS = ("Corrupt JPEG data", "Invalid SOS parameters")
_UNWRITTEN = 1
"""It stays in the last row if a warning about the header stops the decoder."""
# Chroma is blended across rows, so the last ones that are decoded differ from the whole image's.
_SPARE_ROWS = 4
_EXIF = b"Exif\0\0"
_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_ORIENTATION = 0x0112
_UPRIGHT = (3, 1, 1)
"""An orientation's type (a short), count and value."""


class Header(NamedTuple):
    """The defaults are for a file that is no JPEG, or whose segments are malformed.

    Attributes:
        is_upright: EXIF surely leaves it as it is. Asking Pillow costs ten times more.
        is_reducible: It is not lossless. Reducing such a file would write past the buffer.
        frame: Where the frame's segment starts, if one scan has all the pixels and the file ends
            as it should. Otherwise 0.
        tags: The start and end of each segment of EXIF or XMP.
    """

    is_upright: bool = False
    is_reducible: bool = False
    frame: int = 0
    tags: Sequence[tuple[int, int]] | None = None


_UNKNOWN = Header()


def plain_size(encoded: bytes) -> tuple[int, int] | None:
    """(height, width), unless it is no JPEG, is damaged, or is CMYK, which Pillow converts."""
    if not encoded.startswith(START):
        return None
    try:
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(encoded, strict=False)
    except (ValueError, KeyError):  # simplejpeg raises KeyError for an unusual subsampling.
        return None
    return None if colorspace in ("CMYK", "YCCK") else (int(height), int(width))


def read_header(encoded: object) -> Header:
    if not (isinstance(encoded, bytes) and encoded.startswith(START)):
        return _UNKNOWN
    at, last, frame, is_reducible = len(START), len(encoded) - 4, 0, True
    tags: list[tuple[int, int]] = []
    exif: list[bytes] = []
    while at <= last and encoded[at] == 0xFF and (kind := encoded[at + 1]) in _WITH_LENGTH:
        end = at + 2 + (encoded[at + 2] << 8 | encoded[at + 3])
        if kind == _SCAN:
            is_upright = not exif or (len(exif) == 1 and _is_upright(exif[0]))
            has_all_bands = encoded.startswith(encoded[at + 4 : at + 5], frame + 9)
            frame = frame if has_all_bands and encoded.endswith(_END, end) else 0
            return Header(is_upright, is_reducible, frame, tags)
        if kind == _APP1:
            tags.append((at, end))
            if encoded.startswith(_EXIF, at + 4):
                exif.append(encoded[at + 4 + len(_EXIF) : end])
        elif kind in _SEQUENTIAL_FRAMES:
            frame = at
        elif kind == _LOSSLESS_FRAME:
            is_reducible = False
        at = end
    return _UNKNOWN


def is_upright(encoded: bytes) -> bool:
    return read_header(encoded).is_upright


def decode_reduced(
    encoded: bytes,
    size: tuple[int, int],
    factor: int,
    header: Header,
    depth: int | None = None,
    colorspace: str = "RGB",
) -> NDArray[np.uint8] | None:
    """The pixels, or None for a file that is better left to Pillow.

    Each stands for `factor` x `factor` from the top left, which is 1, 2, 4 or 8. At full size, the
    rows below `depth` may be left out: the frame is made to say that the image ends there.

    The decoder then warns of the unread data. That is forgiven, like any warning, as in Pillow. But
    only its first warning is reported, which would hide that later scans are cut off, so a file of
    several scans is forgiven nothing. `strict=False` would even forgive a later fatal error.
    """
    if factor > 1 and not header.is_reducible:
        return None
    height, width, frame = -(-size[0] // factor), -(-size[1] // factor), header.frame
    if factor == 1 and frame and depth is not None and depth + _SPARE_ROWS < height:
        view, height = memoryview(encoded), depth + _SPARE_ROWS
        encoded = b"".join([view[: frame + 5], height.to_bytes(2), view[frame + 7 :]])
    reduced = {"min_height": height, "min_width": width} if factor > 1 else {}
    pixels = np.empty((height, width, 1 if colorspace == "GRAY" else 3), np.uint8)
    pixels[-1] = _UNWRITTEN
    try:
        simplejpeg.decode_jpeg(encoded, colorspace, buffer=pixels, **reduced)
    except ValueError as error:
        if not (frame and str(error).startswith(_WARNINGS)) or (pixels[-1] == _UNWRITTEN).all():
            return None
    return pixels


def without_tags(encoded: bytes) -> bytes | None:
    """The same pixels without EXIF and XMP, so that no reader turns them."""
    if (tags := read_header(encoded).tags) is None:
        return None
    for start, end in reversed(tags):
        encoded = encoded[:start] + encoded[end:]
    return encoded


def _is_upright(exif: bytes) -> bool:
    try:
        order = _BYTE_ORDERS[exif[:4]]
        (table,) = struct.unpack_from(f"{order}I", exif, 4)
        (count,) = struct.unpack_from(f"{order}H", exif, table)
        for at in range(table + 2, table + 2 + 12 * count, 12):
            entry = struct.unpack_from(f"{order}HHIH", exif, at)
            if entry[0] == _ORIENTATION and entry[1:] != _UPRIGHT:
                return False
    except (KeyError, struct.error):
        return False
    return True

"""libjpeg-turbo's fast paths. Each gives None for a file that is better left to Pillow."""

import struct

import numpy as np
import simplejpeg
from numpy.typing import NDArray

START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE_FRAME, _LOSSLESS_FRAME, _SCAN, _APP1 = 0xC0, 0xC3, 0xDA, 0xE1
_WITH_LENGTH = frozenset([*range(0xC0, 0xD0), *range(0xDA, 0xFF)])
_WARNINGS = ("Corrupt JPEG data", "Invalid SOS parameters", "Inconsistent progression")
_UNWRITTEN = 1
"""It stays in the last row if a warning about the header stops the decoder."""
_EXIF = b"Exif\0\0"
_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_ORIENTATION = 0x0112
_UPRIGHT = (3, 1, 1)
"""An orientation's type (a short), count and value."""


def plain_size(encoded: bytes) -> tuple[int, int] | None:
    """(height, width), unless it is no JPEG, is damaged, or is CMYK, which Pillow converts."""
    if not encoded.startswith(START):
        return None
    try:
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(encoded, strict=False)
    except (ValueError, KeyError):  # simplejpeg raises KeyError for an unusual subsampling.
        return None
    return None if colorspace in ("CMYK", "YCCK") else (int(height), int(width))


def decode(encoded: bytes) -> NDArray[np.uint8] | None:
    size = plain_size(encoded)
    return decode_reduced(encoded, size, 1) if size else None


def decode_reduced(
    encoded: bytes, size: tuple[int, int], factor: int, colorspace: str = "RGB"
) -> NDArray[np.uint8] | None:
    """Each pixel stands for `factor` x `factor` from the top left. It is 1, 2, 4 or 8.

    A file that is not cut short is forgiven what libjpeg-turbo only warns of, as in Pillow. With
    `strict=False`, simplejpeg would also forgive any fatal error that follows a warning.
    """
    if factor > 1 and _segments(encoded, _LOSSLESS_FRAME) != []:
        return None  # The decoder cannot reduce a lossless file, and would write past the buffer.
    height, width = -(-size[0] // factor), -(-size[1] // factor)
    least = {"min_height": height, "min_width": width} if factor > 1 else {}
    pixels = np.empty((height, width, 1 if colorspace == "GRAY" else 3), np.uint8)
    pixels[-1] = _UNWRITTEN
    try:
        simplejpeg.decode_jpeg(encoded, colorspace, buffer=pixels, **least)
    except ValueError as error:
        is_forgiven = str(error).startswith(_WARNINGS) and encoded.endswith(_END)
        if not is_forgiven or (pixels[-1] == _UNWRITTEN).all():
            return None
    return pixels


def decode_top(encoded: bytes, size: tuple[int, int], rows: int) -> NDArray[np.uint8] | None:
    """The first `rows` rows, of which all but the last two are as in the whole image.

    The frame's header is made to say that the image ends there. The decoder must then forgive the
    rest of the data, so it would forgive a truncated file too; hence the look at the end. A file
    that does not allow this is decoded whole.
    """
    frames = rows < size[0] and _segments(encoded, _BASELINE_FRAME)
    if not frames or not encoded.endswith(_END):
        return decode_reduced(encoded, size, 1)
    view, frame = memoryview(encoded), frames[-1]
    top = b"".join([view[: frame + 5], rows.to_bytes(2), view[frame + 7 :]])
    return decode_reduced(top, (rows, size[1]), 1)


def is_upright(encoded: bytes) -> bool:
    """True only of a JPEG that EXIF surely leaves as it is. Asking Pillow costs ten times more."""
    tagged = _segments(encoded, _APP1, _EXIF)
    if tagged is None:
        return False
    if len(tagged) != 1:
        return not tagged
    at = tagged[0] + 2
    tags = encoded[at + 2 + len(_EXIF) : at + int.from_bytes(encoded[at : at + 2])]
    try:
        order = _BYTE_ORDERS[tags[:4]]
        (table,) = struct.unpack_from(f"{order}I", tags, 4)
        (count,) = struct.unpack_from(f"{order}H", tags, table)
        for at in range(table + 2, table + 2 + 12 * count, 12):
            entry = struct.unpack_from(f"{order}HHIH", tags, at)
            if entry[0] == _ORIENTATION and entry[1:] != _UPRIGHT:
                return False
    except (KeyError, struct.error):
        return False
    return True


def without_tags(encoded: bytes) -> bytes | None:
    """The same pixels without EXIF and XMP, so that no reader turns them."""
    starts = _segments(encoded, _APP1)
    if starts is None:
        return None
    ends = [at + 2 + int.from_bytes(encoded[at + 2 : at + 4]) for at in starts]
    return b"".join(encoded[a:b] for a, b in zip([0, *ends], [*starts, None], strict=True))


def _segments(encoded: bytes, wanted: int, prefix: bytes = b"") -> list[int] | None:
    """Where the header's segments of this kind and prefix start, or None if it is malformed."""
    if not encoded.startswith(START):
        return None
    starts: list[int] = []
    at, last = len(START), len(encoded) - 4
    while at <= last:
        mark, kind, high, low = encoded[at : at + 4]
        if mark != 0xFF or kind not in _WITH_LENGTH:
            break
        if kind == _SCAN:
            return starts
        if kind == wanted and encoded.startswith(prefix, at + 4):
            starts.append(at)
        at += 2 + (high << 8 | low)
    return None

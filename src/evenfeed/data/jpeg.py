"""libjpeg-turbo's fast paths. Each gives None for a file that is better left to Pillow."""

import numpy as np
import simplejpeg
from numpy.typing import NDArray

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE_FRAME, _SCAN, _EXIF = 0xC0, 0xDA, 0xE1


def plain_size(encoded: bytes) -> tuple[int, int] | None:
    """(height, width), unless it is no JPEG, is damaged, or is CMYK, which Pillow converts."""
    if not encoded.startswith(_START):
        return None
    try:
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(encoded)
    except (ValueError, KeyError):  # KeyError: a subsampling that simplejpeg has no name for
        return None
    return None if colorspace in ("CMYK", "YCCK") else (int(height), int(width))


def decode(encoded: bytes, **options: int) -> NDArray[np.uint8] | None:
    try:
        return simplejpeg.decode_jpeg(encoded, **options)
    except ValueError:
        return None


def decode_top(encoded: bytes, rows: int) -> NDArray[np.uint8] | None:
    """The first `rows` rows, of which all but the last two are as in the whole image.

    The frame's header is made to say that the image ends there. The decoder must then forgive the
    rest of the data, so it would forgive a truncated file too; hence the look at the end.
    """
    frame = (_segments(encoded) or {}).get(_BASELINE_FRAME)
    if frame is None or not encoded.endswith(_END):
        return None
    view = memoryview(encoded)
    return decode(b"".join([view[: frame + 5], rows.to_bytes(2), view[frame + 7 :]]), strict=False)


def lacks_exif(encoded: bytes) -> bool:
    """True only of a JPEG that surely has none. This costs a tenth of opening it in Pillow."""
    segments = _segments(encoded)
    return segments is not None and _EXIF not in segments


def _segments(encoded: bytes) -> dict[int, int] | None:
    """Where each kind of segment before the pixels begins, if they can be followed."""
    if not encoded.startswith(_START):
        return None
    segments: dict[int, int] = {}
    at = len(_START)
    while at + 4 <= len(encoded):
        if encoded[at] != 0xFF or encoded[at + 1] == 0xFF:
            break
        if encoded[at + 1] == _SCAN:
            return segments
        segments[encoded[at + 1]] = at
        at += 2 + (encoded[at + 2] << 8 | encoded[at + 3])
    return None

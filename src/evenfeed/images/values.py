"""From a file to its values, with all its bands and at its own depth, by the quickest decoder."""

import io
import math
import re
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.images import jpeg
from evenfeed.images.decoding import (
    NPY_START,
    PNG_START,
    TIFF_STARTS,
    Region,
    Size,
    Values,
    decoding,
    is_plain_png,
    is_plain_webp,
    opened,
    refuse_oversize,
)
from evenfeed.images.tiff import Blocks, read_tiff

_PNG_HEADER = struct.Struct(">16xIIBB")
_PNG_GREY, _PNG_PALETTE, _PNG_ALPHA = 0, 3, 4
_JPEG_2000_STREAM, _JPEG_2000_TOP_BIT = b"\xff\x4f\xff\x51", 42
_FEW_BANDS = 16


class Window(NamedTuple):
    """A region of a file that can only be decoded whole."""

    encoded: bytes
    region: Region


Content = bytes | NDArray[Any] | Blocks | Window


def read_values(content: Content, name: str, *, is_exact: bool = False) -> Values:
    """The format is judged by content. EXIF is ignored.

    A JPEG 2000 or a PPM is stretched from its own depth to 8 or 16 bits, unless `is_exact`.
    """
    assert not isinstance(content, Window), "Only the whole file can be turned and checked."
    if isinstance(content, np.ndarray):
        return Values(content)
    with decoding(name):
        if isinstance(content, Blocks):
            return content.values()
        if content.startswith(NPY_START):
            return _read_npy(content, name)
        if content.startswith(TIFF_STARTS) and (values := read_tiff(content, name)):
            return values
        if content.startswith(PNG_START) and (values := _read_png(content, name)):
            return values
        if is_plain_webp(content):
            import imagecodecs

            pixels = imagecodecs.webp_decode(content)
            return Values(pixels, has_alpha=pixels.shape[2] == 4)
        return _read_with_pillow(content, name, is_exact)


def _read_png(encoded: bytes, name: str) -> Values | None:
    """libspng is quicker than Pillow, which also keeps only the high bytes of 16-bit colours."""
    import imagecodecs

    width, height, depth, kind = _PNG_HEADER.unpack_from(encoded)
    refuse_oversize((height, width), name)
    has_alpha = kind >= _PNG_ALPHA
    if depth == 16 and kind != _PNG_GREY:
        return Values(imagecodecs.png_decode(encoded), has_alpha=has_alpha)
    if depth == 8 and kind not in (_PNG_PALETTE, _PNG_ALPHA) and is_plain_png(encoded):
        return Values(np.atleast_3d(imagecodecs.spng_decode(encoded)), has_alpha=has_alpha)
    return None


def _read_with_pillow(encoded: bytes, name: str, is_exact: bool) -> Values:
    with opened(encoded, name) as image:
        palette, frames = None, 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        if image.mode == "P":
            swatch = image.resize((256, 1))  # It takes over the palette, with its transparency.
            swatch.putdata(range(256))
            palette = np.array(swatch.convert("RGBA" if image.has_transparency_data else "RGB"))[0]
        elif image.mode == "1":
            image = image.convert("L")
        elif image.mode not in ("L", "LA", "RGB", "RGBA", "F") and image.mode[0] != "I":
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        array: NDArray[Any] | None = None
        if image.mode == "RGB" and image.format == "JPEG" and (size := jpeg.plain_size(encoded)):
            array = jpeg.decode_reduced(encoded, size, 1, jpeg.read_header(encoded))
        elif image.format == "JPEG2000" and palette is None:
            import imagecodecs

            spare = 15 - encoded[encoded.index(_JPEG_2000_STREAM) + _JPEG_2000_TOP_BIT]
            if is_exact or 0 <= spare < 8:  # Pillow turns the brightest of deep colours black.
                array = np.atleast_3d(imagecodecs.jpeg2k_decode(encoded, planar=False))
                array <<= 0 if is_exact else spare
        elif is_exact and image.format == "PPM":
            array = _unstretched_ppm(image, encoded)
        if array is None:
            is_deep_ppm = image.format == "PPM" and image.mode == "I"
            array = np.atleast_3d(np.array(image, np.uint16 if is_deep_ppm else None))
        has_alpha = (array if palette is None else palette).shape[-1] in (2, 4)
        return Values(array, math.nan, palette, has_alpha, frames=frames)


def _unstretched_ppm(image: Any, encoded: bytes) -> NDArray[Any] | None:
    """None where Pillow keeps the values, and for one bit, which is 0 or 255 in every format."""
    coding, _, start, arguments = image.tile[0]
    if coding == "raw" or arguments[-1] == 1:
        return None
    dtype, body = ">u2" if arguments[-1] > 255 else "u1", encoded[start:]
    if coding == "ppm_plain":
        body = np.array(re.sub(rb"#.*", b"", body).split(), dtype).tobytes()
    return np.ndarray((image.height, image.width, len(image.getbands())), dtype, body)


def _read_npy(encoded: bytes, name: str) -> Values:
    refuse_oversize(measure_npy(encoded, name), name)
    try:
        return Values(checked_bands(np.load(io.BytesIO(encoded), allow_pickle=False), name))
    except ArgumentError as error:
        raise DataError(str(error)) from None


def measure_npy(encoded: bytes, name: str) -> Size:
    """From the header alone."""
    with decoding(name):
        file, headers = io.BytesIO(encoded), np.lib.format
        is_first = headers.read_magic(file) == (1, 0)
        read = headers.read_array_header_1_0 if is_first else headers.read_array_header_2_0
        height, width, *_ = read(file)[0]
        return height, width


def checked_bands(values: NDArray[Any], name: str) -> NDArray[Any]:
    """An array as [height, width, bands]."""
    if values.dtype.kind not in "biuf" or values.ndim not in (2, 3) or not values.size:
        raise ArgumentError(
            f"{name} must be numbers of the shape [height, width, bands], got {values.dtype} "
            f"{list(values.shape)}."
        )
    if values.ndim == 3 and len(values) <= _FEW_BANDS < min(values.shape[1:]):
        raise ArgumentError(
            f"{name} has the shape {list(values.shape)}, so its bands seem to come first. Put them "
            "last: np.moveaxis(image, 0, 2)."
        )
    return np.atleast_3d(values)

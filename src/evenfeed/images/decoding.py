"""From the bytes of an image file to uint8 RGB pixels."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from evenfeed.core.checks import MAX_PIXELS
from evenfeed.core.errors import DataError
from evenfeed.images import jpeg

Size = tuple[int, int]
"""(height, width) in pixels."""

Picture = tuple[NDArray[np.uint8], Size]
"""RGB pixels, which may be reduced or cut short, and the size of the whole image."""

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_LARGEST_JPEG_REDUCTION = 8
# Chroma is blended across rows, so the last ones that are decoded differ from the whole image's.
_SPARE_ROWS = 4
# Pillow's EPS plug-in would hand the file to Ghostscript, so the formats are named.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
# HEIC cannot be decoded, which is better said on reading it than passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic"}
)
_REMEDY = "Replace the file or remove its item; a Loader can go on with on_error='replace'."
_BANDS = (
    "Load the dataset with value_range=(low, high) or 'auto', and with bands=(r, g, b) if it has "
    "many bands."
)

# By EXIF orientation: whether to swap the axes, then the steps along rows and columns.
_UPRIGHT = (False, 1, 1)
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def decode_picture(
    encoded: bytes,
    name: str,
    factor: int = 1,
    depth: int | None = None,
    *,
    annotated: Size | None,
    apply_exif: bool,
) -> Picture:
    """`decode_image`, with each pixel standing for `factor` x `factor`, from the top left.

    `factor` is a power of two. For an upright JPEG the decoder does the reducing, and may leave
    out the rows below `depth`.
    """
    size = jpeg.plain_size(encoded)
    is_as_stored = size and size[0] * size[1] <= MAX_PIXELS and annotated in (None, size)
    if size and is_as_stored and not (apply_exif and _turn_of(encoded, name) != _UPRIGHT):
        if factor > 1:
            first = min(factor, _LARGEST_JPEG_REDUCTION)
            height, width = -(-size[0] // first), -(-size[1] // first)
            pixels = jpeg.decode(encoded, min_height=height, min_width=width)
            if pixels is not None and pixels.shape[:2] == (height, width):
                return shrink(pixels, factor // first), size
        else:
            rows = size[0] if depth is None else depth + _SPARE_ROWS
            pixels = jpeg.decode_top(encoded, rows) if rows < size[0] else jpeg.decode(encoded)
            if pixels is not None:
                return pixels, size
    pixels = decode_image(encoded, name, annotated=annotated, apply_exif=apply_exif)
    return shrink(pixels, factor), (pixels.shape[0], pixels.shape[1])


def shrink(pixels: NDArray[np.uint8], factor: int) -> NDArray[np.uint8]:
    factor = min(factor, MAX_PIXELS)  # Any more also leaves one pixel, but overflows in Pillow.
    return pixels if factor == 1 else np.array(Image.fromarray(pixels).reduce(factor))


def decode_image(
    encoded: bytes,
    name: str,
    *,
    annotated: Size | None,
    apply_exif: bool,
    decode: Callable[[bytes, str], NDArray[np.uint8]] | None = None,
) -> NDArray[np.uint8]:
    """uint8 [height, width, 3], with the `annotated` size if there is one.

    The format is judged by content. An EXIF quarter turn is applied if only the turned image has
    the annotated size, and ignored if only the stored one has; otherwise `apply_exif` decides.
    `decode` takes the place of the usual decoders.
    """
    pixels = jpeg.decode(encoded) if not decode and _plain_jpeg_size(encoded, name) else None
    if pixels is None:
        pixels = (decode or _decode_with_pillow)(encoded, name)
    stored = pixels.shape[:2]
    if apply_exif or annotated not in (None, stored):
        turn = _turn_of(encoded, name)
        if (annotated != stored) if _size_decides(turn[0], annotated) else apply_exif:
            pixels = np.ascontiguousarray(_turned(pixels, *turn))
    refuse_other_size((pixels.shape[0], pixels.shape[1]), annotated, name)
    return pixels


def refuse_other_size(size: Size, annotated: Size | None, name: str) -> None:
    if annotated and annotated != size:
        raise DataError(
            f"{name} is {size[1]} x {size[0]} pixels, but it is annotated as {annotated[1]} x "
            f"{annotated[0]}, so its boxes would be misplaced. Use the image that was annotated, "
            "or correct the annotated width and height."
        )


def turned(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """A view that is upright, given an EXIF orientation."""
    return _turned(pixels, *_ORIENTATIONS.get(orientation, _UPRIGHT))


def _turned(pixels: NDArray[Any], swap: bool, row_step: int, column_step: int) -> NDArray[Any]:
    return (pixels.swapaxes(0, 1) if swap else pixels)[::row_step, ::column_step]


def measure_image(encoded: bytes, name: str, *, apply_exif: bool) -> Size:
    """The size that `decode_image` gives without an annotated one, from the header alone."""
    if (not apply_exif or jpeg.is_upright(encoded)) and (size := _plain_jpeg_size(encoded, name)):
        return size
    with opened(encoded, name) as image:
        width, height = image.size
        return (width, height) if apply_exif and _orientation(image)[0] else (height, width)


def depends_on_exif(encoded: bytes, name: str, annotated: Size | None) -> bool:
    """Whether `apply_exif` makes a difference to this image."""
    turn = _turn_of(encoded, name)
    return turn != _UPRIGHT and not _size_decides(turn[0], annotated)


def annotated_as_turned(encoded: bytes, name: str, annotated: Size) -> bool | None:
    """Whether a quarter turn was applied for annotating. None unless the size shows that."""
    if not _size_decides(_turn_of(encoded, name)[0], annotated):
        return None
    stored = measure_image(encoded, name, apply_exif=False)
    return {stored: False, stored[::-1]: True}.get(annotated)


def decode_mask(encoded: bytes, name: str) -> NDArray[np.uint8]:
    """uint8 [height, width] of 0 and 1, from an image that is nonzero inside."""
    with opened(encoded, name) as image:
        return (np.atleast_3d(np.asarray(image))[..., 0] != 0).view(np.uint8)


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Quickly rather than tightly."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def suffix_for(encoded: bytes) -> str:
    """Empty for what is not an image."""
    with suppress(DataError), opened(encoded, "") as image:
        return ".jpg" if image.format in ("JPEG", "MPO") else f".{image.format}".lower()
    return ""


def refuse_oversize(size: Size, name: str) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise DataError(
            f"{name} is {size[1]} x {size[0]} pixels, over the limit of 2^28. "
            "Shrink the image or cut it into tiles."
        )


def _plain_jpeg_size(encoded: bytes, name: str) -> Size | None:
    if size := jpeg.plain_size(encoded):
        refuse_oversize(size, name)
    return size


def _size_decides(swaps_axes: bool, annotated: Size | None) -> bool:
    return swaps_axes and annotated is not None and annotated[0] != annotated[1]


def _turn_of(encoded: bytes, name: str) -> tuple[bool, int, int]:
    if jpeg.is_upright(encoded) or encoded.startswith(TIFF_STARTS):
        return _UPRIGHT
    with opened(encoded, name) as image:
        return _orientation(image)


def _decode_with_pillow(encoded: bytes, name: str) -> NDArray[np.uint8]:
    with opened(encoded, name) as image:
        if image.mode in ("I", "F") and image.format != "PPM":
            raise DataError(f"{name} has signed or 32-bit pixels, whose range is unknown. {_BANDS}")
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
            grey = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
            return np.repeat(grey[..., None], 3, axis=2)
        unpacked = image.convert("RGBA") if image.mode == "P" else image
        return np.array(unpacked.convert("RGB"))


def _orientation(image: Image.Image) -> tuple[bool, int, int]:
    """From the header alone: `getexif` would decode a whole PNG. Pillow turns TIFFs itself."""
    tags = Image.Exif()
    # Damaged tags are ignored, because the pixels can still be decoded.
    with suppress(SyntaxError, ValueError, struct.error):
        tags.load(image.info.get("exif", b""))
        return _ORIENTATIONS.get(tags.get(ExifTags.Base.Orientation, 1), _UPRIGHT)
    return _UPRIGHT


@contextmanager
def opened(encoded: bytes, name: str) -> Iterator[Image.Image]:
    try:
        Image.init()
        formats = [format for format in _PILLOW_FORMATS if format in Image.OPEN]
        with Image.open(io.BytesIO(encoded), formats=formats) as image:
            refuse_oversize((image.height, image.width), name)
            yield image
    except (DataError, MemoryError):
        raise
    except UnidentifiedImageError:
        if encoded.startswith(TIFF_STARTS):
            raise DataError(f"{name} is damaged, or is not a plain TIFF. {_BANDS}") from None
        fault = "is not an image in a known format" if encoded else "is empty"
        raise DataError(f"{name} {fault}. {_REMEDY}") from None
    except Exception as error:  # Pillow's plug-ins raise many types for a damaged file.
        raise DataError(f"{name} cannot be decoded: {error}. {_REMEDY}") from error

"""From the bytes of an image file to uint8 RGB pixels."""

import importlib
import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from evenfeed.core.checks import MAX_PIXELS
from evenfeed.core.errors import DataError
from evenfeed.images import jpeg

Size = tuple[int, int]
"""(height, width) in pixels."""

Picture = tuple[NDArray[Any], Size]
"""Contiguous [height, width, bands] of uint8 or finite float32, which may be reduced or cut short,
and the size of the whole image."""

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
NPY_START = b"\x93NUMPY"

_LARGEST_JPEG_REDUCTION = 8
# Chroma is blended across rows, so the last ones that are decoded differ from the whole image's.
_SPARE_ROWS = 4
# Pillow's EPS plug-in would hand the file to Ghostscript, so the formats are named.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypheis", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_PNG_DEPTH = 24
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"}
)
_REMEDY = "Replace the file or remove its item; a Loader can go on with on_error='replace'."
_BANDS = (
    "Load the dataset with bands='all' or a list of bands, and with dtype='float32' or "
    "value_range='auto'."
)
_TILES = "Shrink the image, or save it as a tiled TIFF and read it in parts by data.tiles(512)."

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


class Region(NamedTuple):
    """A rectangle of pixels in an upright image of the size `whole`."""

    x0: int
    y0: int
    x1: int
    y1: int
    whole: Size

    @property
    def size(self) -> Size:
        return self.y1 - self.y0, self.x1 - self.x0

    def of(self, pixels: NDArray[Any]) -> NDArray[Any]:
        return pixels[self.y0 : self.y1, self.x0 : self.x1]


def decode_picture(
    encoded: bytes,
    name: str,
    factor: int = 1,
    depth: int | None = None,
    *,
    annotated: Size | None,
    apply_exif: bool,
) -> Picture:
    """RGB as `orient` turns it, with each pixel standing for `factor` x `factor` from the top left.

    The format is judged by content. `factor` is a power of two. For a JPEG the decoder does the
    reducing, and may leave out the rows below `depth`.
    """
    if stored := _plain_jpeg_size(encoded, name):
        turn, size = _fitting_turn(encoded, name, stored, annotated, apply_exif)
        if factor == 1 and turn == _UPRIGHT:
            rows = size[0] if depth is None else depth + _SPARE_ROWS
            pixels = jpeg.decode_top(encoded, rows) if rows < size[0] else jpeg.decode(encoded)
            if pixels is not None:
                return pixels, size
        else:
            # The decoder's grid starts at the stored top left. Along a side that the turn reverses,
            # it must also end with the image, or the pixels would lie beside their annotations.
            reversed_sides = [side for side, step in zip(size, turn[1:], strict=True) if step < 0]
            first = math.gcd(factor, _LARGEST_JPEG_REDUCTION, *reversed_sides)
            height, width = -(-stored[0] // first), -(-stored[1] // first)
            pixels = jpeg.decode(encoded, min_height=height, min_width=width)
            if pixels is not None and pixels.shape[:2] == (height, width):
                return shrink(_turned(pixels, *turn), factor // first), size
    pixels = orient(_decode_rgb(encoded, name), encoded, name, annotated, apply_exif)
    return shrink(pixels, factor), (pixels.shape[0], pixels.shape[1])


def orient(
    pixels: NDArray[Any], encoded: bytes, name: str, annotated: Size | None, apply_exif: bool
) -> NDArray[Any]:
    """A file's pixels with the `annotated` size, if there is one.

    An EXIF quarter turn is applied if only the turned image has the annotated size, and ignored if
    only the stored one has; otherwise `apply_exif` decides.
    """
    stored = pixels.shape[0], pixels.shape[1]
    return _turned(pixels, *_fitting_turn(encoded, name, stored, annotated, apply_exif)[0])


def shrink(pixels: NDArray[Any], factor: int) -> NDArray[Any]:
    """The mean of each `factor` x `factor` pixels."""
    if factor == 1:
        return pixels
    factor = min(factor, MAX_PIXELS)  # Any more also leaves one pixel, but overflows in Pillow.
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return np.array(Image.fromarray(pixels).reduce(factor))
    bands = np.moveaxis(pixels, 2, 0)
    return np.dstack([Image.fromarray(band.copy()).reduce(factor) for band in bands])


def cut(pixels: NDArray[Any], region: Region | None, factor: int = 1) -> NDArray[Any]:
    """A copy of the region, reduced from its own top left. No region stands for all the pixels."""
    return shrink(region.of(pixels).copy() if region else pixels, factor)


def refuse_other_size(size: Size, annotated: Size | None, name: str) -> None:
    if annotated and annotated != size:
        raise DataError(
            f"{name} is {size[1]} x {size[0]} pixels, but it is annotated as {annotated[1]} x "
            f"{annotated[0]}, so its boxes would be misplaced. Use the image that was annotated, "
            "or correct the annotated width and height."
        )


def turned(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """[height, width, bands] made upright, given an EXIF orientation."""
    return _turned(pixels, *_ORIENTATIONS.get(orientation, _UPRIGHT))


def _turned(pixels: NDArray[Any], swap: bool, row_step: int, column_step: int) -> NDArray[Any]:
    if (swap, row_step, column_step) == _UPRIGHT:
        return pixels
    view = (pixels.swapaxes(0, 1) if swap else pixels)[::row_step, ::column_step]
    upright = np.empty(view.shape, view.dtype)
    for band in range(view.shape[2]):  # NumPy takes four times as long to copy pixel by pixel.
        upright[..., band] = view[..., band]
    return upright


def measure_image(encoded: bytes, name: str, *, apply_exif: bool) -> Size:
    """The size that `decode_picture` gives without an annotated one, from the header alone."""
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
        raise DataError(f"{name} is {size[1]} x {size[0]} pixels, over the limit of 2^28. {_TILES}")


def _plain_jpeg_size(encoded: bytes, name: str) -> Size | None:
    if size := jpeg.plain_size(encoded):
        refuse_oversize(size, name)
    return size


def _size_decides(swaps_axes: bool, annotated: Size | None) -> bool:
    return swaps_axes and annotated is not None and annotated[0] != annotated[1]


def _fitting_turn(
    encoded: bytes, name: str, stored: Size, annotated: Size | None, apply_exif: bool
) -> tuple[tuple[bool, int, int], Size]:
    """The turn that `orient` makes, and the size after it."""
    turn = _UPRIGHT
    if apply_exif or annotated not in (None, stored):
        tagged = _turn_of(encoded, name)
        if (annotated != stored) if _size_decides(tagged[0], annotated) else apply_exif:
            turn = tagged
    size = stored[::-1] if turn[0] else stored
    if annotated != size:
        refuse_other_size(size, annotated, name)
    return turn, size


def _turn_of(encoded: bytes, name: str) -> tuple[bool, int, int]:
    if jpeg.is_upright(encoded) or encoded.startswith((*TIFF_STARTS, NPY_START)):
        return _UPRIGHT
    with opened(encoded, name) as image:
        return _orientation(image)


def _decode_rgb(encoded: bytes, name: str) -> NDArray[np.uint8]:
    with opened(encoded, name) as image:
        if image.mode in ("I", "F") and image.format != "PPM":
            raise DataError(f"{name} has signed or 32-bit pixels, whose range is unknown. {_BANDS}")
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
            pixels = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
        elif image.mode in ("L", "RGB", "RGBA"):
            pixels = pixels_of(image, encoded)
        else:
            pixels = np.array(image.convert("RGBA" if image.mode == "P" else "RGB"))
    if pixels.shape[2:] == (3,):
        return pixels
    return np.dstack([pixels] * 3 if pixels.ndim == 2 else [pixels[..., n] for n in range(3)])


def pixels_of(image: Image.Image, encoded: bytes) -> NDArray[Any]:
    """`np.array(image)`, by a quicker decoder where there is one. It is not for palettes."""
    pixels = None
    if image.format == "JPEG" and image.mode == "RGB":
        pixels = jpeg.decode(encoded)
    elif image.format in ("PNG", "WEBP") and not getattr(image, "is_animated", False):
        import imagecodecs

        # Pillow then reads what these do not, or says what is wrong with the file.
        with suppress(imagecodecs.SpngError, imagecodecs.WebpError, ValueError):
            if image.format == "WEBP":
                pixels = imagecodecs.webp_decode(encoded, hasalpha=image.mode == "RGBA")
            elif encoded[_PNG_DEPTH] == 8:
                pixels = imagecodecs.spng_decode(encoded)
    return np.array(image) if pixels is None else pixels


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
    with decoding(name):
        if is_heif := encoded.startswith(_HEIF_BRANDS, 4):
            with suppress(ImportError):
                importlib.import_module("pi_heif").register_heif_opener()
        Image.init()
        formats = [format for format in _PILLOW_FORMATS if format in Image.OPEN]
        try:
            image = Image.open(io.BytesIO(encoded), formats=formats)
        except Image.DecompressionBombError as error:
            raise DataError(f"{name} is too large to decode whole: {error} {_TILES}") from None
        except UnidentifiedImageError:
            if encoded.startswith(TIFF_STARTS):
                raise DataError(f"{name} is damaged, or is not a plain TIFF. {_BANDS}") from None
            if is_heif and "HEIF" not in formats:
                raise DataError(f"{name} is HEIC. To read it, run pip install pi-heif.") from None
            fault = "is not an image in a known format" if encoded else "is empty"
            raise DataError(f"{name} {fault}. {_REMEDY}") from None
        with image:
            refuse_oversize((image.height, image.width), name)
            yield image


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Decoders raise many types for a damaged file. This makes a `DataError` of them all."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"{name} cannot be decoded: {error}. {_REMEDY}") from error

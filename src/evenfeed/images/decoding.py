"""What all decoders share: sizes and regions, EXIF, reducing, limits, and opening with Pillow."""

import importlib
import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from evenfeed.core.checks import MAX_PIXELS
from evenfeed.core.errors import DataError, MissingPackageError
from evenfeed.images import jpeg

Size = tuple[int, int]
"""(height, width) in pixels."""

Picture = tuple[NDArray[Any], Size]
"""Contiguous [height, width, bands] of uint8 or finite float32, which may be reduced or cut short,
and the size of the whole image."""

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_START, NPY_START = b"\x89PNG\r\n\x1a\n", b"\x93NUMPY"
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"}
)
UPRIGHT = 1
# By EXIF orientation: whether to swap the axes, then the steps along rows and columns.
TURNS = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}

# Pillow's EPS plug-in would hand the file to Ghostscript, so the formats are named.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypheis", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_WEBP_FLAGS, _WEBP_EXIF_OR_FRAMES = 20, 0x0A
_REMEDY = "Replace the file or remove its item; a Loader can go on with on_error='replace'."
_TILES = (
    "Shrink the image, or read it in parts with data.tiles(512), for which it must be a TIFF of "
    "small tiles or strips."
)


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

    def of(self, pixels: NDArray[Any], shown: "Region | None" = None) -> NDArray[Any]:
        """Its part of the pixels, which are those of the whole image or of the region `shown`."""
        left, top = shown[:2] if shown else (0, 0)
        return pixels[self.y0 - top : self.y1 - top, self.x0 - left : self.x1 - left]

    def shared_with(self, other: "Region") -> "Region":
        x0, y0 = max(self.x0, other.x0), max(self.y0, other.y0)
        return Region(x0, y0, min(self.x1, other.x1), min(self.y1, other.y1), self.whole)


class Values(NamedTuple):
    """What a file holds, at its own depth.

    Attributes:
        array: [height, width, bands]. The bands of several `pages` follow each other.
        palette: uint8 [256, 3 or 4], if the array has its indices.
        has_alpha: The last band, or the palette's, is opacity.
        frames: Those of an animation, of which only the first was read.
        is_inverted: The array is as a viewer shows it, and the file's writer was given its inverse.
    """

    array: NDArray[Any]
    no_data: float = np.nan
    palette: NDArray[np.uint8] | None = None
    has_alpha: bool = False
    pages: int = 1
    frames: int = 1
    is_inverted: bool = False


def shrink(pixels: NDArray[Any], factor: int) -> NDArray[Any]:
    """The mean of each `factor` x `factor` pixels, from the top left."""
    if factor == 1:
        return pixels
    factor = min(factor, MAX_PIXELS)  # Any more also leaves one pixel, but overflows in Pillow.
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return np.array(Image.fromarray(pixels).reduce(factor))
    bands = (Image.fromarray(band.copy()) for band in np.moveaxis(pixels, 2, 0))
    return np.dstack([np.asarray(band.reduce(factor)) for band in bands])


def cut(pixels: NDArray[Any], region: Region, factor: int = 1) -> NDArray[Any]:
    """A copy of the region, reduced from its own top left."""
    return shrink(region.of(pixels).copy(), factor)


def take_bands(pixels: NDArray[Any], bands: Sequence[int]) -> NDArray[Any]:
    """A contiguous copy. NumPy's own indexing goes pixel by pixel, and takes four times as long."""
    taken = np.empty((*pixels.shape[:2], len(bands)), pixels.dtype)
    for place, band in enumerate(bands):
        taken[..., place] = pixels[..., band]
    return taken


def turned(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """[height, width, bands] made upright, given an EXIF orientation."""
    if orientation == UPRIGHT:
        return pixels
    swaps, row_step, column_step = TURNS[orientation]
    view = (pixels.swapaxes(0, 1) if swaps else pixels)[::row_step, ::column_step]
    return take_bands(view, range(view.shape[2]))


def turned_size(size: Size, orientation: int) -> Size:
    return size[::-1] if TURNS[orientation][0] else size


def orientation_of(encoded: bytes, name: str) -> int:
    """The EXIF orientation, from the header alone. A TIFF's own is applied when it is read."""
    is_untagged = is_plain_png(encoded) or jpeg.is_upright(encoded) or is_plain_webp(encoded)
    if is_untagged or encoded.startswith((*TIFF_STARTS, NPY_START)):
        return UPRIGHT
    with opened(encoded, name) as image:
        return tagged_orientation(image)


def tagged_orientation(image: Image.Image) -> int:
    """Damaged tags are ignored, because the pixels can still be decoded."""
    with suppress(SyntaxError, ValueError, struct.error):
        tags = Image.Exif()
        tags.load(image.info.get("exif", b""))  # `getexif` would decode a whole PNG.
        if (orientation := tags.get(ExifTags.Base.Orientation)) in TURNS:
            return int(orientation)
    return UPRIGHT


def size_decides(orientation: int, annotated: Size | None) -> bool:
    """Whether the annotated size shows if the orientation was applied for annotating."""
    return annotated is not None and turned_size(annotated, orientation) != annotated


def depends_on_exif(encoded: bytes, name: str, annotated: Size | None) -> bool:
    """Whether `exif=` makes a difference to this image."""
    orientation = orientation_of(encoded, name)
    return orientation != UPRIGHT and not size_decides(orientation, annotated)


def measure_image(encoded: bytes, name: str, *, apply_exif: bool) -> Size:
    """From the header alone."""
    if not (size := jpeg.plain_size(encoded)):
        with opened(encoded, name) as image:
            size = image.height, image.width
    refuse_oversize(size, name)
    return turned_size(size, orientation_of(encoded, name)) if apply_exif else size


def is_plain_png(encoded: bytes) -> bool:
    """Whether it surely has no EXIF and one frame. Asking Pillow costs ten small decodes."""
    if not encoded.startswith(PNG_START):
        return False
    head = encoded[: encoded.find(b"IDAT") + 1].lower()
    return bool(head) and b"exif" not in head and b"actl" not in head


def is_plain_webp(encoded: bytes) -> bool:
    """As `is_plain_png`. Only the extended form, VP8X, can have either."""
    if not encoded.startswith(b"WEBPVP8", 8) or len(encoded) <= _WEBP_FLAGS:
        return False
    return not (encoded.startswith(b"VP8X", 12) and encoded[_WEBP_FLAGS] & _WEBP_EXIF_OR_FRAMES)


def decode_mask(encoded: bytes, name: str) -> NDArray[np.uint8]:
    """uint8 [height, width] of 0 and 1, from an image that is nonzero inside."""
    with opened(encoded, name) as image:
        pixels = np.atleast_3d(np.asarray(image))
    is_inside = pixels[..., :3].any(axis=2) if pixels.shape[2] > 2 else pixels[..., 0] != 0
    return np.asarray(is_inside).view(np.uint8)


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


def refuse_other_size(size: Size, annotated: Size | None, name: str) -> None:
    if annotated and annotated != size:
        raise DataError(
            f"{name} is {size[1]} x {size[0]} pixels, but it is annotated as {annotated[1]} x "
            f"{annotated[0]}, so its boxes would be misplaced. Use the image that was annotated, "
            "or correct the annotated width and height."
        )


@contextmanager
def opened(encoded: bytes, name: str) -> Iterator[Image.Image]:
    if encoded.startswith(_HEIF_BRANDS, 4) and b"avif" not in encoded[:32]:
        try:
            importlib.import_module("pi_heif").register_heif_opener()
        except ImportError:
            if "HEIF" not in Image.OPEN:  # Another plug-in, such as pillow-heif, does as well.
                raise MissingPackageError(f"{name} is HEIC. Run pip install pi-heif.") from None
    with decoding(name):
        Image.init()
        formats = [format for format in _PILLOW_FORMATS if format in Image.OPEN]
        try:
            image = Image.open(io.BytesIO(encoded), formats=formats)
        except Image.DecompressionBombError as error:
            raise DataError(f"{name} is too large to decode whole: {error} {_TILES}") from None
        except UnidentifiedImageError:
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
    except (DataError, MemoryError, MissingPackageError):
        raise
    except Exception as error:
        raise DataError(f"{name} cannot be decoded: {error}. {_REMEDY}") from error

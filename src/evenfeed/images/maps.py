"""Image files whose pixels are codes for classes: grey values, palette indices or colours."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evenfeed.core.errors import DataError
from evenfeed.images import jpeg
from evenfeed.images.bands import is_blank_but_alpha
from evenfeed.images.decoding import Size
from evenfeed.images.stored import DecodeRule
from evenfeed.images.stores import ImageList, ImageStore
from evenfeed.images.tiff import Blocks
from evenfeed.images.values import Content, Window, read_values

NO_CODE = -(2**40)
"""The value of a colour that is not grey, and the colour of a value that is not from 0 to 255."""

_GREY, _CHANNELS = 0x010101, (2**16, 2**8, 1)
_GREYS = np.arange(256) * _GREY
_FEW_COLOURS = 4096
_FLAT = 0.85
_WIDE_NO_DATA = np.array([2**32 - 1, 2**63 - 1, 2**64 - 1], np.uint64)


class Codes(NamedTuple):
    """A map's pixels as numbers. Where `palette` is given they are indices into it, and else
    values or, if `are_colours`, colours as 0xBBGGRR."""

    pixels: NDArray[np.uint8] | NDArray[np.int32]
    palette: NDArray[np.int64] | None = None
    are_colours: bool = False


def tally(content: Content, name: str) -> tuple[Size, NDArray[np.int64]]:
    """The map's size, and [codes, 3] of each code's value, colour as 0xRRGGBB, and pixels."""
    pixels, palette = _read_map(content, name)
    if palette is not None:
        histogram = np.array(Image.fromarray(pixels).histogram())
        values = histogram.nonzero()[0]
        colours, counts = palette[values], histogram[values]
    elif pixels.ndim == 2:
        values, counts = np.unique(pixels, return_counts=True)
        colours = colours_of(values.astype(np.int64))
    elif listed := Image.fromarray(pixels).getcolors(_FEW_COLOURS):
        counts, channels = map(np.array, zip(*listed, strict=True))
        values = values_of(colours := channels @ _CHANNELS)
    else:
        raise DataError(
            f"{name} has over {_FEW_COLOURS:,} colours, so it is a photo or a smoothed mask. "
            "Give masks= the folder of the label maps, and resize those by nearest neighbour."
        )
    return (len(pixels), pixels.shape[1]), np.stack([values, colours, counts], axis=1)


def read_codes(content: Content, name: str) -> Codes:
    if isinstance(content, Window):
        whole = read_codes(content.encoded, name)
        return whole._replace(pixels=content.region.of(whole.pixels).copy())
    pixels, palette = _read_map(content, name)
    if pixels.ndim == 2:
        return Codes(pixels, palette)
    # Each word is read from a pixel's three bytes and the next one.
    padded = np.append(pixels, np.uint8(0))
    words = np.ndarray(pixels.shape[:2], "<i4", padded, strides=pixels.strides[:2])
    return Codes(words & 0xFFFFFF, are_colours=True)


def solid_pixels(pixels: NDArray[Any]) -> NDArray[Any]:
    """The values that fill a square of 3 x 3, as those of a region do and those of an edge not."""
    corner, others = pixels[1:, 1:], (pixels[:-1, 1:], pixels[1:, :-1], pixels[:-1, :-1])
    is_same = np.logical_and.reduce([corner == each for each in others])
    return corner[1:, 1:][is_same[1:, 1:] & is_same[:-1, 1:] & is_same[1:, :-1] & is_same[:-1, :-1]]


def solid_colours(files: ImageStore, item: int) -> set[int]:
    """Those of its `solid_pixels`. Greys are 0xRRGGBB, and other codes are merely distinct."""
    found: set[int] = set()
    for part in files.parts(item):
        pixels, palette, are_colours = read_codes(part.content, part.name)
        solid = solid_pixels(pixels)
        codes = np.unique(np.append(solid[:1], solid[1:][solid[1:] != solid[:-1]])).astype(np.int64)
        colours = palette[codes] if palette is not None else codes if are_colours else codes * _GREY
        found.update(colours.tolist())
    return found


def is_flat(file: str) -> bool:
    """Whether the image consists of areas of one value, as a map does and a photo does not."""
    with suppress(DataError):
        files = ImageList([file], DecodeRule())
        parts = [read_values(part.content, file).array for part in files.parts(0, 1)]
        is_same = np.concatenate([(p[:, 1:] == p[:, :-1]).all(axis=2).ravel() for p in parts])
        return bool(is_same.sum() >= _FLAT * is_same.size)
    return False


def values_of(colours: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.where(colours % _GREY == 0, colours // _GREY, NO_CODE)


def colours_of(values: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.where((values >= 0) & (values < 256), values * _GREY, NO_CODE)


def _read_map(content: Content, name: str) -> tuple[NDArray[Any], NDArray[np.int64] | None]:
    """Contiguous bytes [height, width] with the colour of each of the 256, or else int32 values
    [height, width] or colours [height, width, 3]. Alpha counts only if nothing else shows."""
    if isinstance(content, np.ndarray):
        return _whole_numbers(content, np.nan, name), None
    if isinstance(content, bytes) and content.startswith(jpeg.START):
        raise DataError(
            f"{name} is a mask saved as JPEG, which blurs the values at every edge. Export the "
            "masks again as PNG."
        )
    values = read_values(content, name, is_exact=True)
    array, count = ~values.array if values.is_inverted else values.array, values.array.shape[2]
    # Tools copy a photo's tag of 0 or 255 to maps in which those are classes.
    no_data = np.nan if values.no_data in (0, 255) or values.palette is not None else values.no_data
    if count == 1 and (array.dtype != np.uint8 or no_data > 0):
        return _whole_numbers(array[..., 0], no_data, name), None
    is_alpha = values.palette is None and is_blank_but_alpha(values) and not array[..., -1].all()
    # One part of a map cannot show whether its other parts are drawn in alpha too.
    is_part = isinstance(content, Blocks)
    is_unclear = (is_part and array[..., -1].any()) if is_alpha else _has_fourth_class(array)
    is_plain = values.pages == 1 and (count - values.has_alpha == 1 or count in (1, 3, 4))
    if is_unclear or not is_plain or array.dtype.name not in ("uint8", "uint16"):
        raise DataError(
            f"{name} has {count} bands of {array.dtype}, which show no one class for each pixel. "
            "Save the map as one band of class numbers."
        )
    array = array[..., -1] if is_alpha else array[..., 0] if count < 3 else array[..., :3]
    array = np.ascontiguousarray(_as_bytes(array, name) if array.itemsize > 1 else array)
    if array.ndim == 3:
        return array, None
    return array, _GREYS if values.palette is None else values.palette[:, :3] @ _CHANNELS


def _has_fourth_class(array: NDArray[Any]) -> bool:
    """Whether a fourth band alone tells some pixels from the background, as in one-hot maps."""
    if array.shape[2] != 4 or array.dtype != np.uint8:
        return False
    words = np.ascontiguousarray(array).view("<u4")
    fourth, colour = divmod(int(words.max()), 2**24)
    return bool(fourth and not colour and not words.min())


def _as_bytes(values: NDArray[np.uint16], name: str) -> NDArray[np.uint8]:
    """Tools save a byte in 16 bits either as the same number, or stretched to the whole range."""
    if values.max() < 256:
        return values.astype(np.uint8)
    if ((values > 0) & (values < 256)).any():
        raise DataError(
            f"{name} has several bands of 16 bits, with more values than a colour can have. Save "
            "the map as one band of class numbers."
        )
    return (values >> 8).astype(np.uint8)


def _whole_numbers(values: NDArray[Any], no_data: float, name: str) -> NDArray[np.int32]:
    """No data, which NaN and a wide type's extremes mark too, becomes -1."""
    if no_data > 0:
        values = np.where(values == no_data, np.int8(-1), values)
    if values.dtype.kind == "f":
        values = np.where(abs(values) < 2**31, values, -1)
        if (values != np.rint(values)).any():
            raise DataError(f"{name} has values that are not whole numbers. Save class numbers.")
    elif not np.can_cast(values.dtype, np.int32) and (values >> 31).any():
        values = np.where((values < 0) | np.isin(values, _WIDE_NO_DATA), np.int8(-1), values)
        if (largest := int(values.max())) >= 2**31:
            raise DataError(f"{name} has the value {largest:,}. Save class numbers below 2^31.")
    return np.ascontiguousarray(values, np.int32)

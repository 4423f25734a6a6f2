"""Image files whose pixels are codes for classes: grey values, palette indices or colours."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evenfeed.core.errors import DataError
from evenfeed.images.decoding import NPY_START, Size, opened
from evenfeed.images.stored import DecodeRule
from evenfeed.images.stores import ImageList
from evenfeed.images.tiff import Blocks
from evenfeed.images.values import Content, Window, read_values

NO_CODE = -(2**40)
"""The value of a colour that is not grey, and the colour of a value that is not from 0 to 255."""

_GREY = 0x010101
_FEW_COLOURS = 4096
_FLAT = 0.85


class Codes(NamedTuple):
    """A map's pixels as numbers. Where `palette` is given they are indices into it, and else
    values or, if `are_colours`, colours as 0xBBGGRR."""

    pixels: NDArray[np.uint8] | NDArray[np.int32]
    palette: NDArray[np.int64] | None = None
    are_colours: bool = False


def tally(content: Content, name: str) -> tuple[Size, NDArray[np.int64]]:
    """The map's size, and [codes, 3] of each code's value, colour as 0xRRGGBB, and pixels."""
    with _as_map(content, name) as image:
        if isinstance(image, np.ndarray):
            return _tally_of_values(image)
        size = image.height, image.width
        if image.mode in ("L", "P"):
            counts = np.array(image.histogram())
            values = counts.nonzero()[0]
            return size, np.stack([values, _palette(image)[values], counts[values]], axis=1)
        listed = image.getcolors(_FEW_COLOURS)
        if listed is None:
            raise DataError(
                f"{name} has over {_FEW_COLOURS:,} colours, so it is a photo or a smoothed mask. "
                "Give masks= the folder of the label maps, and resize those by nearest neighbour."
            )
        totals, channels = zip(*listed, strict=True)
        colours = np.array(channels) @ (2**16, 2**8, 1)
        return size, np.stack([values_of(colours), colours, totals], axis=1)


def read_codes(content: Content, name: str) -> Codes:
    if isinstance(content, Window):
        whole = read_codes(content.encoded, name)
        return whole._replace(pixels=content.region.of(whole.pixels).copy())
    with _as_map(content, name) as image:
        if isinstance(image, np.ndarray):
            return Codes(np.ascontiguousarray(image, np.int32))
        if image.mode in ("L", "P"):
            return Codes(np.asarray(image), _palette(image))
        words = np.frombuffer(image.tobytes("raw", "RGBX"), "<i4") & 0xFFFFFF
        return Codes(words.reshape(image.height, image.width), are_colours=True)


def solid_pixels(pixels: NDArray[Any]) -> NDArray[Any]:
    """The values that fill a square of 3 x 3, as those of a region do and those of an edge not."""
    corner, others = pixels[1:, 1:], (pixels[:-1, 1:], pixels[1:, :-1], pixels[:-1, :-1])
    is_same = np.logical_and.reduce([corner == each for each in others])
    return corner[1:, 1:][is_same[1:, 1:] & is_same[:-1, 1:] & is_same[1:, :-1] & is_same[:-1, :-1]]


def solid_colours(content: Content, name: str) -> set[int]:
    """Those of its `solid_pixels`. Greys are 0xRRGGBB, and other codes are merely distinct."""
    pixels, palette, are_colours = read_codes(content, name)
    codes = np.unique(solid_pixels(pixels)).astype(np.int64)
    colours = palette[codes] if palette is not None else codes if are_colours else codes * _GREY
    return set(colours.tolist())


def is_flat(file: str) -> bool:
    """Whether the image consists of areas of one value, as a map does and a photo does not."""
    with suppress(DataError):
        parts = ImageList([file], DecodeRule()).samples(0, 1)
        pixels = np.concatenate([read_values(part.content, file).array for part in parts])
        is_same = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
        return is_same.sum() >= _FLAT * is_same.size
    return False


def values_of(colours: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.where(colours % _GREY == 0, colours // _GREY, NO_CODE)


def colours_of(values: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.where((values >= 0) & (values < 256), values * _GREY, NO_CODE)


@contextmanager
def _as_map(content: Content, name: str) -> Iterator[Image.Image | NDArray[Any]]:
    """An image of the mode L, P or RGB, or else whole numbers [height, width]."""
    if isinstance(content, np.ndarray):
        yield content
    elif isinstance(content, Blocks):
        yield _of_values(content.values(name), content.layout.palette, name)
    elif isinstance(content, bytes) and not content.startswith(NPY_START):
        with opened(content, name) as stored:
            image = _plain(stored, name)
            yield image if image.mode in ("L", "P", "RGB") else _whole(np.asarray(image), name)
    else:
        yield _of_values(read_values(content, name).array, None, name)


def _of_values(
    values: NDArray[Any], palette: NDArray[np.uint8] | None, name: str
) -> Image.Image | NDArray[Any]:
    count = values.shape[2]
    if count == 1 and values.dtype != np.uint8:
        return _whole(values[..., 0], name)
    if values.dtype == np.uint8 and count <= 4:
        image = Image.fromarray(values[..., 0] if count == 1 else values)
        if palette is not None:
            image.putpalette(palette.tobytes())
        # One part of a map cannot show whether its other parts are drawn in alpha too.
        if not (_is_only_alpha(image) and values[..., -1].any()):
            return image.convert({"RGBA": "RGB", "LA": "L"}.get(image.mode, image.mode))
    raise DataError(
        f"{name} has {count} bands of {values.dtype}, and its classes are not in the first one or "
        "three. Save the map as one band of class numbers."
    )


def _is_only_alpha(image: Image.Image) -> bool:
    if image.mode not in ("RGBA", "LA"):
        return False
    *colours, (min_alpha, _) = cast(tuple[tuple[int, int], ...], image.getextrema())
    return min_alpha == 0 and all(low == high for low, high in colours)


def _plain(image: Image.Image, name: str) -> Image.Image:
    """With black and white as 0 and 255, and without alpha, unless only that shows anything."""
    if image.format in ("JPEG", "MPO"):
        raise DataError(
            f"{name} is a mask saved as JPEG, which blurs the values at every edge. Export the "
            "masks again as PNG."
        )
    if image.mode in ("L", "P", "RGB", "F") or image.mode.startswith("I"):
        return image
    if _is_only_alpha(image):
        return image.getchannel("A")
    return image.convert("L" if image.mode in ("1", "LA") else "RGB")


def _palette(image: Image.Image) -> NDArray[np.int64]:
    """The colour of each of the 256 values."""
    if image.mode == "L":
        return np.arange(256) * _GREY
    channels, listed = np.zeros(768, np.int64), image.getpalette() or []
    channels[: len(listed)] = listed
    return channels.reshape(256, 3) @ (2**16, 2**8, 1)


def _whole(values: NDArray[Any], name: str) -> NDArray[np.int32]:
    if values.dtype.kind == "f" and not ((values == np.rint(values)) & (abs(values) < 2**31)).all():
        raise DataError(f"{name} has values that are not whole numbers. Save the classes' numbers.")
    return values.astype(np.int32)


def _tally_of_values(pixels: NDArray[Any]) -> tuple[Size, NDArray[np.int64]]:
    values, counts = np.unique(pixels, return_counts=True)
    values = values.astype(np.int64)
    cells = np.stack([values, colours_of(values), counts], axis=1)
    return (pixels.shape[0], pixels.shape[1]), cells

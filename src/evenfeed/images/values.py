"""From a file to its values, with all its bands and at its own depth."""

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.images.decoding import (
    NPY_START,
    TIFF_STARTS,
    Region,
    Size,
    decoding,
    opened,
    pixels_of,
)
from evenfeed.images.tiff import Blocks, read_tiff

_PNG_START, _PNG_DEPTH, _PNG_IS_COLOUR = b"\x89PNG", 24, 25
_PLAIN_MODES = ("L", "RGB", "RGBA", "I", "F")
_FEW_BANDS = 16


class Window(NamedTuple):
    """A region of a file that can only be decoded whole."""

    encoded: bytes
    region: Region


Content = bytes | NDArray[Any] | Blocks | Window


class Values(NamedTuple):
    array: NDArray[Any]
    """[height, width, bands]"""
    no_data: float = np.nan


def read_values(content: Content, name: str, as_rgb: bool = True) -> Values:
    """With `as_rgb`, grey with alpha has the four bands of RGBA, and otherwise its own two."""
    assert not isinstance(content, Window), "Only the whole file can be turned and checked."
    if isinstance(content, np.ndarray):
        return Values(content)
    if isinstance(content, Blocks):
        values, palette = content.values(name), content.layout.palette
        if palette is None:
            return Values(values, content.layout.no_data)
        return Values(palette[values[..., 0]])
    if content.startswith(NPY_START):
        try:
            return Values(checked_bands(read_npy(content, name), name))
        except ArgumentError as error:
            raise DataError(str(error)) from None
    if content.startswith(TIFF_STARTS) and (found := read_tiff(content, name)):
        return Values(*found)
    with opened(content, name) as image:
        if is_deep_colour_png(content):  # Pillow keeps only the high bytes of these.
            import imagecodecs

            return Values(imagecodecs.png_decode(content))
        is_plain = image.mode in _PLAIN_MODES or image.mode.startswith("I;")
        if is_plain or (image.mode == "LA" and not as_rgb):
            return Values(np.atleast_3d(pixels_of(image, content)))
        return Values(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))


def read_npy(encoded: bytes, name: str) -> NDArray[Any]:
    with decoding(name):
        return np.load(io.BytesIO(encoded), allow_pickle=False)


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


def is_deep_colour_png(encoded: bytes) -> bool:
    return (
        encoded.startswith(_PNG_START) and encoded[_PNG_DEPTH] == 16 and encoded[_PNG_IS_COLOUR] > 0
    )

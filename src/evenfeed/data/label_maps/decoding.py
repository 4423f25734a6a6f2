"""From a map's codes to dense classes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.core.kernels import kernel, subkernel
from evenfeed.data.label_maps.coding import UNKNOWN, Coding
from evenfeed.images.maps import NO_CODE, colours_of, read_codes, values_of
from evenfeed.images.values import Content

_INDICES = np.arange(256)


def decode_map(content: Content, name: str, coding: Coding) -> NDArray[np.int16]:
    """[height, width] of dense classes, and -1 for void."""
    pixels, palette, are_colours = read_codes(content, name)
    codes, labels = coding.codes, coding.labels
    if palette is not None:
        codes, labels = _INDICES, coding.labels_of(_INDICES, palette)
    elif are_colours:
        colours = codes if coding.is_by_colour else colours_of(codes)
        swapped = (colours & 0xFF) << 16 | colours & 0xFF00 | colours >> 16
        codes = np.where((colours >= 0) & (colours < 2**24), swapped, NO_CODE)
    elif coding.is_by_colour:
        codes = values_of(codes)
    order, classes = codes.argsort(), np.empty(pixels.shape, np.int16)
    flat = pixels.reshape(-1)
    flat.flags.writeable = False  # The kernel then compiles once for each dtype.
    look_up: Callable[..., int] = _look_up_bytes if flat.dtype == np.uint8 else _look_up
    if unknown := look_up(classes.reshape(-1), flat, codes[order], labels[order]):
        raise DataError(
            f"{name} has changed since it was loaded: {unknown:,} pixel(s) are of no class. Load "
            "the dataset again."
        )
    return classes


@kernel
def _look_up(
    classes: NDArray[np.int16],
    pixels: NDArray[Any],
    codes: NDArray[np.int64],
    labels: NDArray[np.int16],
) -> int:
    """Returns how many pixels have none of the sorted `codes`."""
    unknown, code, label = 0, np.int64(pixels[0]), _label_of(np.int64(pixels[0]), codes, labels)
    for n in range(len(pixels)):
        if pixels[n] != code:
            code = np.int64(pixels[n])
            label = _label_of(code, codes, labels)
        classes[n] = label
        unknown += label == UNKNOWN
    return unknown


@kernel
def _look_up_bytes(
    classes: NDArray[np.int16],
    pixels: NDArray[np.uint8],
    codes: NDArray[np.int64],
    labels: NDArray[np.int16],
) -> int:
    """The same through a table, which has no branch to mispredict at each edge."""
    table, unknown = np.empty(256, np.int16), 0
    for code in range(256):
        table[code] = _label_of(np.int64(code), codes, labels)
    for n in range(len(pixels)):
        classes[n] = table[pixels[n]]
    for n in range(len(classes)):
        unknown += classes[n] == UNKNOWN
    return unknown


@subkernel
def _label_of(code: np.int64, codes: NDArray[np.int64], labels: NDArray[np.int16]) -> np.int16:
    low, high = 0, len(codes) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if codes[middle] < code else (low, middle)
    return np.int16(labels[low] if codes[low] == code else UNKNOWN)

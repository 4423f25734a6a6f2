"""Noticing that 8-bit RGB lacks most of what a file shows, and judging that for a dataset."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evenfeed.core.errors import DataError
from evenfeed.images.decoding import opened
from evenfeed.images.values import is_deep_colour_png

_SAMPLES_TAG, _BITS_TAG = 277, 258
_FEW_LEVELS = 32
"""An image that is left with fewer of the 256 levels has lost most of what its file shows."""
_SEVERAL = 3


class Loss(NamedTuple):
    kind: str
    fault: str = ""
    remedy: str = ""


FLAT = Loss(
    "flat",
    "has 16 bits but uses little of their range, so it comes out almost flat",
    "Give value_range=(low, high) or value_range='auto', or keep the values with dtype='float32'.",
)
ALPHA = Loss("alpha", "is drawn only in its alpha channel", "Show that with bands=(3, 3, 3).")
FULL_RANGE = Loss("none")
"""A 16-bit image that loses nothing. It shows that a flat one beside it is merely dark."""


def is_flat(pixels: NDArray[np.uint8]) -> bool:
    return bool(np.ptp(pixels) < _FEW_LEVELS)


def loss_of_depth(pixels: NDArray[np.uint8], values: NDArray[Any]) -> Loss | None:
    """What became of `values`, which were scaled by the whole range of their type."""
    if values.dtype.name != "uint16":
        return None
    return FULL_RANGE if not is_flat(pixels) else FLAT if np.ptp(values) else None


def loss_in(encoded: bytes, name: str, pixels: NDArray[np.uint8]) -> Loss | None:
    """What became of the file in `pixels`. It is None for a plain 8-bit image."""
    with suppress(DataError), opened(encoded, name) as image:
        tags = getattr(image, "tag_v2", {})
        bands, pages = tags.get(_SAMPLES_TAG, 0), getattr(image, "n_frames", 1)
        if bands > max(len(image.getbands()), 4) or _has_pages(image, pages):
            kind = "bands" if bands > 4 else "pages" if tags else "frames"
            first = (0, 1, 2) if image.mode == "P" or len(image.getbands()) > 2 else (0, 0, 0)
            choice = "Keep them with bands='all'" if tags else "Save each as a file"
            fault = f"has {bands if bands > 4 else pages} {kind}, of which RGB keeps only the first"
            return Loss(kind, fault, f"{choice}, or keep the first with bands={first}.")
        is_deep = image.mode.startswith("I") or is_deep_colour_png(encoded)
        if is_deep or max(np.ravel(tags.get(_BITS_TAG, 8))) > 8:
            if not is_flat(pixels):
                return FULL_RANGE
            if _varies(image, pixels):
                return FLAT
        if _is_only_alpha(image, pixels):
            return ALPHA
    return None


def is_usual(loss: Loss, sample: Sequence[Loss | None]) -> bool:
    """Whether the loss runs through the dataset that `sample` stands for."""
    count = sum(each is not None and each.kind == loss.kind for each in sample)
    if loss == FLAT and count <= sample.count(FULL_RANGE):
        return False
    # Photos from the web have some animations and icons among them, and no `bands` suit them all.
    return 2 * count >= len(sample) or (count >= _SEVERAL and loss.kind not in ("frames", "alpha"))


def _has_pages(image: Image.Image, pages: int) -> bool:
    """The smaller pages of a pyramid, and thumbnails, show nothing more."""
    if pages == 1 or image.format != "TIFF":
        return pages > 1
    size = image.size
    image.seek(1)
    is_alike = image.size == size
    image.seek(0)
    return is_alike


def _varies(image: Image.Image, pixels: NDArray[np.uint8]) -> bool:
    """Pillow shows the low bytes only of grey images, so a dark colour one may hide a picture."""
    if image.mode.startswith("I"):
        return bool(np.ptp(np.asarray(image)) > 0)
    return bool(np.ptp(pixels) or not pixels.any())


def _is_only_alpha(image: Image.Image, pixels: NDArray[np.uint8]) -> bool:
    if not image.has_transparency_data or (pixels[0] != pixels[0, 0]).any():
        return False
    alpha = np.asarray(image.convert("RGBA"))[..., 3]
    return bool(np.ptp(alpha)) and bool((pixels == pixels[0, 0]).all())

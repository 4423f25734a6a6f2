"""What four numbers mean as a box, where the table does not say."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.box_formats import BOX_FORMATS
from evenfeed.core.errors import DataError
from evenfeed.formats.gathering import (
    PIXELS_FROM,
    UNKNOWN_SIZE,
    to_xyxy,
)
from evenfeed.images.decoding import Size
from evenfeed.images.stores import ImageStore

_COMMONEST_FIRST = ("xywh", "xyxy", "cxcywh", "yxyx")
_CHECKED_IMAGES, _MEASURED_IMAGES = 32, 200
_OVERHANG_PIXELS, _OVERHANG_FRACTION = 2.0, 0.01
_FEW, _MANY = 0.02, 0.03


def are_fractions(boxes: NDArray[np.float64]) -> bool:
    """Whether nearly all of the boxes [n, 4] are too small to be in pixels."""
    small = ((boxes > -PIXELS_FROM) & (boxes < PIXELS_FROM)).all(axis=1)
    return bool(small.sum() > 0.9 * np.isfinite(boxes).all(axis=1).sum())


def settle_box_format(
    origin: str,
    boxes: NDArray[np.float64],
    items: NDArray[np.int64],
    sizes: Sequence[Size],
    images: ImageStore,
    options: Sequence[str] = _COMMONEST_FIRST,
) -> str:
    """The one of `options` in which the boxes lie inside their images, where no other comes near.

    `items` has each box's image. Some images are measured if their `sizes` are unknown.
    """
    is_finite = np.isfinite(boxes).all(axis=1)
    boxes, items = boxes[is_finite], items[is_finite]
    if not len(boxes):
        return options[0]
    known, slack = np.array(sizes, np.int64).reshape(-1, 2), _OVERHANG_PIXELS
    if are_fractions(boxes):
        known, slack = np.ones_like(known), _OVERHANG_FRACTION
    else:  # Only TensorFlow puts y first, and it writes fractions.
        options = [each for each in options if each != "yxyx"]
    fitting = _fitting(boxes, known[items], slack, options)
    unmeasured = np.unique(items[known[items, 0] < 0])

    def after_measuring(chosen: list[int], among: Sequence[str]) -> list[str]:
        known[chosen] = [
            *storage.each(lambda n: _measured(images, n), chosen, is_remote=images.is_remote)
        ]
        rows = known[items, 0] > 0
        return _fitting(boxes[rows], known[items[rows]], slack, among) if rows.any() else fitting

    # Without a size, any box fits as xywh. Neighbours are cheap to measure, even in Parquet.
    if len(unmeasured) and not (
        len(fitting) == 1 and after_measuring(unmeasured[:_CHECKED_IMAGES].tolist(), fitting)
    ):
        spaced = unmeasured[:: -(-len(unmeasured) // _MEASURED_IMAGES)]
        fitting = after_measuring(spaced.tolist(), fitting or options)
    if len(fitting) == 1:
        return fitting[0]
    choices = " or ".join(f"{each!r} ({BOX_FORMATS[each]})" for each in fitting or options)
    raise DataError(
        f"{origin} does not say what the four numbers of a box such as {boxes[0].tolist()} mean, "
        f"and they fit their images in {'several ways' if fitting else 'no usual way'}. "
        f"Pass box_format= with {choices}."
    )


def _measured(images: ImageStore, item: int) -> Size:
    with suppress(DataError):  # A missing image matters only when it is read.
        return images.measure(item)
    return UNKNOWN_SIZE


def _fitting(
    boxes: NDArray[np.float64], sizes: NDArray[np.int64], slack: float, options: Sequence[str]
) -> list[str]:
    """The options that the boxes do not rule out. There are none if even the best is poor."""
    limits = np.where(sizes > 0, sizes, np.inf)[:, ::-1] + slack
    misfits = {}
    for option in options:
        low, high = np.hsplit(to_xyxy(boxes.copy(), option), 2)
        misfits[option] = ((high < low) | (low < -slack) | (high > limits)).any(axis=1).mean()
    best = min(misfits.values())
    return [each for each in options if best <= _FEW and misfits[each] < max(_MANY, 5 * best)]

"""Noticing that 8-bit RGB lacks most of what a file shows, and judging that for a dataset."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.images.decoding import Values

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


def shown_bands(values: Values) -> tuple[tuple[int, ...], Loss | None]:
    """The bands that become RGB if the user has chosen none, and what that leaves out."""
    count = values.array.shape[2] // values.pages
    first = (0, 1, 2) if count > 2 else (0, 0, 0)
    bands = count if count > 4 or (count == 2 and not values.has_alpha) else 1
    for kind, number in ("bands", bands), ("pages", values.pages), ("frames", values.frames):
        if number > 1:
            fault = f"has {number} {kind}, of which RGB keeps only the first"
            choice = "Save each as a file" if kind == "frames" else "Keep them with bands='all'"
            return first, Loss(kind, fault, f"{choice}, or keep the first with bands={first}.")
    if is_blank_but_alpha(values) and np.ptp(values.array[..., -1]):
        return (count - 1,) * 3, ALPHA
    return first, None


def is_blank_but_alpha(values: Values) -> bool:
    """Whether it has alpha, and all its pixels have one colour. Most images fail in one row."""
    colours = values.array[..., :-1]
    return values.has_alpha and all((rows == colours[0, 0]).all() for rows in (colours[0], colours))


def loss_of_depth(pixels: NDArray[np.uint8], values: NDArray[Any]) -> Loss | None:
    """What became of `values`, which were scaled by the whole range of their type."""
    if values.itemsize != 2:
        return None
    return FULL_RANGE if np.ptp(pixels) >= _FEW_LEVELS else FLAT if np.ptp(values) else None


def is_usual(loss: Loss, sample: Sequence[Loss | None]) -> bool:
    """Whether the loss runs through the dataset that `sample` stands for."""
    count = sum(each is not None and each.kind == loss.kind for each in sample)
    if loss == FLAT and count <= sample.count(FULL_RANGE):
        return False
    # Photos from the web have some animations and icons among them, and no `bands` suit them all.
    return 2 * count >= len(sample) or (count >= _SEVERAL and loss.kind not in ("frames", "alpha"))

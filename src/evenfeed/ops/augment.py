"""`Augment`, the short way to write five ops."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.sample import Sample
from evenfeed.ops.arguments import MAX_PASTES, MAX_SCALE, refuse_no_pixel, require_function


@dataclass(frozen=True)
class Augment:
    """What train mode does to an image: `transform`, `copy_paste`, `color`, `flip`, then `scale`.

    They are the ops `Apply`, `CopyPaste`, `Photometric`, `Flip` and `ScaleJitter`. It may
    also stand in a list of ops.

    Attributes:
        flip: The chance of mirroring an image left to right.
        scale: The image is fitted to the output size times a uniform draw from (low, high). If it
            is then larger than the output, a random window is kept. (1, 1) turns this off.
        color: Brightness, contrast and saturation each get a factor from 1 - color to 1 + color.
        copy_paste: The mean number of objects pasted in from other images, rare classes first.
        transform: Your own step, `transform(sample, rng) -> sample.replace(...)`. It gets copies
            that it may change, and a keyed `numpy.random.Generator`. It runs on several threads.
    """

    flip: float = 0.5
    scale: tuple[float, float] = (0.8, 1.2)
    color: float = 0.0
    copy_paste: float = 0.0
    transform: Callable[[Sample, "np.random.Generator"], Sample] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.flip, bool):
            raise ArgumentError(f"flip is a chance, got {self.flip}. Use 0.5 to flip, or 0 not to.")
        limits = checks.pair("scale", self.scale, "(low, high)")
        low, high = (checks.positive("scale", limit, MAX_SCALE) for limit in limits)
        if low > high:
            raise ArgumentError(f"scale must be (low, high) with low <= high, got {self.scale}.")
        refuse_no_pixel((low, high))
        if self.transform is not None:
            require_function(self.transform, "transform must be a function (sample, rng)")
        checks.set_frozen_fields(
            self,
            flip=checks.number("flip", self.flip, 0, 1),
            scale=(low, high),
            color=checks.number("color", self.color, 0, 1),
            copy_paste=checks.number("copy_paste", self.copy_paste, 0, MAX_PASTES),
        )

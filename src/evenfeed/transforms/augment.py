"""The random changes made to a training image."""

from dataclasses import dataclass
from typing import NamedTuple

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError

_MAX_SCALE = 64


class Draw(NamedTuple):
    """The choices for one image, made once and applied to its pixels and boxes alike."""

    flip: bool = False
    scale: float | None = None
    """The image is fitted to this multiple of the output size; None means no jitter."""
    offset: tuple[float, float] = (0.0, 0.0)
    """Where the crop lies along (y, x), as fractions of the room that it has."""


@dataclass(frozen=True)
class Augment:
    """Flip and scale jitter, applied in train mode.

    Attributes:
        flip: The chance of mirroring an image left to right.
        scale: The image is fitted to the output size times a uniform draw from (low, high). If it
            is then larger than the output, a random window is kept. (1, 1) turns this off.
    """

    flip: float = 0.5
    scale: tuple[float, float] = (0.8, 1.2)

    def __post_init__(self) -> None:
        if isinstance(self.flip, bool):
            raise ArgumentError(f"flip is a chance, got {self.flip}. Use 0.5 to flip, or 0 not to.")
        limits = checks.pair("scale", self.scale, "(low, high)")
        low, high = (checks.positive("scale", limit, _MAX_SCALE) for limit in limits)
        if low > high:
            raise ArgumentError(f"scale must be (low, high) with low <= high, got {self.scale}.")
        checks.settle(self, flip=checks.number("flip", self.flip, 0, 1), scale=(low, high))

    def _draw(self, item_key: int) -> Draw:
        key = keys.derive(item_key, keys.Purpose.GEOMETRY)
        flip = keys.uniform(key, 0) < self.flip
        if self.scale == (1, 1):
            return Draw(flip)
        low, high = self.scale
        scale = low + keys.uniform(key, 1) * (high - low)
        return Draw(flip, scale, (keys.uniform(key, 2), keys.uniform(key, 3)))

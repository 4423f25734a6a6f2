"""A recipe's output size, and how a canvas is fitted into it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FITS = ("corner", "center", "stretch", "cover")


class Zoom(NamedTuple):
    """One extreme of what ops can make of an image: a canvas, and the image's scale on it.

    Attributes:
        scale: The canvas's pixels for each of the image's, along the axis that has more.
        is_fitted: As in `Draft`.
    """

    width: float
    height: float
    scale: float
    is_fitted: bool


@dataclass(frozen=True)
class Frame:
    """The output, as the ops see it.

    Attributes:
        size: Its (width, height).
        fit: One of `FITS`, or "crop" for a classifier's central part. Only "stretch" changes the
            aspect ratio. "cover" fills the output, so the longer side overhangs it.
        rounds_up: Round the shorter side up, as Ultralytics does, and not to the nearest pixel.
        sides_for: If each output has its image's own shape: its shorter and longer side, given the
            image's. Ops that cut out a view still use `size`.
        crop: With the fit "crop", the share of the image's shorter side that is kept.
    """

    size: tuple[int, int]
    fit: str = "corner"
    rounds_up: bool = False
    sides_for: Callable[[int, int], tuple[int, int]] | None = None
    crop: float = 0.875

    def scales(self, sizes: NDArray[Any], room: Any) -> NDArray[np.float64]:
        """The factors, [rows, 2] or [rows, 1], at which canvases of `sizes` just fit the `room`."""
        scales, either = room / sizes, np.maximum if self.fit == "cover" else np.minimum
        return scales if self.fit == "stretch" else either(*scales.T)[:, None]

    def fitted(self, sizes: NDArray[Any], multiples: Any = 1.0) -> NDArray[Any]:
        """The whole sizes [rows, 2] that fit into the output times `multiples` [rows, 1]."""
        room = np.rint(np.multiply(multiples, self.size))
        exact = sizes * self.scales(sizes, room)
        rounds_up = self.rounds_up and self.fit not in ("stretch", "cover")
        return np.maximum(np.minimum(np.ceil(exact), room) if rounds_up else np.rint(exact), 1)

    def corners(self, spare: NDArray[Any], shares: NDArray[np.float64]) -> NDArray[Any]:
        """Where the output's corner lies in images that are `spare` [rows, 2] larger than it.

        That is the share of `spare` or, in a smaller image, as `fit` says.
        """
        corners = np.floor((np.maximum(spare, 0) + 1) * shares)
        return corners - np.maximum(-spare, 0) // 2 if self.fit == "center" else corners

    def shaped_like(self, width: int, height: int) -> tuple[int, int]:
        """The output for a canvas of this size, under `sides_for`."""
        assert self.sides_for is not None
        short, long = self.sides_for(min(width, height), max(width, height))
        return (max(long, 1), max(short, 1)) if height <= width else (max(short, 1), max(long, 1))

    def zoom(self, zoom: Zoom, factor: float = 1.0) -> Zoom:
        """What fitting it into `size`, and then enlarging it by `factor`, makes of `zoom`."""
        scales = self.size[0] / zoom.width, self.size[1] / zoom.height
        scale = max(scales) if self.fit in ("stretch", "cover") else min(scales)
        return Zoom(*self.size, zoom.scale * scale * factor, True)

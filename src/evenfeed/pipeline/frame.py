"""A recipe's output size, and how a canvas is fitted into it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.images.decoding import Size

FITS = ("corner", "center", "stretch")


class Zoom(NamedTuple):
    """One extreme of what ops can make of an image.

    Attributes:
        scale: The canvas's pixels for each of the image's, along the axis that has more.
        is_fitted: As in `Draft`.
    """

    height: float
    width: float
    scale: float
    is_fitted: bool


@dataclass(frozen=True)
class Frame:
    """Where ops and the final fit take the output from.

    Attributes:
        fit: "corner" and "center" keep the aspect ratio, and "stretch" does not.
        rounds_up: Round the shorter side up, as Ultralytics does, and not to the nearest pixel.
    """

    size: Size
    fit: str = "corner"
    rounds_up: bool = False

    def scales(self, sizes: NDArray[Any]) -> NDArray[np.float64]:
        """The factors, [rows, 2] or [rows, 1], at which canvases of `sizes` just fit."""
        scales: NDArray[np.float64] = self.size / sizes
        return scales if self.fit == "stretch" else np.minimum(*scales.T)[:, None]

    def fitted(self, sizes: NDArray[Any], multiples: Any = 1) -> NDArray[float32]:
        """The whole sizes [rows, 2] at which they fit into the output times `multiples` [rows, 1].

        The arithmetic is float32 in the Model Garden's order, since its rounding decides the sizes.
        """
        room = np.rint(np.asarray(multiples, float32) * np.array(self.size, float32))
        if self.fit == "stretch":
            return np.maximum(room, np.ones(sizes.shape, float32))
        scale = np.minimum(*(room / sizes).T)[:, None]
        if self.rounds_up:
            return np.maximum(np.minimum(np.ceil(sizes * scale), room), 1).astype(float32)
        return np.maximum(np.rint((sizes * scale.astype(float32)).astype(float32)), 1)

    def margins(self, resized: NDArray[Any]) -> Any:
        """The padding above and to the left of canvases that are smaller than the output."""
        return np.maximum(self.size - resized, 0) // 2 if self.fit == "center" else 0

    def zoom(self, zoom: Zoom, factor: float = 1.0) -> Zoom:
        """What fitting it, and then enlarging it by `factor`, makes of `zoom`."""
        scales = self.size[0] / zoom.height, self.size[1] / zoom.width
        scale = max(scales) if self.fit == "stretch" else min(scales)
        return Zoom(*self.size, zoom.scale * scale * factor, True)

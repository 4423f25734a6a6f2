"""The crops that classifiers are trained on: a window of the image, stretched to the output.

They choose a window of the image itself, so they come before any other geometry.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.keys import Purpose
from evenfeed.pipeline.draft import Draft, Op, scaling
from evenfeed.pipeline.placement import Pair

_Window = tuple[float, float, float, float]

_CENTRE_SHARE = 224 / 256
_WIDEST_RATIO = 4 / 3
_TRIES = 10
# A reduction must leave the antialiasing filter twice the pixels that it gives.
_FILTER_MARGIN = 2


@dataclass(frozen=True)
class CentreWindow(Op):
    """Resizes to cover 8/7 of `size` and takes the centre, with torchvision's rounding."""

    size: Pair

    def edit(self, draft: Draft) -> None:
        windows = [self._window(*size) for size in draft.canvas.tolist()]
        cover = np.maximum(*(np.array(self.size) / draft.canvas).T)
        _stretch(draft, windows, self.size, _FILTER_MARGIN * cover / _CENTRE_SHARE)

    def _window(self, height: int, width: int) -> _Window:
        rows, columns = self.size
        tall, wide = round(rows / _CENTRE_SHARE), round(columns / _CENTRE_SHARE)
        if tall * width >= wide * height:
            wide = tall * width // height
        else:
            tall = wide * height // width
        top, left = round((tall - rows) / 2), round((wide - columns) / 2)
        down, across = height / tall, width / wide
        return top * down, left * across, (top + rows) * down, (left + columns) * across


@dataclass(frozen=True)
class RandomWindow(Op):
    """Takes a share of the image from the range `areas`, with an aspect ratio from 3:4 to 4:3."""

    size: Pair
    areas: tuple[float, float]

    def edit(self, draft: Draft) -> None:
        draws = draft.draws(Purpose.CROP, 2 + 2 * _TRIES).tolist()
        windows = [*map(self._window, draft.canvas.tolist(), draws)]
        heights, widths = draft.canvas.T
        least_side = np.sqrt(self.areas[0] * heights * widths / _WIDEST_RATIO)
        least_side = np.minimum(least_side, np.minimum(heights, widths))
        _stretch(draft, windows, self.size, _FILTER_MARGIN * max(self.size) / least_side)

    def _window(self, size: Pair, draws: list[float]) -> _Window:
        """If no draw fits, it is the largest central window with an allowed aspect ratio."""
        (height, width), (least, most) = size, self.areas
        for first in range(2, len(draws), 2):
            area = height * width * (least + draws[first] * (most - least))
            ratio = _WIDEST_RATIO ** (2 * draws[first + 1] - 1)
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top = int(draws[0] * (height - rows + 1))
                left = int(draws[1] * (width - columns + 1))
                return top, left, top + rows, left + columns
        tall, wide = min(height, width * _WIDEST_RATIO), min(width, height * _WIDEST_RATIO)
        return (height - tall) / 2, (width - wide) / 2, (height + tall) / 2, (width + wide) / 2


def _stretch(
    draft: Draft, windows: list[_Window], size: Pair, most_scale: NDArray[np.float64]
) -> None:
    draft.layers.window = corners = np.array(windows, np.float64)
    scale = size / (corners[:, 2:] - corners[:, :2])
    draft.move(scaling(len(scale), scale, -corners[:, :2] * scale), size, most_scale)

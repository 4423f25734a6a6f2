"""The crops that classifiers are trained on: a window of the image, stretched to the output.

An `Augment`'s choose a window of the image itself, so they come before any other geometry.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.keys import Purpose
from evenfeed.pipeline.draft import Draft, Op, scaling
from evenfeed.pipeline.frame import Frame, Zoom
from evenfeed.pipeline.placement import Pair

_Window = tuple[float, float, float, float]

_CENTRE_SHARE = 224 / 256
_WIDEST_RATIO = 4 / 3
_TRIES = 10
WINDOW_DRAWS = 2 + 2 * _TRIES
# A reduction must leave the antialiasing filter twice the pixels that it gives.
_FILTER_MARGIN = 2


@dataclass(frozen=True)
class CentreWindow(Op):
    """Resizes to cover 8/7 of the output and takes the centre, with torchvision's rounding."""

    def edit(self, draft: Draft) -> None:
        size = draft.frame.size
        windows = [_centre_window(own, size) for own in draft.canvas.tolist()]
        cover = np.maximum(*(np.array(size) / draft.canvas).T)
        _stretch(draft, windows, _FILTER_MARGIN * cover / _CENTRE_SHARE)


@dataclass(frozen=True)
class CentreView(Op):
    """The same for the canvas of a list of ops, unless they have already cut out the output."""

    def edit(self, draft: Draft) -> None:
        size = draft.frame.size
        windows = np.array([_centre_window(own, size) for own in draft.canvas.tolist()])
        windows[draft.is_fitted & (draft.canvas == size).all(axis=1)] = 0, 0, *size
        draft.move(stretching(windows, size), size)

    def zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        cover = max(frame.size[0] / zoom.height, frame.size[1] / zoom.width) / _CENTRE_SHARE
        return [Zoom(*frame.size, zoom.scale * cover, True)]


@dataclass(frozen=True)
class RandomWindow(Op):
    """Takes a share of the image from the range `areas`, with an aspect ratio from 3:4 to 4:3."""

    areas: tuple[float, float]

    def edit(self, draft: Draft) -> None:
        rows = zip(
            draft.canvas.tolist(), draft.draws(Purpose.CROP, WINDOW_DRAWS).tolist(), strict=True
        )
        windows = [
            random_window(*row, self.areas, (1 / _WIDEST_RATIO, _WIDEST_RATIO)) for row in rows
        ]
        heights, widths = draft.canvas.T
        least_side = np.sqrt(self.areas[0] * heights * widths / _WIDEST_RATIO)
        least_side = np.minimum(least_side, np.minimum(heights, widths))
        _stretch(draft, windows, _FILTER_MARGIN * max(draft.frame.size) / least_side)


def random_window(
    size: Pair, draws: list[float], areas: tuple[float, float], ratios: tuple[float, float]
) -> _Window:
    """If no draw fits, it is the largest central window with an allowed width over height."""
    (height, width), (least, most), (narrow, wide) = size, areas, ratios
    middle = math.sqrt(narrow * wide)
    for first in range(2, len(draws), 2):
        area = height * width * (least + draws[first] * (most - least))
        ratio = middle * (wide / middle) ** (2 * draws[first + 1] - 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top = int(draws[0] * (height - rows + 1))
            left = int(draws[1] * (width - columns + 1))
            return top, left, top + rows, left + columns
    tall, broad = min(height, width * (1 / narrow)), min(width, height * wide)
    return (height - tall) / 2, (width - broad) / 2, (height + tall) / 2, (width + broad) / 2


def stretching(windows: NDArray[np.float64], size: Pair) -> NDArray[np.float64]:
    """The matrices that take windows [rows, 4] to an output of `size`."""
    scale = size / (windows[:, 2:] - windows[:, :2])
    return scaling(len(scale), scale, -windows[:, :2] * scale)


def _centre_window(size: Pair, output: Pair) -> _Window:
    (height, width), (rows, columns) = size, output
    tall, wide = round(rows / _CENTRE_SHARE), round(columns / _CENTRE_SHARE)
    if tall * width >= wide * height:
        wide = tall * width // height
    else:
        tall = wide * height // width
    top, left = round((tall - rows) / 2), round((wide - columns) / 2)
    down, across = height / tall, width / wide
    return top * down, left * across, (top + rows) * down, (left + columns) * across


def _stretch(draft: Draft, windows: list[_Window], most_scale: NDArray[np.float64]) -> None:
    draft.layers.window = corners = np.array(windows, np.float64)
    draft.move(stretching(corners, draft.frame.size), draft.frame.size, most_scale)

"""Windows of the canvas, and a larger canvas around it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.ops.arguments import MAX_SCALE, MIN_SCALE, interval, number
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.op import Motion, Op

MIN_AREA = 1e-6
_CENTRE_SHARE = 224 / 256
_TRIES = 10

_Window = tuple[float, float, float, float]


@dataclass(frozen=True, repr=False)
class Crop(Op):
    """Cuts a window of the output's size anywhere, for aerial images and slides.

    Along an axis where the canvas is shorter than the output, it lies as the recipe's `fit` says.

    Args:
        scale: The range of a uniform zoom. At 1 a pixel stays a pixel.
    """

    scale: tuple[float, float] = (1.0, 1.0)

    def _checked(self) -> dict[str, object]:
        return {"scale": interval(self, "scale", (0.5, 2), MIN_SCALE, MAX_SCALE)}

    def _motion(self) -> Motion:
        return Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        draws, (low, high), frame = draft.draws(3), self.scale, draft.frame
        resized = np.maximum(np.rint(draft.canvas * (low + draws[:, :1] * (high - low))), 1)
        corners = frame.corners(resized - frame.size, draws[:, 1:])
        draft.view(scaling(len(draws), resized / draft.canvas, -corners), frame.size)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        return [Zoom(*frame.size, zoom.scale * self.scale[1], True)]


@dataclass(frozen=True, repr=False)
class ResizedCrop(Op):
    """Stretches a part of the canvas to the output, as torchvision's `RandomResizedCrop` does.

    Args:
        area: The range of the part's share of the canvas.
        ratio: The range of its width over its height.
    """

    area: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def _checked(self) -> dict[str, object]:
        return {
            "area": interval(self, "area", (0.08, 1), MIN_AREA, 1),
            "ratio": interval(self, "ratio", (0.75, 1.33), 0.01, 100),
        }

    def _motion(self) -> Motion:
        return Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        windows = map(self._window, draft.canvas.tolist(), draft.draws(2 + 2 * _TRIES).tolist())
        _stretch(draft, np.array([*windows], np.float64))

    def _window(self, size: list[int], draws: list[float]) -> _Window:
        """If no draw fits, it is the largest central window with an allowed ratio."""
        (width, height), (smallest, largest), (narrow, wide) = size, self.area, self.ratio
        for first in range(2, len(draws), 2):
            area = height * width * (smallest + draws[first] * (largest - smallest))
            ratio = narrow * (wide / narrow) ** draws[first + 1]
            columns, rows = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < columns <= width and 0 < rows <= height:
                left, top = (
                    int(draws[0] * (width - columns + 1)),
                    int(draws[1] * (height - rows + 1)),
                )
                return left, top, left + columns, top + rows
        broad, tall = min(width, height * wide), min(height, width / narrow)
        return (width - broad) / 2, (height - tall) / 2, (width + broad) / 2, (height + tall) / 2

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        area, (narrow, wide) = self.area[0] * zoom.height * zoom.width, self.ratio
        width = min(math.sqrt(area * narrow), zoom.width, zoom.height * wide)
        height = min(math.sqrt(area / wide), zoom.height, zoom.width / narrow)
        scale = max(frame.size[0] / width, frame.size[1] / height)
        return [Zoom(*frame.size, zoom.scale * scale, True)]


@dataclass(frozen=True, repr=False)
class CenterCrop(Op):
    """Resizes to cover 8/7 of the output and takes the centre, with torchvision's rounding.

    It leaves alone a canvas that earlier ops have cut out at the output's size.
    """

    def _motion(self) -> Motion:
        return Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        size, canvas = np.array(draft.frame.size), draft.canvas
        if (is_done := draft.is_fitted & (canvas == size).all(axis=1)).all():
            return
        cover = np.rint(size / _CENTRE_SHARE).astype(np.int64)
        resized = np.maximum(cover, cover[::-1] * canvas // canvas[:, ::-1])
        corners = np.rint((resized - size) / 2)
        resized[is_done], corners[is_done] = size, 0
        draft.view(scaling(len(canvas), resized / canvas, -corners), size)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        if zoom.is_fitted and (zoom.width, zoom.height) == frame.size:
            return [zoom]
        cover = max(frame.size[0] / zoom.width, frame.size[1] / zoom.height) / _CENTRE_SHARE
        return [Zoom(*frame.size, zoom.scale * cover, True)]


@dataclass(frozen=True, repr=False)
class ZoomOut(Op):
    """Puts the canvas anywhere on a larger one, as torchvision's `RandomZoomOut` does.

    Args:
        factor: The new sides are from 1 to this many times as long.
        p: The chance that it does so.
    """

    factor: float = 4.0
    p: float = 0.5

    def _checked(self) -> dict[str, object]:
        return {"factor": number(self, "factor", 1, MAX_SCALE), "p": number(self, "p")}

    def _motion(self) -> Motion:
        return Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        draws = draft.draws(4)
        growth = draws[:, 1:2] * (self.factor - 1) * (draws[:, :1] < self.p)
        canvas = np.floor(draft.canvas * (1 + growth))
        draft.move(scaling(len(draws), 1, np.floor((canvas - draft.canvas) * draws[:, 2:])), canvas)


def _stretch(draft: Draft, windows: NDArray[Any]) -> None:
    scale = draft.frame.size / (windows[:, 2:] - windows[:, :2])
    draft.view(scaling(len(scale), scale, -windows[:, :2] * scale), draft.frame.size)

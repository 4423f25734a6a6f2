"""Windows of the canvas, and a larger canvas around it."""

import math
from dataclasses import dataclass

import numpy as np

from evenfeed.core.keys import Purpose
from evenfeed.ops.augment import LEAST_SCALE, MOST_SCALE
from evenfeed.ops.base import PlanOp
from evenfeed.ops.windows import WINDOW_DRAWS, random_window, stretching
from evenfeed.pipeline.draft import Draft, scaling
from evenfeed.pipeline.frame import Frame, Zoom


@dataclass(frozen=True, repr=False)
class Crop(PlanOp):
    """Cuts a window of the output's size anywhere, for aerial images and slides.

    Along an axis where the canvas is shorter than the output, it lies as the recipe's `fit` says.

    Args:
        scale: The range of a uniform zoom. At 1 a pixel stays a pixel.
        until: The epoch from which it is skipped.
    """

    scale: tuple[float, float] = (1.0, 1.0)
    _purpose = Purpose.PLAIN_CROP

    def _checked(self) -> dict[str, object]:
        return {"scale": self._range("scale", (0.5, 2), LEAST_SCALE, MOST_SCALE)}

    def _edit(self, draft: Draft, purpose: int) -> None:
        draws, (low, high), frame = draft.draws(purpose, 3), self.scale, draft.frame
        resized = np.maximum(np.rint(draft.canvas * (low + draws[:, :1] * (high - low))), 1)
        corners = np.floor((np.maximum(resized - frame.size, 0) + 1) * draws[:, 1:])
        shifts = frame.margins(resized) - corners
        draft.move(scaling(len(draws), resized / draft.canvas, shifts), frame.size)
        draft.cut()
        draft.is_fitted = np.ones(len(draws), bool)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        return [Zoom(*frame.size, zoom.scale * self.scale[1], True)]


@dataclass(frozen=True, repr=False)
class ResizedCrop(PlanOp):
    """Stretches a part of the canvas to the output, as torchvision's `RandomResizedCrop` does.

    Args:
        area: The range of the part's share of the canvas.
        ratio: The range of its width over its height.
        until: The epoch from which it is skipped.
    """

    area: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    _purpose = Purpose.RESIZED_CROP

    def _checked(self) -> dict[str, object]:
        return {
            "area": self._range("area", (0.08, 1), 1e-6, 1),
            "ratio": self._range("ratio", (0.75, 1.33), 0.01, 100),
        }

    def _edit(self, draft: Draft, purpose: int) -> None:
        rows = zip(draft.canvas.tolist(), draft.draws(purpose, WINDOW_DRAWS).tolist(), strict=True)
        windows = np.array([random_window(*row, self.area, self.ratio) for row in rows], np.float64)
        draft.move(stretching(windows, draft.frame.size), draft.frame.size)
        draft.cut()
        draft.is_fitted = np.ones(len(windows), bool)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        least, (narrow, wide) = self.area[0] * zoom.height * zoom.width, self.ratio
        height = min(math.sqrt(least / wide), zoom.height, zoom.width / narrow)
        width = min(math.sqrt(least * narrow), zoom.width, zoom.height * wide)
        scale = max(frame.size[0] / height, frame.size[1] / width)
        return [Zoom(*frame.size, zoom.scale * scale, True)]


@dataclass(frozen=True, repr=False)
class ZoomOut(PlanOp):
    """Puts the canvas anywhere on a larger one, as torchvision's `RandomZoomOut` does.

    Args:
        factor: The new sides are from 1 to this many times as long.
        p: The chance that it does so.
        until: The epoch from which it is skipped.
    """

    factor: float = 4.0
    p: float = 0.5
    _purpose = Purpose.ZOOM_OUT

    def _checked(self) -> dict[str, object]:
        return {"factor": self._number("factor", 1, MOST_SCALE), "p": self._number("p")}

    def _edit(self, draft: Draft, purpose: int) -> None:
        draws = draft.draws(purpose, 4)
        growth = draws[:, 1:2] * (self.factor - 1) * (draws[:, :1] < self.p)
        canvas = np.floor(draft.canvas * (1 + growth))
        draft.move(scaling(len(draws), 1, np.floor((canvas - draft.canvas) * draws[:, 2:])), canvas)

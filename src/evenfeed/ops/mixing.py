"""The ops that show several images in one row."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.keys import Purpose
from evenfeed.ops.base import ListOp, Setting
from evenfeed.pipeline.draft import Draft, MixingOp, Op, Step, scaling
from evenfeed.pipeline.frame import Frame, Zoom

# Whether each tile ends at the centre along y and x. The row's own image is the top left one.
_ENDS_AT_CENTRE = np.array([[[1, 1]], [[1, 0]], [[0, 1]], [[0, 0]]])


@dataclass(frozen=True, repr=False)
class Mosaic(ListOp):
    """With the chance `p`, lays four images on a canvas twice as high and wide as the output.

    Each has been through the earlier ops, and is fitted to the output. They meet at a point in the
    canvas's middle half. The three partners come from the epoch's plan, and so follow the strategy.
    """

    p: float = 1.0

    def _checked(self) -> dict[str, object]:
        return {"p": self._number("p")}

    def _step(self, setting: Setting) -> Step:
        return _Mosaic(self.p, self.until)


@dataclass(frozen=True, repr=False)
class MixUp(ListOp):
    """Blends with a second row that the earlier ops made (Zhang et al., 2018).

    Both are first fitted to the output, and their objects are joined. `Classification`'s `label`
    becomes float32 [classes], with each image's share.

    Args:
        p: The chance that it does so.
        alpha: The row's own share is drawn from Beta(alpha, alpha).
        until: The epoch from which it is skipped.
    """

    p: float = 0.5
    alpha: float = 32.0

    def _checked(self) -> dict[str, object]:
        return {"p": self._number("p"), "alpha": self._number("alpha", 0.03, 1e6)}

    def _step(self, setting: Setting) -> Step:
        return _MixUp(self.p, self.alpha, setting.fit, self.until)


@dataclass(frozen=True)
class _Mosaic(MixingOp):
    chance: float
    until: int | None
    seats = (1, 2, 3)

    def choose(self, draft: Draft) -> NDArray[np.bool_]:
        return draft.draws(Purpose.MOSAIC, 1)[:, 0] < self.chance

    def arrange(self, parts: Draft, count: int) -> None:
        size, tiles = np.array(parts.frame.size), parts.frame.fitted(parts.canvas)
        centres = np.floor(size * (0.5 + parts.draws(Purpose.MOSAIC, 3)[:count, 1:]))
        corners = centres - _ENDS_AT_CENTRE * tiles.reshape(4, count, 2)
        parts.move(scaling(len(tiles), tiles / parts.canvas, corners.reshape(-1, 2)), 2 * size)
        parts.cut()
        parts.is_fitted = np.ones(len(tiles), bool)

    def zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        height, width, scale, _ = frame.zoom(zoom)
        return [Zoom(2 * height, 2 * width, scale, True)] + [zoom] * (self.chance < 1)


@dataclass(frozen=True)
class _MixUp(MixingOp):
    chance: float
    alpha: float
    fit: Op
    until: int | None
    seats = (4,)

    def choose(self, draft: Draft) -> NDArray[np.bool_]:
        return draft.draws(Purpose.MIX_UP, 1)[:, 0] < self.chance

    def arrange(self, parts: Draft, count: int) -> None:
        shares = [*map(self._share, *parts.draws(Purpose.MIX_UP, 3)[:count, 1:].T.tolist())]
        self.fit.edit(parts)
        parts.cut()
        parts.is_fitted = np.ones(2 * count, bool)
        layers = parts.layers
        layers.weight = layers.weight * np.append(shares, np.subtract(1, shares))[layers.groups()]

    def zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        return self.fit.zooms(zoom, frame) + [zoom] * (self.chance < 1)

    def _share(self, radius: float, angle: float) -> float:
        """Two uniform draws give Student's t by the polar method, and that a symmetric beta."""
        t = math.sqrt((1 - radius) ** (-1 / self.alpha) - 1) * math.cos(2 * math.pi * angle)
        return (1 + t / math.hypot(1, t)) / 2

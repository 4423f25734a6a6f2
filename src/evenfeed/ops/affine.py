"""A scaled, rotated, sheared and shifted view of the canvas."""

import math
from dataclasses import dataclass

import numpy as np

from evenfeed.core.keys import Purpose
from evenfeed.ops.augment import LEAST_SCALE, MOST_SCALE
from evenfeed.ops.base import PlanOp
from evenfeed.pipeline.draft import Draft, scaling
from evenfeed.pipeline.frame import Frame, Zoom

# At 45 degrees along both axes, a shear would flatten the image into a line.
_MOST_SHEAR = 40


@dataclass(frozen=True, repr=False)
class Affine(PlanOp):
    """Cuts a view of the output's size, about the canvas's centre. All draws are uniform.

    Args:
        scale: The range of the zoom. At 1 an image, or each in a mosaic, just fits the output.
        degrees: The most that it is rotated, either way.
        translate: The most that it is shifted along each axis, as a share of the output.
        shear: The most that it is sheared along each axis, in degrees, up to 40.
        until: The epoch from which it is skipped.
    """

    scale: tuple[float, float] = (1.0, 1.0)
    degrees: float = 0.0
    translate: float = 0.0
    shear: float = 0.0
    _purpose = Purpose.AFFINE

    def _checked(self) -> dict[str, object]:
        return {
            "scale": self._range("scale", (0.5, 1.5), LEAST_SCALE, MOST_SCALE),
            "degrees": self._number("degrees", 0, 360),
            "translate": self._number("translate"),
            "shear": self._number("shear", 0, _MOST_SHEAR),
        }

    def _edit(self, draft: Draft, purpose: int) -> None:
        draws, (low, high), size = draft.draws(purpose, 6), self.scale, draft.frame.size
        signed, rows = 2 * draws - 1, len(draws)
        scales = np.where(draft.is_fitted[:, None], 1, draft.frame.scales(draft.canvas))
        scales = scales * (low + draws[:, :1] * (high - low))
        matrices = scaling(rows, scales, -scales * draft.canvas / 2)
        if self.degrees or self.shear:
            matrices = np.array([*map(self._slant, *signed[:, 1:4].T.tolist())]) @ matrices
        matrices[:, :2, 2] += (0.5 + self.translate * signed[:, 4:]) * size
        draft.move(matrices, size)
        draft.cut()
        draft.is_fitted = np.ones(rows, bool)

    def _slant(self, turn: float, down: float, across: float) -> list[list[float]]:
        """A rotation and then a shear. NumPy's own functions may round by the array's length."""
        angle = math.radians(turn * self.degrees)
        cos, sin = math.cos(angle), math.sin(angle)
        down, across = (math.tan(math.radians(draw * self.shear)) for draw in (down, across))
        return [
            [cos + down * sin, down * cos - sin, 0],
            [across * cos + sin, cos - across * sin, 0],
            [0, 0, 1],
        ]

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        most = self.scale[1] * (1 + math.tan(math.radians(self.shear)))
        if zoom.is_fitted:
            return [Zoom(*frame.size, zoom.scale * most, True)]
        return [frame.zoom(zoom, most)]

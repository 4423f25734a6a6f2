"""A scaled, rotated, sheared and shifted view of the canvas."""

import math
from dataclasses import dataclass

import numpy as np

from evenfeed.ops.arguments import MAX_SCALE, MIN_SCALE, interval, number
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.op import Motion, Op

# At 45 degrees along both axes, a shear would flatten the image into a line.
_MAX_SHEAR = 40


@dataclass(frozen=True, repr=False)
class Affine(Op):
    """Cuts a view of the output's size, about the canvas's centre. All draws are uniform.

    Args:
        scale: The range of the zoom. At 1 an image, or each in a mosaic, just fits the output.
        degrees: The most that it is rotated, either way.
        translate: The most that it is shifted along each axis, as a share of the output.
        shear: The most that it is sheared along each axis, in degrees, up to 40.
    """

    scale: tuple[float, float] = (1.0, 1.0)
    degrees: float = 0.0
    translate: float = 0.0
    shear: float = 0.0

    def _checked(self) -> dict[str, object]:
        return {
            "scale": interval(self, "scale", (0.5, 1.5), MIN_SCALE, MAX_SCALE),
            "degrees": number(self, "degrees", 0, 360),
            "translate": number(self, "translate"),
            "shear": number(self, "shear", 0, _MAX_SHEAR),
        }

    def _motion(self) -> Motion:
        return Motion.AFFINE if self.degrees or self.shear else Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        draws, (low, high), size = draft.draws(6), self.scale, draft.frame.size
        signed, rows = 2 * draws - 1, len(draws)
        scales = np.where(draft.is_fitted[:, None], 1, draft.frame.scales(draft.canvas))
        scales = scales * (low + draws[:, :1] * (high - low))
        matrices = scaling(rows, scales, -scales * draft.canvas / 2)
        if self.degrees or self.shear:
            matrices = np.array([*map(self._slant, *signed[:, 1:4].T.tolist())]) @ matrices
        matrices[:, :2, 2] += (0.5 + self.translate * signed[:, 4:]) * size
        draft.view(matrices, size)

    def _slant(self, turn: float, across: float, down: float) -> list[list[float]]:
        """A rotation and then a shear. NumPy's own functions may round by the array's length."""
        angle = math.radians(turn * self.degrees)
        cos, sin = math.cos(angle), math.sin(angle)
        down, across = (math.tan(math.radians(draw * self.shear)) for draw in (down, across))
        return [
            [cos - across * sin, across * cos + sin, 0],
            [down * cos - sin, cos + down * sin, 0],
            [0, 0, 1],
        ]

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        largest = self.scale[1] * (1 + math.tan(math.radians(self.shear)))
        if zoom.is_fitted:
            return [Zoom(*frame.size, zoom.scale * largest, True)]
        return [frame.zoom(zoom, largest)]

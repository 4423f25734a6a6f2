"""Mirrors, quarter turns, and a scaled, rotated, sheared and shifted view of the canvas."""

import math
from dataclasses import field
from typing import ClassVar

import numpy as np

from evenfeed.data.contents import Contents
from evenfeed.ops.arguments import MAX_SCALE, MIN_SCALE
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.op import Motion, Op

_MAX_DEPTH_CHANGE = 0.99
# Anticlockwise, as `np.rot90` turns.
_TURNS = np.array([[[1, 0], [0, 1]], [[0, 1], [-1, 0]], [[-1, 0], [0, -1]], [[0, -1], [1, 0]]])


class Flip(Op):
    """Mirrors the canvas.

    Args:
        horizontal: The chance of mirroring left to right.
        vertical: The chance of mirroring top to bottom.
    """

    horizontal: float = 0.5
    vertical: float = 0.0
    _keeps_canvas = True

    def _checked(self) -> dict[str, object]:
        return super()._checked() | {"_motion": Motion.AFFINE if self.vertical else Motion.UPRIGHT}

    def _mirrors(self, contents: Contents) -> bool:
        return bool(self.horizontal or self.vertical)

    def _edit(self, draft: Draft) -> None:
        is_flipped = draft.draws(2) < (self.horizontal, self.vertical)
        draft.move(scaling(len(is_flipped), 1 - 2 * is_flipped, draft.canvas * is_flipped))


class Rotate90(Op):
    """With the chance `p`, turns the canvas by 0, 1, 2 or 3 quarters, which are equally likely."""

    p: float = 1.0
    _motion = Motion.AFFINE

    def _edit(self, draft: Draft) -> None:
        chance, choice = draft.draws(2).T
        turns = _TURNS[(4 * choice).astype(np.int64) * (chance < self.p)]
        extents = (turns * draft.canvas[:, None]).sum(axis=2)
        matrices = scaling(len(turns), 0, np.maximum(-extents, 0))
        matrices[:, :2, :2] = turns
        draft.move(matrices, np.abs(extents))

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        return [zoom, zoom._replace(height=zoom.width, width=zoom.height)]


class Affine(Op):
    """Cuts a view of the output's size, about the canvas's centre. All draws are uniform.

    Args:
        scale: The range of the zoom. At 1 an image, or each in a mosaic, just fits the output.
        degrees: The most that it is rotated, either way.
        translate: The most that it is shifted along each axis, as a share of the output.
        shear: The most that it is sheared along each axis, in degrees, up to 40.
        perspective: The most that the depth grows along each axis for each pixel of the fitted
            canvas, as in Ultralytics. 0.0005 is strong at the size 640.
    """

    scale: tuple[float, float] = (1.0, 1.0)
    degrees: float = 0.0
    translate: float = 0.0
    shear: float = 0.0
    perspective: float = field(default=0.0, kw_only=True)
    _limits: ClassVar = {
        "scale": (MIN_SCALE, MAX_SCALE),
        "degrees": (0, 360),
        "shear": (0, 40),  # At 45 degrees along both axes, it would flatten the image into a line.
        "perspective": (0, 0.01),
    }

    def _checked(self) -> dict[str, object]:
        plain = super()._checked()
        motion = Motion.AFFINE if self.degrees or self.shear else Motion.UPRIGHT
        return plain | {"_motion": Motion.PROJECTIVE if self.perspective else motion}

    def _edit(self, draft: Draft) -> None:
        draws, (low, high), size = draft.draws(8), self.scale, draft.frame.size
        signed, rows = 2 * draws - 1, len(draws)
        scales = np.where(draft.is_fitted[:, None], 1, draft.frame.scales(draft.canvas, size))
        zooms = low + draws[:, :1] * (high - low)
        matrices = scaling(rows, scales * zooms, -scales * zooms * draft.canvas / 2)
        if self.perspective:
            slopes = self.perspective * signed[:, 6:] * scales
            # A slope that would put a corner of the canvas behind the horizon is made less steep.
            reach = (np.abs(slopes) * draft.canvas / 2).sum(axis=1, keepdims=True)
            slopes /= np.maximum(reach / _MAX_DEPTH_CHANGE, 1)
            matrices[:, 2, :2] = slopes
            matrices[:, 2, 2] -= (slopes * draft.canvas / 2).sum(axis=1)
        if self.degrees or self.shear:
            matrices = np.array([*map(self._slant, *signed[:, 1:4].T.tolist())]) @ matrices
        shifts = (0.5 + self.translate * signed[:, 4:6]) * size
        draft.view(scaling(rows, 1, shifts) @ matrices, size)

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

"""Mirrors and quarter turns, which blur no pixel."""

from dataclasses import dataclass

import numpy as np

from evenfeed.core.keys import Purpose
from evenfeed.ops.base import PlanOp
from evenfeed.pipeline.draft import Draft, scaling
from evenfeed.pipeline.frame import Frame, Zoom

# Anticlockwise, as `np.rot90` turns.
_TURNS = np.array([[[1, 0], [0, 1]], [[0, -1], [1, 0]], [[-1, 0], [0, -1]], [[0, 1], [-1, 0]]])


@dataclass(frozen=True, repr=False)
class Flip(PlanOp):
    """Mirrors the canvas.

    Args:
        horizontal: The chance of mirroring left to right.
        vertical: The chance of mirroring top to bottom.
        until: The epoch from which it is skipped.
    """

    horizontal: float = 0.5
    vertical: float = 0.0
    _purpose = Purpose.FLIP

    def _checked(self) -> dict[str, object]:
        return {name: self._number(name) for name in ("horizontal", "vertical")}

    def _edit(self, draft: Draft, purpose: int) -> None:
        is_flipped = draft.draws(purpose, 2) < (self.vertical, self.horizontal)
        draft.move(scaling(len(is_flipped), 1 - 2 * is_flipped, draft.canvas * is_flipped))


@dataclass(frozen=True, repr=False)
class Rotate90(PlanOp):
    """With the chance `p`, turns the canvas by 0, 1, 2 or 3 quarters, which are equally likely."""

    p: float = 1.0
    _purpose = Purpose.ROTATE_90

    def _checked(self) -> dict[str, object]:
        return {"p": self._number("p")}

    def _edit(self, draft: Draft, purpose: int) -> None:
        chance, choice = draft.draws(purpose, 2).T
        turns = _TURNS[(4 * choice).astype(np.int64) * (chance < self.p)]
        extents = (turns * draft.canvas[:, None]).sum(axis=2)
        matrices = scaling(len(turns), 0, np.maximum(-extents, 0))
        matrices[:, :2, :2] = turns
        draft.move(matrices, np.abs(extents))

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        return [zoom, zoom._replace(height=zoom.width, width=zoom.height)]

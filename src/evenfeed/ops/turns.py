"""Mirrors and quarter turns, which blur no pixel."""

from dataclasses import dataclass

import numpy as np

from evenfeed.ops.arguments import shares
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.op import Motion, Op

# Anticlockwise, as `np.rot90` turns.
_TURNS = np.array([[[1, 0], [0, 1]], [[0, 1], [-1, 0]], [[-1, 0], [0, -1]], [[0, -1], [1, 0]]])


@dataclass(frozen=True, repr=False)
class Flip(Op):
    """Mirrors the canvas.

    Args:
        horizontal: The chance of mirroring left to right.
        vertical: The chance of mirroring top to bottom.
    """

    horizontal: float = 0.5
    vertical: float = 0.0

    def _checked(self) -> dict[str, object]:
        return shares(self, "horizontal", "vertical")

    def _motion(self) -> Motion:
        return Motion.AFFINE if self.vertical else Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        is_flipped = draft.draws(2) < (self.horizontal, self.vertical)
        draft.move(scaling(len(is_flipped), 1 - 2 * is_flipped, draft.canvas * is_flipped))


@dataclass(frozen=True, repr=False)
class Rotate90(Op):
    """With the chance `p`, turns the canvas by 0, 1, 2 or 3 quarters, which are equally likely."""

    p: float = 1.0

    def _checked(self) -> dict[str, object]:
        return shares(self, "p")

    def _motion(self) -> Motion:
        return Motion.AFFINE

    def _edit(self, draft: Draft) -> None:
        chance, choice = draft.draws(2).T
        turns = _TURNS[(4 * choice).astype(np.int64) * (chance < self.p)]
        extents = (turns * draft.canvas[:, None]).sum(axis=2)
        matrices = scaling(len(turns), 0, np.maximum(-extents, 0))
        matrices[:, :2, :2] = turns
        draft.move(matrices, np.abs(extents))

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        return [zoom, zoom._replace(height=zoom.width, width=zoom.height)]

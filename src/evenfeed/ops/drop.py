"""Dropping the objects of which too little is left."""

import math
from dataclasses import dataclass, replace

from evenfeed.ops.base import ListOp, Setting
from evenfeed.pipeline.draft import Draft, Op, Step


@dataclass(frozen=True, repr=False)
class Drop(ListOp):
    """It runs last, wherever it stands. Without it, only objects that are wholly gone are dropped.

    Args:
        visible: The share of an object's area that must be left: of its mask's, if that decides its
            box, and else of its box's.
        side: The least that its box's shorter side may be, in output pixels.
        until: The epoch from which it is skipped.
    """

    visible: float = 0.1
    side: float = 2.0

    def _checked(self) -> dict[str, object]:
        return {"visible": self._number("visible"), "side": self._number("side", 0, math.inf)}

    def _step(self, setting: Setting) -> Step:
        return _Drop(self.visible, self.side, self.until)


@dataclass(frozen=True)
class _Drop(Op):
    visible: float
    side: float
    until: int | None

    def edit(self, draft: Draft) -> None:
        assert draft.cuts is not None
        visible, side = max(draft.cuts.least_visible, self.visible), draft.cuts.least_side
        draft.cuts = replace(draft.cuts, least_visible=visible, least_side=max(side, self.side))

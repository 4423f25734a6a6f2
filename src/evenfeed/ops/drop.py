"""Dropping the objects of which too little is left."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

from evenfeed.plan.draft import Draft
from evenfeed.plan.op import Op


@dataclass(frozen=True, repr=False)
class Drop(Op):
    """Drops the objects of which too little shows in the output, wherever it stands in the list.

    Without it, only objects that are wholly gone are dropped.

    Args:
        visible: The share of an object's area that must be left: of its mask's, if that decides its
            box, and else of its box's.
        side: The least that its box's shorter side may be, in output pixels.
        masked: If given, it stands for `visible` where an object has a mask.
    """

    visible: float = 0.1
    side: float = 2.0
    masked: float | None = field(default=None, kw_only=True)
    _limits: ClassVar = {"side": (0, math.inf)}

    def _edit(self, draft: Draft) -> None:
        draft.min_visible = max(draft.min_visible, self.visible)
        masked = self.visible if self.masked is None else self.masked
        draft.min_masked = max(draft.min_masked, masked)
        draft.min_side = max(draft.min_side, self.side)

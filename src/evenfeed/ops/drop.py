"""Dropping the objects of which too little is left."""

import math
from dataclasses import dataclass

from evenfeed.ops.arguments import number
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
    """

    visible: float = 0.1
    side: float = 2.0

    def _checked(self) -> dict[str, object]:
        return {"visible": number(self, "visible"), "side": number(self, "side", 0, math.inf)}

    def _edit(self, draft: Draft) -> None:
        draft.min_visible = max(draft.min_visible, self.visible)
        draft.min_side = max(draft.min_side, self.side)

"""Each pixel's class."""

from dataclasses import dataclass

import numpy as np

from evenfeed.pipeline.outputs import Buffers, Field, Fields, Target
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.plan import Plan
from evenfeed.pipeline.render.label_maps import write_label_map


@dataclass(frozen=True)
class LabelMap(Target):
    """int64 `label_map`. The statistics count each class once for a row that shows it."""

    ignore: int
    background: int | None
    uses_masks = True

    def fields(self, canvas: Pair | None) -> Fields:
        assert canvas is not None
        return {"label_map": Field(canvas, np.int64)}

    def write_row(self, plan: Plan, row: int, buffers: Buffers) -> None:
        at = plan.rows.start + row
        target = buffers["label_map"][at]
        buffers.labels[at] = write_label_map(target, plan, row, self.ignore, self.background)

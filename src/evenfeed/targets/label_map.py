"""Each pixel's class."""

from dataclasses import dataclass

import numpy as np

from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan
from evenfeed.render.masks import write_label_map
from evenfeed.targets.base import Buffers, Field, Fields, Target


@dataclass(frozen=True)
class LabelMap(Target):
    """int64 `label_map`. The statistics count each class once for a row that shows it."""

    ignore: int
    background: int | None
    uses_masks = True

    def fields(self, canvas: Size | None) -> Fields:
        assert canvas is not None
        return {"label_map": Field(canvas, np.int64)}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        at = plan.rows.start + row
        target = buffers["label_map"][at]
        buffers.labels[at] = write_label_map(
            target, plan, sources, row, self.ignore, self.background
        )

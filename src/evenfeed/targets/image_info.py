"""What says how each image was placed, so that a model's boxes can be mapped back."""

from dataclasses import dataclass

import numpy as np

from evenfeed.data.source import source_ids
from evenfeed.pipeline.outputs import Buffers, Field, Fields, Target
from evenfeed.pipeline.placement import FLIP, IS_WHOLE, ORIGINAL, RESIZED, VISIBLE, Pair
from evenfeed.pipeline.plan import Plan


class ImageInfo(Target):
    """`image_info` (original size, canvas, scale and offset), `flipped` and `source_id`."""

    def fields(self, canvas: Pair | None) -> Fields:
        return {
            "image_info": Field((4, 2), np.float32),
            "flipped": Field((), np.bool_),
            "source_id": Field((), np.int64),
        }

    def write_batch(self, plan: Plan, buffers: Buffers) -> None:
        pairs, flags = plan.placements.pairs, plan.placements.flags
        if False in flags[:, IS_WHOLE].tolist():
            raise ValueError("image_info can describe only a flip, a resize and a crop")
        info = buffers["image_info"][plan.rows]
        info[:] = pairs[:, :VISIBLE]
        info[:, RESIZED] = pairs[:, RESIZED] / pairs[:, ORIGINAL]
        buffers["flipped"][plan.rows] = flags[:, FLIP]
        buffers["source_id"][plan.rows] = source_ids(plan.sources)


@dataclass(frozen=True)
class Matrix(Target):
    """`matrix` [2, 3], from (x, y, 1) in the row's own image to the output, and `source_id`."""

    has_source_id: bool = True

    def fields(self, canvas: Pair | None) -> Fields:
        source_id = {"source_id": Field((), np.int64)} if self.has_source_id else {}
        return {"matrix": Field((2, 3), np.float32), **source_id}

    def write_batch(self, plan: Plan, buffers: Buffers) -> None:
        buffers["matrix"][plan.rows] = plan.matrices()[:, 1::-1][:, :, [1, 0, 2]]
        if self.has_source_id:
            buffers["source_id"][plan.rows] = source_ids(plan.own_sources())


class Flipped(Target):
    def fields(self, canvas: Pair | None) -> Fields:
        return {"flipped": Field((), np.bool_)}

    def write_batch(self, plan: Plan, buffers: Buffers) -> None:
        buffers["flipped"][plan.rows] = plan.placements.flags[:, FLIP]


class PixelMask(Target):
    """`pixel_mask`: 1 on the row's canvas, and 0 on the padding around that."""

    def fields(self, canvas: Pair | None) -> Fields:
        assert canvas is not None
        return {"pixel_mask": Field(canvas, np.int64)}

    def write_row(self, plan: Plan, row: int, buffers: Buffers) -> None:
        is_real = buffers["pixel_mask"][plan.rows.start + row]
        height, width = plan.placements.pairs[row, VISIBLE].tolist()
        is_real[:height, :width], is_real[:height, width:], is_real[height:] = 1, 0, 0

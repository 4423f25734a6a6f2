"""What says how each image was placed, so that a model's boxes can be mapped back."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.source import source_ids
from evenfeed.data.sources import Sources
from evenfeed.images.decoding import Size
from evenfeed.plan.geometry import Floats
from evenfeed.plan.op import Motion
from evenfeed.plan.plan import Plan
from evenfeed.targets.base import Buffers, Field, Fields, Target


@dataclass(frozen=True)
class Geometry(Target):
    """`matrix`, from (x, y, 1) in the row's own image to the output, and its `source_id`.

    Where the ops only flip, scale and crop, there are also `image_info` (original size, canvas,
    scale and offset, each as (y, x)) and `flipped`.
    """

    motion: Motion
    has_source_id: bool = True

    def fields(self, canvas: Size | None) -> Fields:
        fields = {"matrix": Field((3 if self.motion == Motion.PROJECTIVE else 2, 3), np.float32)}
        if self.motion <= Motion.UPRIGHT:
            fields |= {"image_info": Field((4, 2), np.float32), "flipped": Field((), np.bool_)}
        return fields | {"source_id": Field((), np.int64)} if self.has_source_id else fields

    def write_batch(self, plan: Plan, sources: Sources, buffers: Buffers) -> None:
        matrices = buffers["matrix"][plan.rows]
        matrices[:] = plan.matrices[:, : matrices.shape[1]]
        if self.motion <= Motion.UPRIGHT:
            scale, offset, is_flipped = scales_and_offsets(plan.matrices, plan.original)
            info = buffers["image_info"][plan.rows, :, ::-1]
            info[:, 0], info[:, 1] = plan.original, plan.canvas
            info[:, 2], info[:, 3] = scale, offset
            buffers["flipped"][plan.rows] = is_flipped
        if self.has_source_id:
            buffers["source_id"][plan.rows] = source_ids(sources.of(plan.own_images()))


def scales_and_offsets(
    matrices: Floats, sizes: NDArray[np.int64]
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Level matrices as a flip of images of `sizes`, a scale [n, 2], and less an offset [n, 2]."""
    signed = matrices[:, :2, :2].diagonal(axis1=1, axis2=2)
    # Rounding leaves a trace in an offset that is a whole number. Adding 0 makes -0 positive.
    offsets = (-np.minimum(signed, 0) * sizes - matrices[:, :2, 2]).round(6) + 0
    return np.abs(signed), offsets, signed[:, 0] < 0


class PixelMask(Target):
    """`pixel_mask`: 1 on the row's canvas, and 0 on the padding around that."""

    def fields(self, canvas: Size | None) -> Fields:
        assert canvas is not None
        return {"pixel_mask": Field(canvas, np.int64)}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        is_real = buffers["pixel_mask"][plan.rows.start + row]
        width, height = plan.canvas[row].tolist()
        is_real[:height, :width], is_real[:height, width:], is_real[height:] = 1, 0, 0

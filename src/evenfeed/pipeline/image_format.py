"""The form of a batch's images, and the choice of the kernel that renders a row."""

from dataclasses import dataclass
from functools import cached_property
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.laps import Laps
from evenfeed.pipeline.outputs import RAGGED, Buffers, Field, Fields
from evenfeed.pipeline.placement import VISIBLE, Pair
from evenfeed.pipeline.plan import Plan
from evenfeed.pipeline.render.antialias import resize_window
from evenfeed.pipeline.render.color import recolor
from evenfeed.pipeline.render.pixels import PixelFormat, pixel_format
from evenfeed.pipeline.render.resize import resize_into
from evenfeed.pipeline.render.warp import warp_into


@dataclass(frozen=True)
class ImageFormat:
    """Each row's canvas lies at the top left of its image, and the rest of that is zeros.

    Attributes:
        size: That of every image. With None, each is as large as the part of its canvas in use.
        dtype: Floats are normalised by ImageNet's mean and deviation, and uint8 is left as it is.
        zero_to_one: Only divide floats by 255.
        pads_to_largest: Images are as large as the largest in the global batch. `size` then
            serves only a batch in which none can be read.
        antialias: Filter each window to its final size, and change the colour after that.
        may_reduce: Let the decoder shrink an image that would be shrunk by half or more anyway.
    """

    size: Pair | None
    dtype: str = "float32"
    channels_first: bool = False
    name: str = "image"
    zero_to_one: bool = False
    pads_to_largest: bool = False
    antialias: bool = False
    may_reduce: bool = True

    @cached_property
    def _pixels(self) -> PixelFormat:
        return pixel_format(self.dtype, self.channels_first, self.zero_to_one)

    def fields(self, canvas: Pair | None) -> Fields:
        return {self.name: Field(self._shape(canvas), self._pixels.dtype) if canvas else RAGGED}

    def render(
        self,
        plan: Plan,
        row: int,
        pictures: list[NDArray[np.uint8]],
        buffers: Buffers,
        laps: Laps,
    ) -> None:
        """Overwrite one row's image, given the decoded pixels of each of its layers."""
        at, layers, placement = (
            plan.rows.start + row,
            plan.layers_of[row],
            plan.placements.each[row],
        )
        if buffers.canvas is None:
            shape = self._shape(plan.placements.pairs[row, VISIBLE].tolist())
            buffers[self.name][at] = buffers.empty(f"image {at}", shape, self._pixels.dtype)
        image, (factor, _) = buffers[self.name][at], plan.placements.reads[layers[0]]

        if placement and self.antialias:
            window = (plan.layers.window[layers[0]] / factor).tolist()
            pictures, factor = [resize_window(pictures[0], window, placement.resized)], 1
            placement = placement._replace(original=placement.resized, is_whole=True)
            laps.append(("resize", perf_counter()))
        if plan.color is not None:
            pictures = [recolor(pixels, plan.color[row].tolist()) for pixels in pictures]
            laps.append(("augment", perf_counter()))
        if placement and placement.is_whole:
            resize_into(image, pictures[0], placement, self._pixels, factor)
        else:
            factors = [plan.placements.reads[layer][0] for layer in layers]
            own = plan.layers.take_groups(np.array([row]))
            visible = plan.placements.pairs[row, VISIBLE].tolist()
            warp_into(image, pictures, factors, own, visible, self._pixels)
        laps.append(("resize", perf_counter()))

    def _shape(self, size: Pair) -> tuple[int, ...]:
        return (3, *size) if self.channels_first else (*size, 3)

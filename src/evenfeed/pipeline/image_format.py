"""The form of a batch's images, and the choice of the kernel that renders a row."""

from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any, Self

from numpy.typing import NDArray

from evenfeed.core.laps import Laps
from evenfeed.pipeline.draft import Draft
from evenfeed.pipeline.outputs import RAGGED, Buffers, Field, Fields
from evenfeed.pipeline.placement import VISIBLE, Pair, Placements
from evenfeed.pipeline.plan import Plan
from evenfeed.pipeline.render.antialias import resize_window
from evenfeed.pipeline.render.color import recolor
from evenfeed.pipeline.render.pixels import MEAN, STD, Color, PixelFormat, pixel_format
from evenfeed.pipeline.render.resize import resize_into
from evenfeed.pipeline.render.warp import NO_PICTURE, warp_into


@dataclass(frozen=True)
class ImageFormat:
    """Each row's canvas lies at the top left of its image, and the rest of that is the fill.

    Attributes:
        size: That of every image. With None, each is as large as the part of its canvas in use.
        dtype: Floats are divided by 255 and normalised by `mean` and `std`. uint8 is left as it is.
        fill: The padding's colour, from 0 to 255. With None, padding is zeros in the output.
        pads_to_largest: Images are as large as the largest in the global batch, rounded up to
            `multiple_of`. `size` then serves only a batch in which none can be read.
        antialias: Filter each window to its final size, and change the colour after that.
        filters_below: Filter a picture that shrinks by more than this, before it is sampled.
        may_reduce: Let the decoder shrink an image that would be shrunk by half or more anyway.
    """

    size: Pair | None
    dtype: str = "float32"
    channels_first: bool = False
    name: str = "image"
    mean: Color = MEAN
    std: Color = STD
    fill: Color | None = None
    pads_to_largest: bool = False
    multiple_of: int = 1
    antialias: bool = False
    filters_below: float = 0.0
    may_reduce: bool = True

    @cached_property
    def _pixels(self) -> PixelFormat:
        return pixel_format(self.dtype, self.channels_first, self.mean, self.std, self.fill)

    def as_bytes(self) -> Self:
        """The format of a plain uint8 image with padding of the same colour."""
        fill = self.fill
        if fill is None and self.dtype != "uint8":
            fill = 255 * self.mean[0], 255 * self.mean[1], 255 * self.mean[2]
        return replace(self, dtype="uint8", channels_first=False, fill=fill)

    def fields(self, canvas: Pair | None) -> Fields:
        return {self.name: Field(self._shape(canvas), self._pixels.dtype) if canvas else RAGGED}

    def placements(self, draft: Draft) -> Placements:
        return Placements(
            draft,
            may_reduce=self.may_reduce,
            antialias=self.antialias,
            filters_below=self.filters_below,
        )

    def lend(self, plan: Plan, row: int, buffers: Buffers) -> None:
        """Give a row memory for its image, where each has a size of its own."""
        at, shape = plan.rows.start + row, self._shape(plan.placements.pairs[row, VISIBLE].tolist())
        buffers[self.name][at] = buffers.empty(f"image {at}", shape, self._pixels.dtype)

    def render(
        self, image: NDArray[Any], plan: Plan, row: int, pictures: list[Any], laps: Laps
    ) -> None:
        """Overwrite a row's image, given the pixels of each of its layers that is in view."""
        layers, placement = plan.layers_of[row], plan.placements.each[row]
        factor, _ = plan.placements.reads[layers[0]]
        if placement and self.antialias:
            window = (plan.layers.window[layers[0]] / factor).tolist()
            pictures, factor = [resize_window(pictures[0], window, placement.resized)], 1
            placement = placement._replace(original=placement.resized, is_whole=True)
            laps.append(("resize", perf_counter()))
        if plan.color is not None:
            pictures = [recolor(pixels, plan.color[row].tolist()) for pixels in pictures]
            laps.append(("augment", perf_counter()))
        if placement and placement.is_whole and not plan.placements.needs_warp[row]:
            resize_into(image, pictures[0], placement, self._pixels, factor)
        else:
            warps = plan.placements.warps()
            sampled = originals = [NO_PICTURE if pixels is None else pixels for pixels in pictures]
            if any(filters := warps.filters[layers.start : layers.stop]):
                each = zip(originals, filters, strict=True)
                sampled = [resize_window(pixels, *own) if own else pixels for pixels, own in each]
            warp_into(image, sampled, originals, layers[0], plan.layers, warps, self._pixels)
        laps.append(("resize", perf_counter()))

    def _shape(self, size: Pair) -> tuple[int, ...]:
        return (3, *size) if self.channels_first else (*size, 3)

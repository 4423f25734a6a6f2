"""The form of a batch's images, and the choice of the kernel that renders a row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.images.decoding import Size
from evenfeed.plan.sampling import Sampling
from evenfeed.render.antialias import resize_window
from evenfeed.render.pixels import MEAN, STD, Color, PixelFormat, pixel_format
from evenfeed.render.resize import resize_into
from evenfeed.render.warp import warp_into


@dataclass(frozen=True)
class ImageFormat:
    """Each row's canvas lies at the top left of its image, and the rest of that is the fill.

    Attributes:
        size: The (height, width) of every image. With None, each is as large as its canvas.
        dtype: Floats are divided by 255 and normalised by `mean` and `std`. uint8 is left as it is.
        fill: The padding's colour, from 0 to 255. With None, padding is zeros in the output.
        pads_to_largest: Images are as large as the largest in the global batch, rounded up to
            `multiple_of`. `size` then serves only a batch in which none can be read.
        filters_below: Filter a picture that shrinks by more than this, before it is sampled. Under
            half, a bilinear sample skips pixels, and so aliases.
    """

    size: Size | None
    dtype: str = "float32"
    channels_first: bool = False
    name: str = "image"
    mean: Color = MEAN
    std: Color = STD
    fill: Color | None = None
    pads_to_largest: bool = False
    multiple_of: int = 1
    filters_below: float = 0.5

    @cached_property
    def pixels(self) -> PixelFormat:
        return pixel_format(self.dtype, self.channels_first, self.mean, self.std, self.fill)

    @cached_property
    def as_bytes(self) -> Self:
        """The format of a plain uint8 image with padding of the same colour."""
        fill = self.fill
        if fill is None and self.dtype != "uint8":
            fill = 255 * self.mean[0], 255 * self.mean[1], 255 * self.mean[2]
        return replace(self, dtype="uint8", channels_first=False, fill=fill)

    def shape(self, size: Size) -> tuple[int, ...]:
        return (3, *size) if self.channels_first else (*size, 3)

    def render(
        self, image: NDArray[Any], sampling: Sampling, row: int, pictures: list[NDArray[np.uint8]]
    ) -> None:
        """Overwrite a row's image, given the picture of each layer that it shows."""
        shown, layers, sampled = sampling.shown[row], sampling.layers, [*pictures]
        for n, layer in enumerate(shown):
            window, size = sampling.filters[layer]
            if size[0]:
                sampled[n] = resize_window(pictures[n], window, size)
        if shown and (resize := sampling.resizes[shown[0]])[0]:
            (width, height), factor = layers.size[shown[0]].tolist(), sampling.reads[shown[0]][0]
            if sampled[0] is not pictures[0]:
                (height, width, _), factor = sampled[0].shape, 1
            resize_into(image, sampled[0], (width / factor, height / factor), resize, self.pixels)
            return
        own = np.array(shown, np.int64)
        terms = sampling.views.borders[own], sampling.samplers[own], layers.weight[own]
        warp_into(image, sampled, pictures, (*terms, layers.color[own]), self.pixels)

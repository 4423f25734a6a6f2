"""The form of a batch's images, and rendering rows in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.images.decoding import Size
from evenfeed.plan.layers import COLOR_TERMS, STENCIL
from evenfeed.plan.sampling import Sampling, WarpLayers
from evenfeed.render.pixels import MEAN, STD, Color, PixelFormat, pixel_format
from evenfeed.render.resize import resize_into, scaling_of
from evenfeed.render.warp import warp_into

# Up to this many pixels, a call for each row would take longer than the fast case saves.
_TINY = 2**11


@dataclass(frozen=True)
class ImageFormat:
    """Each row's canvas lies at the top left of its image, and the rest of that is the fill.

    Attributes:
        size: The (height, width) of every image. With None, each is as large as its canvas.
        dtype: Floats are normalised by `mean` and `std`, which have a value for each band. Bytes
            count as 0 to 1 for that. uint8 runs from 0 to 255, and is not normalised.
        fill: The padding's colour, from 0 to 255. With None, padding is zeros in the output.
        pads_to_largest: Images are as large as the largest in the global batch, rounded up to
            `multiple_of`. `size` then serves only a batch in which none can be read.
        filters_below: Filter a picture that shrinks by more than this, before it is sampled. Under
            half, a bilinear sample skips pixels, and so aliases.
        channels: The number of bands.
        source_dtype: That of the pictures, "uint8" or "float32".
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
    channels: int = 3
    source_dtype: str = "uint8"

    @cached_property
    def pixels(self) -> PixelFormat:
        return pixel_format(self.dtype, self.source_dtype, self.mean, self.std, self.fill)

    @cached_property
    def plain(self) -> "ImageFormat":
        """The format of a picture, with padding of the same colour."""
        fill, zeros = self.fill, (0.0,) * self.channels
        if fill is None and self.dtype != "uint8":
            fill = tuple(255 * each for each in self.mean)
        unchanged: dict[str, Any] = {"mean": zeros, "std": (1.0,) * self.channels, "fill": fill}
        return replace(self, dtype=self.source_dtype, channels_first=False, **unchanged)

    @cached_property
    def _scaling(self) -> NDArray[np.float32] | None:
        """That of `resize_into`, if this format uses it."""
        is_tiny = self.size and self.size[0] * self.size[1] <= _TINY and self.filters_below
        fits = (self.channels, self.source_dtype) == (3, "uint8") and self.dtype != "uint8"
        return scaling_of(self.mean, self.std) if fits and not is_tiny else None

    def shape(self, size: Size) -> tuple[int, ...]:
        return (self.channels, *size) if self.channels_first else (*size, self.channels)

    def render(
        self, image: NDArray[Any], sampling: Sampling, row: int, pictures: list[NDArray[Any]]
    ) -> None:
        """Overwrite a row's image, given the picture of each layer that it shows."""
        self.render_rows(image[None], sampling, range(row, row + 1), pictures)

    def render_rows(
        self, images: NDArray[Any], sampling: Sampling, rows: range, pictures: list[NDArray[Any]]
    ) -> None:
        """The same for adjacent rows, in one call of the kernel. `pictures` is one flat list."""
        shown, sampled = sampling.shown[rows.start : rows.stop], pictures
        if sampling.filters:
            filters = zip(pictures, map(sampling.filters.get, chain(*shown)), strict=True)
            sampled = [self.resized(pixels, *own) if own else pixels for pixels, own in filters]
        if images.shape[1 if self.channels_first else 3] != self.channels:
            raise ValueError(f"{images.shape} does not have {self.channels} bands")
        if not self.channels_first and images.flags.c_contiguous:
            images = images.reshape(len(images), 1, images.shape[1], -1)
        if (scaling := self._scaling) is None:
            warp_into(images, sampling.warped, shown, sampled, pictures, self.pixels)
            return
        end = 0
        for n, own in enumerate(shown):
            part, end = slice(end, end + len(own)), end + len(own)
            if len(own) == 1 and sampling.resizes.item(own[0], 0, 0):
                resize = sampling.resizes[own[0]]
                resize_into(images[n], pictures[part.start], resize, scaling, self.pixels)
            else:
                image, warped = images[n : n + 1], sampling.warped
                warp_into(image, warped, [own], sampled[part], pictures[part], self.pixels)

    def resized(
        self, picture: NDArray[Any], window: Sequence[float], size: Sequence[int]
    ) -> NDArray[Any]:
        """A box (x0, y0, x1, y1) of it at `size` (width, height), filtered as in Pillow."""
        (x0, y0, x1, y1), (width, height) = window, size
        x, y = (x1 - x0) / width, (y1 - y0) / height
        layer = WarpLayers(
            borders=np.empty((1, 0, 3)),
            extents=np.array([[0.0, 0.0, width, height]]),
            covers=(np.empty((1, 0, 3)), np.zeros((1, STENCIL + 5), np.int64)),
            weight=np.ones(1),
            color=np.empty((1, 0, COLOR_TERMS)),
            samplers=np.array([[[x, 0, x0 + (x - 1) / 2], [0, y, y0 + (y - 1) / 2], [0, 0, 1.0]]]),
            is_filtered=np.ones(1, bool),
            painted=np.zeros((1, 2), np.int64),
        )
        result, pictures = np.empty((1, 1, height, width * self.channels), picture.dtype), [picture]
        warp_into(result, layer, [[0]], pictures, pictures, self.plain.pixels)
        return result.reshape(height, width, -1)

"""Random erasing (Zhong et al., 2020)."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.data.source import Source
from evenfeed.ops.crops import TRIES, random_windows
from evenfeed.plan.op import Needs, Op
from evenfeed.render.image_format import ImageFormat

_RATIOS = (0.3, 1 / 0.3)


@dataclass(frozen=True, repr=False)
class Erase(Op):
    """With the chance `p`, fills a rectangle with noise, as timm does. All labels stay.

    Args:
        area: The range of the rectangle's share of the canvas.
        noise: It has the recipe's `mean` and `std`. If False, the rectangle is black.
    """

    p: float = 0.25
    area: tuple[float, float] = (0.02, 1 / 3)
    noise: bool = field(default=True, kw_only=True)
    _needs = Needs.PIXELS
    _levels: ClassVar[NDArray[Any]]
    """[bands, 256], the value that each random byte stands for."""

    def for_format(self, form: ImageFormat) -> Self:
        normal = np.sort(keys.normal(0, 2**14)).reshape(256, -1).mean(axis=1)
        levels = (np.outer(form.std, normal) + np.array(form.mean)[:, None]) * self.noise
        if form.source_dtype == "uint8":
            levels = np.rint(255 * levels.clip(0, 1))
        return self._with(_levels=levels.astype(form.source_dtype))

    def _paint(self, image: NDArray[Any], key: int, source: Source) -> NDArray[Any]:
        # The draw numbered 0 has chosen the row.
        draws = keys.fractions(key, 3 + 2 * TRIES)[None, 1:]
        windows, found = random_windows(np.array([image.shape[1::-1]]), self.area, _RATIOS, draws)
        if found[0]:
            left, top, right, bottom = map(int, windows[0])
            patch = image[top:bottom, left:right]
            bits = keys.random_bits(keys.derive(key, 0), patch.size // 8 + 1)
            planes = bits.view(np.uint8)[: patch.size].reshape(-1, *patch.shape[:2])
            for band, plane in enumerate(planes):
                patch[..., band] = self._levels[band].take(plane)
        return image

"""Random erasing (Zhong et al., 2020)."""

from dataclasses import field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import keys
from evenfeed.data.source import Source
from evenfeed.ops.crops import TRIES, random_windows
from evenfeed.plan.op import Needs, Op, changed
from evenfeed.render.image_format import ImageFormat

_RATIOS = (0.3, 1 / 0.3)
_PIXELS = 2**16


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
    _texture: ClassVar[NDArray[Any]]
    """[pixels, bands] of noise. Copying from a random place in it is far quicker than drawing."""

    def _paint(self, image: NDArray[Any], key: int, source: Source) -> NDArray[Any]:
        # The draw numbered 0 has chosen the row.
        draws = keys.fractions(key, 3 + 2 * TRIES)[None, 1:]
        windows, found = random_windows(np.array([image.shape[1::-1]]), self.area, _RATIOS, draws)
        if found[0]:
            left, top, right, bottom = map(int, windows[0])
            patch, start = image[top:bottom, left:right], keys.derive(key, 0) % (_PIXELS // 2)
            patch[:] = np.resize(self._texture[start:].ravel()[: patch.size], patch.shape)
        return image


def with_noise(op: Erase, form: ImageFormat) -> Erase:
    """A copy that fills with values of this format."""
    normal = keys.normal(0, _PIXELS * form.channels).reshape(_PIXELS, -1)
    texture = (normal * form.std + form.mean) * op.noise
    if form.source_dtype == "uint8":
        texture = np.rint(255 * texture.clip(0, 1))
    return changed(op, _texture=texture.astype(form.source_dtype))

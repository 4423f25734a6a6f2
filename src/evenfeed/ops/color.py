"""Changes of colour. They reach each image before it is blended, and never the padding."""

from evenfeed.plan.draft import Draft
from evenfeed.plan.layers import GAIN, GREY, HUE, MEAN, SATURATION, SWAP, VALUE
from evenfeed.plan.op import Op


class HSV(Op):
    """Ultralytics' change of colour. All three draws are uniform.

    Args:
        hue: The most that the hue turns either way, as a share of the circle.
        saturation: The saturation gets a factor from 1 - saturation to 1 + saturation.
        value: The same for the value.
    """

    hue: float = 0.015
    saturation: float = 0.7
    value: float = 0.4
    _needs_rgb = True

    def _edit(self, draft: Draft) -> None:
        changes = (2 * draft.draws(3) - 1) * (self.hue, self.saturation, self.value)
        draft.recolor(dict(zip((HUE, SATURATION, VALUE), changes.T, strict=True)))


class Photometric(Op):
    """torchvision's `RandomPhotometricDistort`, without its permutation of the channels.

    The changes come in the order of the arguments, except that half of the time contrast is last.

    Args:
        brightness: The values get a uniform factor from 1 - brightness to 1 + brightness.
        contrast: The same for their distance from the image's mean grey.
        saturation: The same for their distance from their pixel's grey.
        hue: The most that the hue turns either way, as a share of the circle.
        p: The chance of each of the four.
    """

    brightness: float = 0.125
    contrast: float = 0.5
    saturation: float = 0.5
    hue: float = 0.05
    p: float = 0.5
    _needs_rgb = True

    def _edit(self, draft: Draft) -> None:
        draws = draft.draws(9)
        limits = self.brightness, self.contrast, self.saturation, self.hue
        changes = (2 * draws[:, :4] - 1) * limits * (draws[:, 4:8] < self.p)
        brightness, contrast, saturation, hue = changes.T
        early, late = contrast * (draws[:, 8] < 0.5), contrast * (draws[:, 8] >= 0.5)
        draft.recolor(
            {GAIN: brightness},
            {GAIN: early, MEAN: -early},
            {GAIN: saturation, GREY: -saturation, HUE: hue},
            {GAIN: late, MEAN: -late},
        )


class Gray(Op):
    """With the chance `p`, gives all three channels the pixel's grey, as Pillow weighs it."""

    p: float
    _needs_rgb = True

    def _edit(self, draft: Draft) -> None:
        share = self._chosen(draft).astype(float)
        draft.recolor({GAIN: -share, GREY: share})


class SwapChannels(Op):
    """With the chance `p`, exchanges red and blue. It is Ultralytics' `bgr`."""

    p: float
    _needs_rgb = True

    def _edit(self, draft: Draft) -> None:
        draft.recolor({SWAP: self._chosen(draft)})

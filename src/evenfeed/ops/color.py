"""Changes of colour. They reach each image before it is blended, and never the padding."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evenfeed.plan.draft import Draft
from evenfeed.plan.layers import COLOR_TERMS, GAIN, GREY, HUE, MEAN, SATURATION, SWAP, VALUE
from evenfeed.plan.op import Op


@dataclass(frozen=True, repr=False)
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
        steps = np.zeros((len(changes), 1, COLOR_TERMS))
        steps[:, 0, [HUE, SATURATION, VALUE]] = changes
        draft.recolor(steps)


@dataclass(frozen=True, repr=False)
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
        (brightness, contrast, saturation, hue), rows = changes.T, np.arange(len(draws))
        steps, place = np.zeros((len(draws), 4, COLOR_TERMS)), np.where(draws[:, 8] < 0.5, 1, 3)
        steps[:, 0, GAIN] = brightness
        steps[rows, place, GAIN], steps[rows, place, MEAN] = contrast, -contrast
        steps[:, 2, GAIN], steps[:, 2, GREY], steps[:, 2, HUE] = saturation, -saturation, hue
        draft.recolor(steps)


@dataclass(frozen=True, repr=False)
class _FixedChange(Op):
    p: float
    _needs_rgb = True
    _terms: ClassVar[dict[int, float]]

    def _edit(self, draft: Draft) -> None:
        steps = np.zeros((len(draft.keys), 1, COLOR_TERMS))
        steps[:, 0, [*self._terms]] = np.outer(self._chosen(draft), [*self._terms.values()])
        draft.recolor(steps)


@dataclass(frozen=True, repr=False)
class Gray(_FixedChange):
    """With the chance `p`, gives all three channels the pixel's grey, as Pillow weighs it."""

    _terms: ClassVar[dict[int, float]] = {GAIN: -1, GREY: 1}


@dataclass(frozen=True, repr=False)
class SwapChannels(_FixedChange):
    """With the chance `p`, exchanges red and blue. It is Ultralytics' `bgr`."""

    _terms: ClassVar[dict[int, float]] = {SWAP: 1}

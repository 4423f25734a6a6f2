"""Fitting the canvas into the output. Every list of ops ends in this."""

import math
from dataclasses import dataclass

import numpy as np

from evenfeed.ops.arguments import MAX_SCALE, interval, refuse_no_pixel
from evenfeed.ops.crops import CenterCrop
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.frame import Frame, Zoom
from evenfeed.plan.op import Motion, Op


@dataclass(frozen=True, repr=False)
class ScaleJitter(Op):
    """Resizes the canvas to fit the output times a uniform draw from `scale`.

    Of a larger result it keeps a random window. A smaller one lies as the recipe's `fit` says.
    """

    scale: tuple[float, float] = (0.8, 1.2)

    def _checked(self) -> dict[str, object]:
        scale = interval(self, "scale", (0.8, 1.2), 0, MAX_SCALE)
        refuse_no_pixel(scale)
        return {"scale": scale}

    def _rehearsal(self) -> Op:
        return ScaleJitter((self.scale[1], self.scale[1]))

    def _motion(self) -> Motion:
        return Motion.UPRIGHT

    def _edit(self, draft: Draft) -> None:
        draws, (low, high), frame = draft.draws(3), self.scale, draft.frame
        multiples = low + draws[:, :1] * (high - low)
        if frame.sides_for is None:
            resized, output = frame.fitted(draft.canvas, multiples), np.array(frame.size)
        else:
            output = np.array([frame.shaped_like(*size) for size in draft.canvas.tolist()])
            resized = np.maximum(np.rint(output * multiples), 1)
            output = np.minimum(output, resized)
        corners = frame.corners(resized - output, draws[:, 1:])
        draft.view(scaling(len(draws), resized / draft.canvas, -corners), output)

    def _zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        if frame.sides_for is None:
            return [frame.zoom(zoom, self.scale[1])]
        width, height = frame.shaped_like(math.ceil(zoom.width), math.ceil(zoom.height))
        scale = zoom.scale * max(width / zoom.width, height / zoom.height)
        # A smaller result is a smaller canvas, which a later fit enlarges to the same scale.
        return [Zoom(width, height, scale * max(self.scale[1], 1), True)]


def fit_for(frame: Frame) -> Op:
    """The op that brings any canvas to the output."""
    return _CENTER_CROP if frame.fit == "crop" else _FIT


_FIT, _CENTER_CROP = ScaleJitter((1, 1)), CenterCrop()

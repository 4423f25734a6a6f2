"""Resizing by a random multiple of the output's size, and keeping a random window of the result.

The arithmetic is float32 in the Model Garden's order, since its rounding decides sizes and offsets.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core.keys import Purpose
from evenfeed.pipeline.draft import Draft, Op, scaling
from evenfeed.pipeline.frame import Frame, Zoom
from evenfeed.pipeline.placement import Pair


@dataclass(frozen=True)
class FitToSize(Op):
    """Fits each canvas into the output times a draw from `scale`, as the draft's frame says."""

    scale: tuple[float, float] = (1.0, 1.0)

    def edit(self, draft: Draft) -> None:
        sizes, frame = draft.canvas, draft.frame
        multiples, shares = _draw(draft, self.scale)
        most_scale = np.maximum.reduce(frame.scales(sizes), axis=1) * self.scale[1]
        _crop(draft, frame.fitted(sizes, multiples), np.array(frame.size), shares, most_scale)

    def zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        return [frame.zoom(zoom, self.scale[1])]


@dataclass(frozen=True)
class FitToSides(Op):
    """Gives each image a canvas of its own shape, and fills that times a draw from `scale`.

    Attributes:
        sides_for: The shorter and the longer side of the canvas, for an image with these.
    """

    sides_for: Callable[[int, int], Pair]
    scale: tuple[float, float] = (1.0, 1.0)

    def edit(self, draft: Draft) -> None:
        sizes = draft.canvas
        output = np.array([self._canvas_for(*size) for size in sizes.tolist()]).clip(min=1)
        multiples, shares = _draw(draft, self.scale)
        most_scale = np.maximum(*(output / sizes).T) * self.scale[1]
        resized = np.maximum(np.rint(output * multiples), 1)
        if draft.limit is not None:
            # A substitute, or an image that a transform has reshaped, may not fit its batch.
            visible = np.minimum(resized - _offsets(resized, output, shares), output)
            if (rows := (visible > draft.limit).any(axis=1)).any():
                output[rows] = draft.limit
                resized[rows] = Frame(draft.limit).fitted(sizes[rows], multiples[rows])
        _crop(draft, resized, output, shares, most_scale)

    def zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        height, width = self._canvas_for(math.ceil(zoom.height), math.ceil(zoom.width))
        scale = max(height / zoom.height, width / zoom.width) * self.scale[1]
        return [Zoom(height, width, zoom.scale * scale, True)]

    def _canvas_for(self, height: int, width: int) -> Pair:
        short, long = self.sides_for(min(height, width), max(height, width))
        return (short, long) if height <= width else (long, short)


def _draw(draft: Draft, scale: tuple[float, float]) -> tuple[NDArray[Any], NDArray[float32]]:
    """Each row's multiple [rows, 1], and where its window lies as shares [rows, 2] of its room."""
    draws, (low, high) = draft.draws(Purpose.GEOMETRY, 4), scale  # The first draw is Flip's.
    return low + draws[:, 1:2] * (high - low), draws[:, 2:].astype(float32)


def _offsets(resized: NDArray[Any], output: NDArray[Any], shares: NDArray[Any]) -> NDArray[float32]:
    return np.floor((np.maximum(resized - output, 0) * shares).astype(float32))


def _crop(
    draft: Draft,
    resized: NDArray[Any],
    output: NDArray[Any],
    shares: NDArray[float32],
    most_scale: NDArray[np.float64],
) -> None:
    shifts = -_offsets(resized, output, shares)
    if draft.frame.fit == "center":
        shifts = shifts + draft.frame.margins(resized)
    draft.move(scaling(len(resized), resized / draft.canvas, shifts), output, most_scale)

"""Anchor boxes on a feature pyramid."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError

_MAX_LEVEL = 14
_MAX_ANCHORS = 2**27


@dataclass(frozen=True)
class Anchors:
    """Anchors at every cell of the levels min_level..max_level, where level l has stride 2^l.

    Their order, slowest first, is level, row, column, scale, aspect ratio. They are never clipped.

    Attributes:
        num_scales: Sizes per level, spread over one octave.
        aspect_ratios: Width over height. Their order matters to a trained model.
        size: The side of the smallest square anchor, in strides.
    """

    min_level: int = 3
    max_level: int = 7
    num_scales: int = 3
    aspect_ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    size: float = 4.0

    def __post_init__(self) -> None:
        min_level = checks.integer("min_level", self.min_level, 0, _MAX_LEVEL)
        ratios = checks.sequence("aspect_ratios", self.aspect_ratios, "a list of numbers")
        if not ratios:
            raise ArgumentError("aspect_ratios is empty. Give at least one, such as (1.0,).")
        checks.set_frozen_fields(
            self,
            min_level=min_level,
            max_level=checks.integer("max_level", self.max_level, min_level, _MAX_LEVEL),
            num_scales=checks.integer("num_scales", self.num_scales, 1, 2**10),
            aspect_ratios=tuple(checks.number("aspect_ratios", r, 1e-3, 1e3) for r in ratios),
            size=checks.number("The anchors' size", self.size, 1e-2, 1e3),
        )


@dataclass(frozen=True, eq=False)
class AnchorGrid:
    """The anchors of one canvas. Level number n (from 0) owns boxes[starts[n]:starts[n + 1]]."""

    anchors: Anchors
    canvas: tuple[int, int]
    levels: range
    boxes: NDArray[float32]
    """[anchors, 4] of (y0, x0, y1, x1)."""
    starts: NDArray[np.int64]
    cells: NDArray[np.int64]
    """[levels, 3] of (rows, columns, stride)."""
    half_sizes: NDArray[float32]
    """[levels, anchors per cell, 2] of half (height, width)."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A bound recipe's pickle stays small, since the grid is made again."""
        return anchor_grid, (self.anchors, self.canvas)

    def by_level(self, values: NDArray[Any], *batch: int) -> dict[int, NDArray[Any]]:
        """Views [*batch, rows, columns, values per cell] of a buffer laid out level by level."""
        flat = values.reshape(-1)
        ends = (self.starts * (len(flat) // len(self.boxes))).tolist()
        return {
            level: flat[ends[n] : ends[n + 1]].reshape(*batch, rows, columns, -1)
            for n, (level, (rows, columns, _)) in enumerate(
                zip(self.levels, self.cells.tolist(), strict=True)
            )
        }

    def places(self, anchors: NDArray[np.int64], row: int, batch: int) -> NDArray[np.int64]:
        """Where one image's `anchors` are in a batch's buffer that is laid out level by level."""
        level = self.starts.searchsorted(anchors, "right") - 1
        start = self.starts[level]
        return anchors + (batch - 1) * start + row * (self.starts[level + 1] - start)


@functools.lru_cache(maxsize=16)
def anchor_grid(anchors: Anchors, size: tuple[int, int]) -> AnchorGrid:
    """The grid over `size`, rounded up to whole cells of the coarsest level."""
    coarsest = 2**anchors.max_level
    height, width = (math.ceil(side / coarsest) * coarsest for side in size)
    levels = range(anchors.min_level, anchors.max_level + 1)
    cells = np.array([(height >> level, width >> level, 2**level) for level in levels], np.int64)
    counts = cells[:, 0] * cells[:, 1] * anchors.num_scales * len(anchors.aspect_ratios)
    if height * width > checks.MAX_PIXELS or counts.sum() > _MAX_ANCHORS:
        raise ArgumentError(
            f"size={size} with {anchors} needs a canvas of {height} x {width} and {counts.sum():,} "
            "anchors; the limits are 2^28 pixels and 2^27 anchors. Use a smaller size or fewer "
            "levels."
        )

    half_sizes = np.array([_half_sizes(anchors, 2**level) for level in levels], float32)
    boxes = []
    for (rows, columns, stride), halves in zip(cells.tolist(), half_sizes, strict=True):
        centres = ((np.indices((rows, columns)).reshape(2, -1, 1).T + 0.5) * stride).astype(float32)
        centres = centres.reshape(-1, 1, 2)
        boxes.append(np.concatenate([centres - halves, centres + halves], axis=2).reshape(-1, 4))
    starts = np.concatenate([[0], counts.cumsum()])
    flat = np.ascontiguousarray(np.concatenate(boxes))
    return AnchorGrid(anchors, (height, width), levels, flat, starts, cells, half_sizes)


def _half_sizes(anchors: Anchors, stride: int) -> list[tuple[float, float]]:
    sides = [
        anchors.size * stride * 2 ** (k / anchors.num_scales) for k in range(anchors.num_scales)
    ]
    return [
        (side * ratio**-0.5 / 2, side * ratio**0.5 / 2)
        for side in sides
        for ratio in anchors.aspect_ratios
    ]

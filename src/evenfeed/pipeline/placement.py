"""From a draft's layers to what the decoder and the render kernels are told."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.pipeline.draft import Draft
from evenfeed.pipeline.warps import Warps

Pair = tuple[int, int]
"""(y, x), or (height, width)."""

# The pairs and the flags of a row in `Placements`, in the order of `Placement`.
ORIGINAL, CANVAS, RESIZED, OFFSET, VISIBLE = range(5)
FLIP, IS_WHOLE, IS_SEPARABLE = range(3)

# A matrix is off by far less than this for the sizes that a recipe allows.
_TOLERANCE = 1e-6


class Placement(NamedTuple):
    """The case without rotation: an image is flipped, resized to whole pixels, and cropped."""

    original: Pair
    canvas: Pair
    resized: Pair
    offset: Pair
    """The canvas's corner in the resized image. It is negative where padding comes first."""
    visible: Pair
    """The bottom right corner of the image on the canvas."""
    flip: bool
    is_whole: bool = True
    """If False, it is the layer's window that is resized, and not all of the image."""

    def image_info(self) -> tuple[tuple[float, float], ...]:
        """[4, 2], to be stored as float32: original size, canvas, scale and offset."""
        scale = self.resized[0] / self.original[0], self.resized[1] / self.original[1]
        return self.original, self.canvas, scale, self.offset


class Placements:
    """Where each row's image lands.

    Attributes:
        pairs: int64 [rows, 5, 2]. A row that is not separable has only its original size, its
            canvas, and that canvas as its visible part.
        flags: bool [rows, 3].
        each: By row, the `Placement`, or None if the row's layers must be warped.
        needs_warp: By row, whether its pixels must be warped even so, for their colour or filter.
        reads: By layer, the decoder's reduction, and how many rows of the image are used.
    """

    _warps: Warps | None = None

    def __init__(
        self, draft: Draft, *, may_reduce: bool, antialias: bool, filters_below: float = 0.0
    ) -> None:
        layers, rows = draft.layers, len(draft.keys)
        pairs, flags = np.zeros((rows, 5, 2), np.int64), np.zeros((rows, 3), bool)
        reads = np.empty((len(layers.size), 2), np.int64)
        geometry = layers.offsets, layers.size, layers.matrix, layers.window, layers.weight
        _place(pairs, flags, draft.canvas, *geometry, layers.edges)
        _plan_reads(
            reads,
            pairs,
            flags,
            *geometry[:2],
            layers.window,
            layers.most_scale,
            may_reduce,
            antialias,
        )
        self.pairs, self.flags = pairs, flags
        self._layers, self._factors, self._filters_below = layers, reads[:, 0], filters_below
        self.needs_warp: list[bool] = [False] * rows
        if filters_below:
            own, filters = layers.offsets[:-1], self.warps().filters
            is_filtered = [filters[layer] is not None for layer in own.tolist()]
            self.needs_warp = np.logical_or(
                layers.color[own].any(axis=(1, 2)), is_filtered
            ).tolist()
        self.reads: list[list[int]] = reads.tolist()
        # Placement's own constructor is written in Python, and would take three times as long.
        self.each = [
            tuple.__new__(Placement, (*map(tuple, sizes), flip, is_whole)) if is_separable else None
            for sizes, (flip, is_whole, is_separable) in zip(
                pairs.tolist(), flags.tolist(), strict=True
            )
        ]

    def warps(self) -> Warps:
        """It is worked out on first use, since the Model Garden's geometry needs none of it."""
        if self._warps is None:
            limits, factors = self.pairs[:, VISIBLE].copy(), self._factors.copy()
            self._warps = Warps(self._layers, limits, factors, self._filters_below)
        return self._warps


@brief_kernel
def _place(
    pairs: NDArray[np.int64],
    flags: NDArray[np.bool_],
    canvas: NDArray[np.int64],
    offsets: NDArray[np.int64],
    sizes: NDArray[np.int64],
    matrices: NDArray[np.float64],
    windows: NDArray[np.float64],
    weights: NDArray[np.float64],
    edges: NDArray[np.float64],
) -> None:
    for row in range(len(pairs)):
        layer = offsets[row]
        matrix, window = matrices[layer], windows[layer]
        is_separable = offsets[row + 1] == layer + 1 and weights[layer] == 1 and matrix[0, 0] > 0
        is_separable &= not _is_cut(window, edges[layer])
        is_whole = True
        for axis in range(2):
            start = matrix[axis, axis] * window[axis] + matrix[axis, 2]
            end = matrix[axis, axis] * window[axis + 2] + matrix[axis, 2]
            low, high = np.rint(min(start, end)), np.rint(max(start, end))
            error = abs(min(start, end) - low) + abs(max(start, end) - high)
            is_separable &= matrix[axis, 1 - axis] == 0 and error < _TOLERANCE
            is_separable &= max(low, 0) < min(high, canvas[row, axis])
            is_whole &= window[axis] == 0 and window[axis + 2] == sizes[layer, axis]
            pairs[row, ORIGINAL, axis] = sizes[layer, axis]
            pairs[row, CANVAS, axis] = canvas[row, axis]
            pairs[row, RESIZED, axis], pairs[row, OFFSET, axis] = high - low, -low
            pairs[row, VISIBLE, axis] = min(high, canvas[row, axis])
        for axis in range(0 if is_separable else 2):
            pairs[row, RESIZED, axis] = pairs[row, OFFSET, axis] = 0
            pairs[row, VISIBLE, axis] = canvas[row, axis]
        flags[row, FLIP] = matrix[0, 0] * matrix[1, 1] < matrix[0, 1] * matrix[1, 0]
        flags[row, IS_WHOLE], flags[row, IS_SEPARABLE] = is_separable and is_whole, is_separable


@subkernel
def _is_cut(window: NDArray[np.float64], edges: NDArray[np.float64]) -> bool:
    for n in range(len(edges)):
        down = min(edges[n, 0] * window[0], edges[n, 0] * window[2])
        across = min(edges[n, 1] * window[1], edges[n, 1] * window[3])
        if down + across + edges[n, 2] < -_TOLERANCE:
            return True
    return False


@brief_kernel
def _plan_reads(
    reads: NDArray[np.int64],
    pairs: NDArray[np.int64],
    flags: NDArray[np.bool_],
    offsets: NDArray[np.int64],
    sizes: NDArray[np.int64],
    windows: NDArray[np.float64],
    most_scales: NDArray[np.float64],
    may_reduce: bool,
    antialias: bool,
) -> None:
    """The reduction is the largest power of two by which the image shrinks whatever the draw."""
    for row in range(len(pairs)):
        for layer in range(offsets[row], offsets[row + 1]):
            factor, depth = 1, sizes[layer, 0]
            while may_reduce and 2 * factor <= min(1 / most_scales[layer], 2.0**32):
                factor *= 2
            if antialias and flags[row, IS_SEPARABLE]:
                # The filter reaches one output pixel past the window.
                top, bottom = windows[layer, 0], windows[layer, 2]
                depth = math.ceil(bottom + max((bottom - top) / pairs[row, RESIZED, 0], 1.0))
            reads[layer, 0], reads[layer, 1] = factor, depth

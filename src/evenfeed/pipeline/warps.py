"""Where each output pixel is sampled in each layer's picture, for the rows that are warped."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import brief_kernel, subkernel
from evenfeed.pipeline.draft import Layers
from evenfeed.pipeline.geometry import (
    Floats,
    area,
    borders_of,
    clear_bounds,
    cut_polygon,
    mapped,
    set_rectangle,
    widen,
)

# Rounding must not decide whether an image that is exactly halved gets filtered.
_TOLERANCE = 1e-6


class Warps:
    """All by layer.

    Attributes:
        borders: [layers, borders, 3], which bound what it shows of its canvas.
        inverses: [layers, 2, 3], from (y, x, 1) on the canvas to its image.
        is_shown: A list of whether any of it is in view. If not, it need not be decoded.
        filters: A list with None or, if its picture is filtered before it is sampled, the window
            (y0, x0, y1, x1) of the picture and the size that this is resized to.
        samplers: [layers, 2, 3], from an output pixel's (row, column, 1) to a row and column of the
            picture that is sampled.
    """

    def __init__(
        self,
        layers: Layers,
        limits: NDArray[np.int64],
        factors: NDArray[np.int64],
        filters_below: float,
    ) -> None:
        """A picture is reduced by its factor, and is filtered if it shrinks by more than
        `filters_below` from there."""
        self.borders, self.inverses = borders_of(layers, limits)
        count = len(factors)
        is_shown, self.samplers = np.empty(count, bool), np.zeros((count, 2, 3))
        windows, sizes = np.empty((count, 4)), np.zeros((count, 2), np.int64)
        _plan_samples(
            (is_shown, self.samplers, windows, sizes),
            (layers.matrix, layers.window, self.borders, self.inverses),
            factors,
            filters_below,
        )
        self.is_shown: list[bool] = is_shown.tolist()
        self.filters: list[tuple[Any, Any] | None] = [
            (window, size) if size[0] else None
            for window, size in zip(windows.tolist(), sizes.tolist(), strict=True)
        ]


@brief_kernel
def _plan_samples(
    results: tuple[NDArray[np.bool_], Floats, Floats, NDArray[np.int64]],
    layers: tuple[Floats, Floats, Floats, Floats],
    factors: NDArray[np.int64],
    filters_below: float,
) -> None:
    (is_shown, samplers, windows, sizes), (matrices, used, borders, inverses) = results, layers
    polygon, spare = np.empty((borders.shape[1] + 4, 2)), np.empty((borders.shape[1] + 4, 2))
    for layer in range(len(factors)):
        matrix, inverse, factor = matrices[layer], inverses[layer], float(factors[layer])
        own, window, count = used[layer], windows[layer], np.int64(4)
        set_rectangle(polygon, matrix, (own[0], own[1], own[2], own[3]))
        for n in range(4, borders.shape[1]):
            count = cut_polygon(polygon, count, borders[layer, n], spare)
        is_shown[layer] = area(polygon, count) > 0
        if not is_shown[layer]:
            continue
        clear_bounds(window)
        for n in range(count):
            y, x = mapped(inverse, polygon[n, 0], polygon[n, 1])
            widen(window, y / factor, x / factor)

        least = min(_scale(matrix, np.int64(0)), _scale(matrix, np.int64(1))) * factor
        for axis in range(2):
            start, step = 0.0, 1.0
            if least < filters_below - _TOLERANCE:
                # The filtered pixels lie on the output's own grid, so that, without rotation,
                # sampling them blurs nothing further.
                step = 1 / (_scale(matrix, np.int64(axis)) * factor)
                origin = inverse[axis, 2] / factor
                start = origin + np.floor((window[axis] - origin) / step + _TOLERANCE) * step
                sizes[layer, axis] = max(np.ceil((window[2 + axis] - start) / step - _TOLERANCE), 1)
                window[axis], window[2 + axis] = start, start + sizes[layer, axis] * step
            centre = inverse[axis, 2] + (inverse[axis, 0] + inverse[axis, 1]) / 2
            samplers[layer, axis, 0] = inverse[axis, 0] / (factor * step)
            samplers[layer, axis, 1] = inverse[axis, 1] / (factor * step)
            samplers[layer, axis, 2] = (centre / factor - start) / step - 0.5


@subkernel
def _scale(matrix: Floats, axis: np.int64) -> float:
    """The canvas's pixels for each of the image's, along one axis of the image."""
    return float(np.sqrt(matrix[0, axis] ** 2 + matrix[1, axis] ** 2))

"""Where a layer is hidden within its borders: in its hole, off its stencil, or under a paste."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import subkernel
from evenfeed.core.vectors import array_at
from evenfeed.plan.geometry import span
from evenfeed.plan.layers import HIDES, LAST_HIDER, STENCIL, Covers, has_hole
from evenfeed.render.lines import fill


@subkernel
def is_covered(covers: Covers, layer: int) -> bool:
    holes, pastes = covers
    return bool(pastes[layer, LAST_HIDER] or pastes[layer, HIDES] or has_hole(holes[layer]))


@subkernel
def find_shown(
    shows: NDArray[np.uint8], covers: Covers, layer: int, points: tuple[float, float, float]
) -> None:
    """Write 1 or 0 for each of the `points` on the canvas: the first's x and y, and a step in x."""
    (holes, pastes), (x, y, step) = covers, points
    fill(shows, np.uint8(1))
    if has_hole(holes[layer]):
        start, end = span(holes[layer], y, x, len(shows), step)
        fill(shows[start:end], np.uint8(0))
    for paste in range(layer, max(pastes[layer, LAST_HIDER], layer) + 1):
        if not pastes[paste, HIDES] or paste - pastes[paste, HIDES] > layer:
            continue
        address, rows, columns, top, left = pastes[paste, STENCIL:]
        row, kept = int(np.floor(y)) - top, np.uint8(paste == layer)
        length = columns if 0 <= row < rows else 0
        stencil, first = array_at(address + row * length, length, shows), x - left
        start = end = 0
        if length:  # A step of 0 gives infinities here, or NaN.
            low, high = np.ceil(-first / step), np.ceil((length - first) / step)
            start = int(min(low, len(shows))) if low > 0 else 0
            end = int(min(high, len(shows))) if high > 0 else 0
        if kept:
            fill(shows[:start], np.uint8(0))
            fill(shows[end:], np.uint8(0))
        own = shows[start:end]
        if step == 1:
            under = stencil[int(first + start) :]
            for i in range(min(len(own), len(under))):
                own[i] &= under[i] == kept
        else:
            for i in range(len(own)):
                own[i] &= stencil[min(max(int(first + (start + i) * step), 0), length - 1)] == kept

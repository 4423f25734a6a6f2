"""The loop that scales a file's values to pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel


@kernel
def scale_rows(
    pixels: NDArray[Any],
    values: NDArray[Any],
    lows: NDArray[np.float64],
    gains: NDArray[np.float64],
    limits: tuple[float, float, float],
    no_data: tuple[float, float],
) -> None:
    """All are laid out by rows of width x bands, so that the loop is the same for any bands.

    `limits` are the lowest and highest pixel, and what is added for rounding. `no_data` is a value,
    and the magnitude from which every value counts as none.
    """
    (bottom, top, half), (missing, huge) = limits, no_data
    for y in range(len(values)):
        source, target = values[y], pixels[y]
        for n in range(len(source)):
            value = np.float64(source[n])
            level = min(max((value - lows[n]) * gains[n], bottom), top) + half
            target[n] = level if (abs(value) < huge) & (value != missing) else 0.0

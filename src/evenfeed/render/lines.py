"""The arithmetic of a line of samples, which holds one band of one output row.

Bytes are worked on as int16 with five bits of fraction, since twice as many of those fit in a
vector as floats do. float32 stays float32, with white at 1. Kernels are written once for both: they
use these functions, and cast each sum to the line's type so that it is never widened.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy import float32, int16, int32, uint16
from numpy.typing import NDArray

from evenfeed.core.kernels import subkernel
from evenfeed.core.vectors import high_product

LEVEL = 32
"""One grey level of a byte, in an int16 line."""
BLOCK = 16
"""Lines are worked on in whole blocks of so many pixels, so that no loop has a slow tail."""

Line = NDArray[Any]
_Formula = Callable[..., Any]


def _by_type(for_floats: _Formula) -> Callable[[_Formula], _Formula]:
    """In a kernel, the function runs if its first argument is an integer, and else `for_floats`."""

    def decorate(for_integers: _Formula) -> _Formula:
        def choose(first: Any, *_: Any) -> _Formula:
            return for_integers if isinstance(first, types.Integer) else for_floats

        overload(for_integers, jit_options={"error_model": "numpy"}, strict=False)(choose)
        return for_integers

    return decorate


@_by_type(lambda sample: float32(1))
def white(sample: Any) -> Any:
    return int16(255 * LEVEL)


@_by_type(lambda value: value)
def widened(value: Any) -> Any:
    """A picture's value as a sample."""
    return int16(value * LEVEL)


@_by_type(lambda like, value: value)
def as_sample(like: Any, value: Any) -> Any:
    """The nearest to a float32."""
    return int16(int32(np.rint(value)))


@_by_type(lambda like, share: float32(share))
def as_weight(like: Any, share: Any) -> Any:
    """A share from 0 to 1, for `weighted`."""
    return int16(int32(share * float32(2**15 - 1) + float32(0.5)))


@_by_type(lambda sample, base, weight: (sample - base) * weight)
def weighted(sample: Any, base: Any, weight: Any) -> Any:
    """(sample - base) * weight, rounded to the nearest."""
    return high_product(int16((sample - base) * 4), weight)


@_by_type(lambda like, value: float32(value))
def as_factor(like: Any, value: Any) -> Any:
    """A float from 0 to 4, for `times`. It is rounded up, since the product is rounded down."""
    return int16(uint16(float32(value) * float32(2**13) + float32(1)))


@_by_type(lambda sample, factor: sample * factor)
def times(sample: Any, factor: Any) -> Any:
    """For a sample from 0 to white."""
    return int16(high_product(uint16(sample * 8), uint16(factor)))


@_by_type(lambda sample, gain: np.rint(sample * gain))
def as_level(sample: Any, gain: Any) -> Any:
    """The whole grey level of a sample. A float is first multiplied by `gain`."""
    return int16(int16(sample + LEVEL // 2) >> 5)


@_by_type(lambda sample: sample)
def in_range(sample: Any) -> Any:
    """Rounding may take a byte's sample just past black or white."""
    return clamp(sample, int16(0), int16(255 * LEVEL))


@subkernel
def lesser(a: Any, b: Any) -> Any:
    """Unlike `min`, this is one instruction, since it gives `b` if either is NaN."""
    return a if a < b else b


@subkernel
def greater(a: Any, b: Any) -> Any:
    return a if a > b else b


@subkernel
def clamp(value: Any, low: Any, high: Any) -> Any:
    return lesser(greater(value, low), high)


@subkernel
def blend(a: float32, b: float32, weight: float32) -> float32:
    return a + (b - a) * weight


@subkernel
def fill(line: Line, value: Any) -> None:
    for x in range(len(line)):
        line[x] = value


@subkernel
def copy(line: Line, values: Line) -> None:
    for x in range(len(line)):
        line[x] = values[x]

"""How pixels are normalised and stored, and the subkernels that write a finished row."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32
from numpy.typing import ArrayLike, NDArray

from evenfeed.core.kernels import subkernel
from evenfeed.core.vectors import use_widest_vectors

Color = tuple[float, float, float]

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)

_FLOAT32, _BFLOAT16, _FLOAT16, _UINT8 = range(4)
# Numba has no 16-bit floats, so the kernel writes their bits.
_ENCODINGS = {
    "float32": (_FLOAT32, np.float32),
    "bfloat16": (_BFLOAT16, np.uint16),
    "float16": (_FLOAT16, np.uint16),
    "uint8": (_UINT8, np.uint8),
}
DTYPES = tuple(_ENCODINGS)
BLOCK = 16
"""Pixels per step of the inner loops: 64 bytes of float32 in each channel."""


class PixelFormat(NamedTuple):
    dtype: np.dtype[Any]
    channels_first: bool
    planes: int
    storage: type[Any]
    """The dtype that kernels write."""
    encoding: int
    scaling: NDArray[float32]
    padding: NDArray[float32]
    """Each channel's value where no image shows."""


def pixel_format(
    dtype: str,
    channels_first: bool,
    mean: Color = MEAN,
    std: Color = STD,
    fill: Color | None = None,
) -> PixelFormat:
    """uint8 is rounded and not normalised. `fill` is from 0 to 255, and None gives zeros."""
    encoding, storage = _ENCODINGS[dtype]
    gain, centre, spread = (1, 0, 1) if encoding == _UINT8 else (1 / 255, mean, std)
    padding = np.zeros(3) if fill is None else (np.multiply(fill, gain) - centre) / spread
    planes, scaling = 3 if channels_first else 1, _scaling(gain, centre, spread)
    stored = _pixel_dtype(dtype), channels_first, planes, storage, encoding
    return PixelFormat(*stored, scaling, padding.astype(float32))


def _pixel_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # It is imported late, because it takes longer than Numba.

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def _scaling(gain: float, mean: ArrayLike, std: ArrayLike) -> NDArray[float32]:
    """Gain, mean and the arguments of `quotient` for each value of a block, which vectorises."""
    exact = 1 / np.array(std, float32).astype(np.float64)
    rows = np.broadcast_arrays((gain,) * 3, mean, std, exact, exact - exact.astype(float32))
    return np.tile(np.array(rows, float32), BLOCK)


@subkernel
def split_channels(pixels: NDArray[Any], channels: NDArray[Any], width: int) -> None:
    red, green, blue = channels[:width], channels[width : 2 * width], channels[2 * width :]
    for x in range(width):
        red[x], green[x], blue[x] = pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2]


@subkernel
def blend_rows(
    upper: NDArray[float32],
    lower: NDArray[float32],
    weight: float32,
    row: NDArray[Any],
    encoding: int,
) -> None:
    """Write the blend at the start of `row`, rounded to nearest even."""
    if encoding == _FLOAT32:
        for i in range(len(upper)):
            row[i] = blend(upper[i], lower[i], weight)
    elif encoding == _UINT8:
        for i in range(len(upper)):
            row[i] = np.int32(np.rint(blend(upper[i], lower[i], weight)))
    elif encoding == _BFLOAT16:
        for i in range(len(upper)):
            bits = float32(blend(upper[i], lower[i], weight)).view(uint32)
            row[i] = uint32(bits + uint32(0x7FFF) + uint32(bits >> 16 & 1)) >> 16
    else:
        for i in range(len(upper)):
            row[i] = _float16_bits(blend(upper[i], lower[i], weight))


@subkernel
def encode_row(values: NDArray[float32], row: NDArray[Any], encoding: int) -> None:
    """Write them at the start of `row`, rounded to nearest even."""
    use_widest_vectors()
    if encoding == _UINT8:
        for i in range(len(values)):
            row[i] = np.int32(np.rint(values[i]))
    else:
        blend_rows(values, values, float32(0), row, encoding)


@subkernel
def lesser(a: float32, b: float32) -> float32:
    """Unlike `min`, this is one instruction, since it gives `b` if either is NaN."""
    return a if a < b else b


@subkernel
def greater(a: float32, b: float32) -> float32:
    return a if a > b else b


@subkernel
def clamp(value: float32, low: float32, high: float32) -> float32:
    return lesser(greater(value, low), high)


@subkernel
def blend(a: float32, b: float32, weight: float32) -> float32:
    return a + (b - a) * weight


@subkernel
def _float16_bits(value: float32) -> uint32:
    """For values within float16's range. In integers, since some processors cannot convert."""
    sign = uint32(float32(value).view(uint32) >> 16 & 0x8000)
    magnitude = abs(value)
    bits = float32(magnitude).view(uint32)
    rebiased = uint32(bits - uint32((127 - 15) << 23))
    normal = uint32(uint32(rebiased + uint32(0xFFF) + uint32(bits >> 13 & 1)) >> 13)
    # float32's step at 0.5 is float16's smallest, so this sum does the rounding.
    subnormal = uint32(float32(magnitude + float32(0.5)).view(uint32) - uint32(0x3F000000))
    return uint32(sign | (subnormal if magnitude < float32(2**-14) else normal))

"""How pixels are normalised and stored, and the subkernels that write finished samples."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import inlined, subkernel
from evenfeed.core.vectors import use_widest_vectors
from evenfeed.render.lines import LEVEL, Line, as_level, clamp, in_range, lesser

Color = tuple[float, ...]
"""A value for each band."""

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)

_FLOAT32, _BFLOAT16, _FLOAT16, _UINT8 = range(4)
_ENCODINGS = {"float32": _FLOAT32, "bfloat16": _BFLOAT16, "float16": _FLOAT16, "uint8": _UINT8}
DTYPES = tuple(_ENCODINGS)
CENTRE, GAIN, FILL = range(3)
"""The rows of `PixelFormat.terms`. A sample becomes (sample - CENTRE) * GAIN, and is FILL where no
image shows."""
_FLOAT16_MAX = 65504


class PixelFormat(NamedTuple):
    dtype: np.dtype[Any]
    encoding: int
    terms: NDArray[float32]
    """[3, bands]."""
    source: NDArray[Any]
    """An empty array with the dtype of the pictures."""
    line: Line
    """The same for their samples."""


def pixel_format(
    dtype: str, source_dtype: str, mean: Color, std: Color, fill: Color | None
) -> PixelFormat:
    """uint8 is rounded and not normalised. `fill` is from 0 to 255, and None gives zeros."""
    if dtype == "bfloat16":  # The import teaches NumPy that name. It takes longer than Numba's.
        import ml_dtypes  # noqa: F401
    encoding, is_bytes = _ENCODINGS[dtype], source_dtype == "uint8"
    centre, spread = np.array([mean, std], float)
    if encoding == _UINT8:
        centre[:], spread[:] = 0, 1 / 255
    white = 255 * LEVEL if is_bytes else 1
    shares = centre if fill is None else np.divide(fill, 255)
    terms = np.array([centre * white, 1 / (spread * white), shares * white], float32)
    samples = np.empty(0, source_dtype), np.empty(0, np.int16 if is_bytes else float32)
    return PixelFormat(np.dtype(dtype), encoding, terms, *samples)


@subkernel
def interleave(pixels: Line, lines: Line, count: int) -> None:
    """Write the first `count` pixels of `lines` [bands, pixels] one after another."""
    use_widest_vectors()
    bands = len(lines)
    if bands == 3:  # Only a constant stride vectorises.
        red, green, blue = lines[0], lines[1], lines[2]
        for x in range(count):
            pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2] = red[x], green[x], blue[x]
        return
    for band in range(bands):
        line, target = lines[band], pixels[band:]
        for x in range(count):
            target[np.uint64(bands * x)] = line[x]


@inlined
def encode(row: NDArray[np.uint8], samples: Line, centre: Line, gain: Line, encoding: int) -> None:
    """Overwrite `row`, rounding to nearest. `centre` and `gain` repeat, and so stay in the cache.

    Outputs reach kernels as bytes, so that one compiled kernel serves for every dtype.
    """
    use_widest_vectors()
    size, kind = 1 if encoding == _UINT8 else 4 if encoding == _FLOAT32 else 2, samples.dtype.type
    start, period = 0, len(gain)
    while size * start < len(row):
        part, own = row[size * start : size * (start + period)], samples[start:]
        start += period
        if encoding == _UINT8:
            for i in range(len(part)):
                part[i] = np.int32(clamp(as_level(own[i], gain[i]), kind(0), kind(255)))
        elif encoding == _FLOAT32:
            floats = part.view(float32)
            for i in range(len(floats)):
                floats[i] = (float32(in_range(own[i])) - centre[i]) * gain[i]
        else:
            halves = part.view(np.uint16)
            for i in range(len(halves)):
                value = (float32(in_range(own[i])) - centre[i]) * gain[i]
                halves[i] = _bfloat16_bits(value) if encoding == _BFLOAT16 else _float16_bits(value)


@subkernel
def _bfloat16_bits(value: float32) -> uint32:
    bits = float32(value).view(uint32)
    return uint32(bits + uint32(0x7FFF) + uint32(bits >> 16 & 1)) >> 16


@subkernel
def _float16_bits(value: float32) -> uint32:
    """Beyond float16's range, its largest. In integers, since some processors cannot convert."""
    sign = uint32(float32(value).view(uint32) >> 16 & 0x8000)
    magnitude = lesser(abs(value), float32(_FLOAT16_MAX))
    bits = float32(magnitude).view(uint32)
    rebiased = uint32(bits - uint32((127 - 15) << 23))
    normal = uint32(uint32(rebiased + uint32(0xFFF) + uint32(bits >> 13 & 1)) >> 13)
    # float32's step at 0.5 is float16's smallest, so this sum does the rounding.
    subnormal = uint32(float32(magnitude + float32(0.5)).view(uint32) - uint32(0x3F000000))
    return uint32(sign | (subnormal if magnitude < float32(2**-14) else normal))

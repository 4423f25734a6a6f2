"""One pass that normalises, flips, resizes, crops and pads an image straight into its batch.

Each source row is normalised and blended along x once, into a buffer that stays in the cache; two
such rows then blend into an output row. That is the Model Garden's order of float32 operations,
so the pixels equal its own bit for bit.
"""

from typing import Any

import ml_dtypes
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.transforms.geometry import Placement

DTYPES: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float16": np.dtype(np.float16),
    "uint8": np.dtype(np.uint8),
}
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)

_FLOAT32, _BFLOAT16, _FLOAT16, _UINT8 = range(4)
# Numba has no 16-bit floats, so the kernel writes their bits.
_ENCODINGS = {
    DTYPES["float32"]: (_FLOAT32, np.float32),
    DTYPES["bfloat16"]: (_BFLOAT16, np.uint16),
    DTYPES["float16"]: (_FLOAT16, np.uint16),
    DTYPES["uint8"]: (_UINT8, np.uint8),
}
_NORMALISED = np.array([(1 / 255,) * 3, MEAN, STD], float32)
_UNCHANGED = np.array([(1,) * 3, (0,) * 3, (1,) * 3], float32)


def resize_into(
    canvas: NDArray[Any], image: NDArray[np.uint8], placement: Placement, *, channels_first: bool
) -> None:
    """Overwrite all of `canvas` with the placed image at its top left, and zeros elsewhere.

    `image` is uint8 [height, width, 3]. `canvas` is contiguous, in one of `DTYPES`, and is
    [3, height, width] if `channels_first`. A uint8 canvas is rounded instead of normalised.
    """
    height, width, channels = (canvas.transpose(1, 2, 0) if channels_first else canvas).shape
    visible = placement.visible
    if not (
        image.shape == (*placement.original, 3)
        and image.dtype == np.uint8
        and image.size
        and canvas.flags.c_contiguous
        and channels == 3
        and 0 < visible[0] <= height
        and 0 < visible[1] <= width
    ):
        raise ValueError(f"{placement} does not lead from {image.shape} to {canvas.shape}")
    encoding, storage = _ENCODINGS[canvas.dtype]
    _resize(
        np.require(image, requirements=("C", "W")).reshape(image.shape[0], -1),
        placement.resized,
        placement.offset,
        visible,
        placement.flip,
        _UNCHANGED if encoding == _UINT8 else _NORMALISED,
        encoding,
        canvas.view(storage).reshape(3 if channels_first else 1, height, -1),
    )


@kernel
def _resize(
    source: NDArray[np.uint8],
    resized: tuple[int, int],
    offset: tuple[int, int],
    visible: tuple[int, int],
    flip: bool,
    gain_mean_std: NDArray[float32],
    encoding: int,
    planes: NDArray[Any],
) -> None:
    """`source` is [height, width * 3]; `planes` is [3, height, width] or [1, height, width * 3]."""
    values, width = source.shape[1], visible[1]
    above, below, down = _taps(source.shape[0], resized[0], offset[0], visible[0], False)
    left, right, across = _taps(values // 3, resized[1], offset[1], width, flip)

    # Per value, not per channel, so that the loop over a row vectorises.
    gain = gain_mean_std[0, 0]
    mean, std = np.empty(values, float32), np.empty(values, float32)
    for x in range(values // 3):
        for channel in range(3):
            mean[3 * x + channel] = gain_mean_std[1, channel]
            std[3 * x + channel] = gain_mean_std[2, channel]

    # _blend_pixel moves four values at a time, hence the spare one at the end of these rows.
    normalised = np.empty(values + 1, float32)
    normalised[values] = 0
    stretched = np.empty((2, 3 * width + 1), float32)
    held_even = held_odd = -1
    line = np.empty(3 * width, float32)

    for y in range(visible[0]):
        for row in (above[y], below[y]):
            if row != held_even and row != held_odd:
                pixels, target = source[row], stretched[row % 2]
                for i in range(values):
                    normalised[i] = (float32(pixels[i]) * gain - mean[i]) / std[i]
                for x in range(width):
                    _blend_pixel(normalised, 3 * left[x], 3 * right[x], across[x], target, 3 * x)
                held_even, held_odd = (held_even, row) if row % 2 else (row, held_odd)

        upper, lower, weight = stretched[above[y] % 2], stretched[below[y] % 2], down[y]
        if len(planes) == 1:
            for i in range(3 * width):
                line[i] = upper[i] + (lower[i] - upper[i]) * weight
            _store(line, planes[0, y], encoding)
        else:
            red, green, blue = line[:width], line[width : 2 * width], line[2 * width :]
            for x in range(width):
                i = 3 * x
                red[x] = upper[i] + (lower[i] - upper[i]) * weight
                green[x] = upper[i + 1] + (lower[i + 1] - upper[i + 1]) * weight
                blue[x] = upper[i + 2] + (lower[i + 2] - upper[i + 2]) * weight
            _store(red, planes[0, y], encoding)
            _store(green, planes[1, y], encoding)
            _store(blue, planes[2, y], encoding)

    for plane in range(len(planes)):
        for y in range(visible[0], planes.shape[1]):
            _store(line[:0], planes[plane, y], encoding)


@subkernel
def _taps(
    original: int, resized: int, offset: int, count: int, flip: bool
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[float32]]:
    """Along one axis: the two source indices that each output index blends, and the weight."""
    first, second = np.empty(count, np.int64), np.empty(count, np.int64)
    weight = np.empty(count, float32)
    ratio = float32(original) / float32(resized)
    for i in range(count):
        centre = (float32(i + offset) + float32(0.5)) * ratio - float32(0.5)
        floor = np.floor(centre)
        low = min(max(int(floor), 0), original - 1)
        high = min(max(int(np.ceil(centre)), 0), original - 1)
        first[i] = original - 1 - low if flip else low
        second[i] = original - 1 - high if flip else high
        weight[i] = centre - floor
    return first, second, weight


@subkernel
def _store(line: NDArray[float32], row: NDArray[Any], encoding: int) -> None:
    """Write `line` at the start of `row`, rounded to nearest even, and zeros after it."""
    if encoding == _FLOAT32:
        for i in range(len(line)):
            row[i] = line[i]
    elif encoding == _UINT8:
        for i in range(len(line)):
            row[i] = np.int32(np.rint(line[i]))
    elif encoding == _BFLOAT16:
        for i in range(len(line)):
            bits = float32(line[i]).view(uint32)
            row[i] = uint32(bits + uint32(0x7FFF) + uint32(bits >> 16 & 1)) >> 16
    else:
        for i in range(len(line)):
            row[i] = _float16_bits(line[i])
    rest = row[len(line) :]
    for i in range(len(rest)):
        rest[i] = 0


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


@intrinsic  # type: ignore[untyped-decorator]
def _blend_pixel(
    _: Any, source: Any, first: Any, second: Any, weight: Any, target: Any, at: Any
) -> Any:
    """target[at:at + 4] = a + (b - a) * weight, for a and b four values of `source`.

    LLVM does not vectorise this gather, and one vector operation per pixel halves the resize.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), 4)

        def address(array_number: int, index: Any) -> Any:
            array_type = signature.args[array_number]
            array = context.make_array(array_type)(context, builder, arguments[array_number])
            if context.enable_boundscheck:
                for reached in (index, builder.add(index, index.type(3))):
                    cgutils.do_boundscheck(context, builder, reached, array.nitems)
            return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())

        a, b = (builder.load(address(0, index), align=4) for index in arguments[1:3])
        weights = ir.Constant(vector, ir.Undefined)
        for lane in range(4):
            weights = builder.insert_element(weights, arguments[3], ir.IntType(32)(lane))
        blended = builder.fadd(a, builder.fmul(builder.fsub(b, a), weights))
        builder.store(blended, address(4, arguments[5]), align=4)
        return context.get_dummy_value()

    row = types.float32[::1]
    return types.void(row, types.intp, types.intp, types.float32, row, types.intp), generate

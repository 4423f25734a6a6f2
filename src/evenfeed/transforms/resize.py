"""One pass that normalises, flips, resizes, crops and pads an image straight into its batch.

Each source row is normalised and blended along x once, into a buffer that stays in the cache; two
such rows then blend into an output row. That is the Model Garden's order of float32 operations,
so the pixels equal its own bit for bit.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32, uint32
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.transforms.geometry import Placement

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
# Pixels per step of the inner loops: 64 bytes of float32 in each channel.
_BLOCK = 16
# Gain, mean and deviation for each value of a block, so that the loop over it vectorises.
_NORMALISED = np.tile(np.array([(1 / 255,) * 3, MEAN, STD], float32), _BLOCK)
_ZERO_TO_ONE = np.tile(np.array([[1 / 255], [0], [1]], float32), 3 * _BLOCK)
_UNCHANGED = np.tile(np.array([[1], [0], [1]], float32), 3 * _BLOCK)

_Taps = tuple[NDArray[uint32], NDArray[uint32], NDArray[float32]]
"""For each output index along an axis: the two source indices that it blends, and the weight."""


def pixel_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # late, since it takes longer to import than Numba

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def resize_into(
    canvas: NDArray[Any],
    image: NDArray[np.uint8],
    placement: Placement,
    *,
    channels_first: bool,
    factor: int = 1,
    zero_to_one: bool = False,
) -> None:
    """Overwrite all of `canvas` with the placed image at its top left, and zeros elsewhere.

    `image` is uint8 [height, width, 3], and may have been reduced by `factor`. `canvas` is
    contiguous, in one of `DTYPES`, and is [3, height, width] if `channels_first`. A uint8 canvas is
    rounded instead of normalised, and with `zero_to_one` a float one is only divided by 255.
    """
    height, width, channels = (canvas.transpose(1, 2, 0) if channels_first else canvas).shape
    visible = placement.visible
    if not (
        image.shape == (*(-(-side // factor) for side in placement.original), 3)
        and image.dtype == np.uint8
        and image.size
        and canvas.flags.c_contiguous
        and channels == 3
        and 0 < visible[0] <= height
        and 0 < visible[1] <= width
    ):
        raise ValueError(f"{placement} does not lead from {image.shape} to {canvas.shape}")
    encoding, storage = _ENCODINGS[canvas.dtype.type.__name__]
    _resize(
        np.ascontiguousarray(image).reshape(image.shape[0], -1),
        (placement.original[0] / factor, placement.original[1] / factor),
        placement.resized,
        placement.offset,
        visible,
        placement.flip,
        _UNCHANGED if encoding == _UINT8 else _ZERO_TO_ONE if zero_to_one else _NORMALISED,
        encoding,
        canvas.view(storage).reshape(3 if channels_first else 1, height, -1),
    )


@kernel
def _resize(
    source: NDArray[np.uint8],
    extent: tuple[float, float],
    resized: tuple[int, int],
    offset: tuple[int, int],
    visible: tuple[int, int],
    flip: bool,
    gain_mean_std: NDArray[float32],
    encoding: int,
    planes: NDArray[Any],
) -> None:
    """`source` is [height, width * 3]; `planes` is [3, height, width] or [1, height, width * 3]."""
    height, width = visible
    values, padded = source.shape[1], -(-width // _BLOCK) * _BLOCK
    down = np.empty(height, uint32), np.empty(height, uint32), np.empty(height, float32)
    across = np.empty(padded, uint32), np.empty(padded, uint32), np.empty(padded, float32)
    _fill_taps(down, len(source), extent[0], resized[0], offset[0], np.bool_(False), np.int64(1))
    _fill_taps(across, values // 3, extent[1], resized[1], offset[1], flip, np.int64(3))
    # _blend_pixel moves four values at a time, hence the spare room at the end of these rows.
    normalised = np.empty(values + 1, float32)
    normalised[values] = 0
    stretched = np.empty((3, 3 * (padded + _BLOCK)), float32)
    _fill_planes(
        source, down, across, width, gain_mean_std, normalised, stretched, encoding, planes
    )


@subkernel
def _fill_planes(
    source: NDArray[np.uint8],
    row_taps: _Taps,
    column_taps: _Taps,
    width: int,
    gain_mean_std: NDArray[float32],
    normalised: NDArray[float32],
    stretched: NDArray[float32],
    encoding: int,
    planes: NDArray[Any],
) -> None:
    """`stretched` holds the latest even and odd source rows, blended along x, and a spare row."""
    (above, below, down), (left, right, across) = row_taps, column_taps
    held_even = held_odd = np.int64(-1)
    is_planar = len(planes) == 3
    run = width if is_planar else 3 * width
    step, gap = (_BLOCK, planes[0].size) if is_planar else (3 * _BLOCK, _BLOCK)

    for y in range(len(down)):
        for row in (np.int64(above[y]), np.int64(below[y])):
            if row == (held_odd if row % 2 else held_even):
                continue
            held_even, held_odd = (held_even, row) if row % 2 else (row, held_odd)
            _normalise(source[row], gain_mean_std, normalised)
            target = stretched[2 if is_planar else row % 2]
            for block in range(len(across) // _BLOCK):
                # The output row comes from main memory while this loop keeps the core busy.
                for third in range(3):
                    _prefetch(planes, y * planes.shape[2] + block * step + third * gap)
                for i in range(_BLOCK):
                    x = _BLOCK * block + i
                    _blend_pixel(normalised, left[x], right[x], across[x], target, 3 * x)
            if is_planar:
                _split_channels(target, stretched[row % 2], width)
        for plane in range(len(planes)):
            start, end = plane * run, (plane + 1) * run
            upper, lower = stretched[above[y] % 2, start:end], stretched[below[y] % 2, start:end]
            _blend_rows(upper, lower, down[y], planes[plane, y], encoding)

    for plane in range(len(planes)):
        padding = planes[plane, len(down) :].reshape(-1)
        for i in range(len(padding)):
            padding[i] = 0


@subkernel
def _fill_taps(
    taps: _Taps,
    original: int,
    extent: float,
    resized: int,
    offset: int,
    flip: bool | np.bool_,
    unit: np.int64,
) -> None:
    """Fill in the taps of one axis, along which a source pixel takes `unit` values.

    The image covers `extent` of the `original` pixels: the last of a reduced one may be partial.
    """
    first, second, weight = taps
    ratio, unused = float32(extent) / float32(resized), float32(original - extent if flip else 0)
    for i in range(len(weight)):
        centre = (float32(i + offset) + float32(0.5)) * ratio - float32(0.5) + unused
        floor = np.floor(centre)
        low = min(max(int(floor), 0), original - 1)
        high = min(max(int(np.ceil(centre)), 0), original - 1)
        first[i] = unit * (original - 1 - low if flip else low)
        second[i] = unit * (original - 1 - high if flip else high)
        weight[i] = centre - floor


@subkernel
def _normalise(
    pixels: NDArray[np.uint8], gain_mean_std: NDArray[float32], normalised: NDArray[float32]
) -> None:
    gain, mean, std = gain_mean_std[0, 0], gain_mean_std[1], gain_mean_std[2]
    whole = len(pixels) // (3 * _BLOCK)
    for block in range(whole):
        for i in range(3 * _BLOCK):
            at = 3 * _BLOCK * block + i
            normalised[at] = (float32(pixels[at]) * gain - mean[i]) / std[i]
    for i in range(len(pixels) % (3 * _BLOCK)):
        at = 3 * _BLOCK * whole + i
        normalised[at] = (float32(pixels[at]) * gain - mean[i]) / std[i]


@subkernel
def _split_channels(pixels: NDArray[float32], channels: NDArray[float32], width: int) -> None:
    red, green, blue = channels[:width], channels[width : 2 * width], channels[2 * width :]
    for x in range(width):
        red[x], green[x], blue[x] = pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2]


@subkernel
def _blend_rows(
    upper: NDArray[float32],
    lower: NDArray[float32],
    weight: float32,
    row: NDArray[Any],
    encoding: int,
) -> None:
    """Write the blend at the start of `row`, rounded to nearest even, and zeros after it."""
    if encoding == _FLOAT32:
        for i in range(len(upper)):
            row[i] = _blend(upper[i], lower[i], weight)
    elif encoding == _UINT8:
        for i in range(len(upper)):
            row[i] = np.int32(np.rint(_blend(upper[i], lower[i], weight)))
    elif encoding == _BFLOAT16:
        for i in range(len(upper)):
            bits = float32(_blend(upper[i], lower[i], weight)).view(uint32)
            row[i] = uint32(bits + uint32(0x7FFF) + uint32(bits >> 16 & 1)) >> 16
    else:
        for i in range(len(upper)):
            row[i] = _float16_bits(_blend(upper[i], lower[i], weight))
    padding = row[len(upper) :]
    for i in range(len(padding)):
        padding[i] = 0


@subkernel
def _blend(a: float32, b: float32, weight: float32) -> float32:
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


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, at: Any) -> Any:
    """Hint that a contiguous array's value number `at` will be written. Any `at` is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), cgutils.voidptr_t)
        for_writing, keep_close, is_data = map(cgutils.int32_t, (1, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, for_writing, keep_close, is_data])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate

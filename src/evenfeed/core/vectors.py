"""Instructions that kernels need and that LLVM does not choose by itself.

Arrays are 1-D and contiguous. Indices are checked only when Numba's bounds checks are on.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_LINE_BYTES = 64
_FLOATS, _INDEX = types.float32[::1], types.intp
_FOUR_FLOATS = ir.VectorType(ir.FloatType(), 4)


def _check(context: Any, builder: Any, first: Any, count: int, length: Any) -> None:
    """Under Numba's bounds checks, raise unless `count` indices from `first` are below `length`."""
    if context.enable_boundscheck:
        for index in first, builder.add(first, first.type(count - 1)):
            cgutils.do_boundscheck(context, builder, index, length)


@intrinsic  # type: ignore[untyped-decorator]
def stream(_: Any, target: Any, source: Any) -> Any:
    """target[:] = source[:len(target)], past the caches. End the kernel with `finish_streaming`.

    A plain store first reads its line from memory, and evicts one that is still wanted.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into, outof = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args, arguments, strict=True)
        )
        number = cgutils.intp_t
        _check(context, builder, into.nitems, 1, builder.add(outof.nitems, number(1)))
        size = builder.mul(into.nitems, into.itemsize)
        address = builder.ptrtoint(into.data, number)
        head = builder.and_(builder.neg(address), number(_LINE_BYTES - 1))
        head = builder.select(builder.icmp_signed("<", head, size), head, size)
        tail = builder.sub(size, builder.and_(builder.sub(size, head), number(_LINE_BYTES - 1)))

        def both(at: Any, kind: Any) -> list[Any]:
            return [cgutils.pointer_add(builder, a.data, at, kind) for a in (into, outof)]

        for start, end in (number(0), head), (tail, size):
            with builder.if_then(builder.icmp_signed("<", start, end)):
                to, of = both(start, cgutils.voidptr_t)
                cgutils.raw_memcpy(builder, to, of, builder.sub(end, start), 1)
        with cgutils.for_range_slice(builder, head, tail, number(_LINE_BYTES)) as (at, _):
            to, of = both(at, ir.VectorType(cgutils.int32_t, _LINE_BYTES // 4).as_pointer())
            store = builder.store(builder.load(of, align=1), to, align=_LINE_BYTES)
            store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    fits = target.dtype == source.dtype and target.layout == source.layout == "C"
    return (types.void(target, source), generate) if fits else None


@intrinsic  # type: ignore[untyped-decorator]
def finish_streaming(_: Any) -> Any:
    """Make what was streamed visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # On x86, LLVM's own fence does not cover stores that bypass the caches.
        if builder.module.triple.startswith("x86"):
            kind = ir.FunctionType(ir.VoidType(), [])
            name = "llvm.x86.sse.sfence"
            builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [])

    return types.void(), generate


@intrinsic  # type: ignore[untyped-decorator]
def blend_four(
    _: Any, source: Any, first: Any, second: Any, weight: Any, target: Any, at: Any
) -> Any:
    """target[at:at + 4] = a + (b - a) * weight, for a and b four float32 of `source`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def four(floats: Any, index: Any) -> Any:
            array = context.make_array(_FLOATS)(context, builder, floats)
            _check(context, builder, index, 4, array.nitems)
            return builder.bitcast(builder.gep(array.data, [index]), _FOUR_FLOATS.as_pointer())

        source, first, second, weight, target, at = arguments
        a, b = (builder.load(four(source, index), align=4) for index in (first, second))
        weights = ir.Constant(_FOUR_FLOATS, ir.Undefined)
        for lane in range(4):
            weights = builder.insert_element(weights, weight, cgutils.int32_t(lane))
        blended = builder.fadd(a, builder.fmul(builder.fsub(b, a), weights))
        builder.store(blended, four(target, at), align=4)

    return types.void(_FLOATS, _INDEX, _INDEX, types.float32, _FLOATS, _INDEX), generate


@intrinsic  # type: ignore[untyped-decorator]
def use_widest_vectors(_: Any) -> Any:
    """Let the calling function's loops use AVX-512 where there is any. It changes no result.

    LLVM otherwise keeps to half that width, which costs a fifth in loops of much arithmetic.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # llvmlite's own `add` takes only the attributes that it knows by name.
        if isinstance(attributes := builder.function.attributes, set):
            set.add(attributes, '"prefer-vector-width"="512"')

    return types.void(), generate


@intrinsic  # type: ignore[untyped-decorator]
def gather(_: Any, lines: Any, at: Any, values: Any, starts: Any) -> Any:
    """lines[k, at + i] = values[starts[at + i] + k], for as many k as take 16 bytes of `lines`,
    and twice as many i. Unsigned `values` may be narrower than the 2-D `lines`.

    It loads whole runs and transposes them in registers, which is far quicker than single values.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into, outof, firsts = (
            context.make_array(signature.args[n])(context, builder, arguments[n]) for n in (0, 2, 3)
        )
        number, at, size = cgutils.intp_t, arguments[1], 128 // lines.dtype.bitwidth
        run = ir.VectorType(context.get_data_type(values.dtype), size)
        wide = ir.VectorType(context.get_data_type(lines.dtype), 2 * size)
        height, width = cgutils.unpack_tuple(builder, into.shape)

        def load(i: int) -> Any:
            start = builder.load(builder.gep(firsts.data, [builder.add(at, number(i))]))
            _check(context, builder, start := builder.zext(start, number), size, outof.nitems)
            address = builder.bitcast(builder.gep(outof.data, [start]), run.as_pointer())
            return builder.load(address, align=1)

        def shuffled(a: Any, b: Any, order: list[int]) -> Any:
            mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(order)), order)
            return builder.shuffle_vector(a, b, mask)

        _check(context, builder, number(0), size, height)
        for length in width, firsts.nitems:
            _check(context, builder, at, 2 * size, length)
        rows = [shuffled(load(i), load(size + i), [*range(2 * size)]) for i in range(size)]
        rows = [row if row.type == wide else builder.zext(row, wide) for row in rows]
        # Each round interleaves pairs of rows within 16 bytes, as one instruction does.
        half = size // 2
        low = [lane + i + side for lane in (0, size) for i in range(half) for side in (0, 2 * size)]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [shuffled(a, b, [i + n for i in low]) for a, b in pairs for n in (0, half)]
        for k, row in enumerate(rows):
            address = builder.gep(into.data, [builder.add(builder.mul(width, number(k)), at)])
            builder.store(row, builder.bitcast(address, wide.as_pointer()), align=1)

    fits = lines.layout == values.layout == starts.layout == "C" and starts.dtype == types.uint32
    return (types.void(lines, _INDEX, values, starts), generate) if fits else None


@intrinsic  # type: ignore[untyped-decorator]
def high_product(_: Any, a: Any, b: Any) -> Any:
    """a * b >> 16 for two uint16, and the nearest to a * b / 2**17 for two int16.

    Written in Python, it would be widened to 64 bits, and take five times as long.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        widen, wide = builder.sext if a.signed else builder.zext, cgutils.int32_t
        product = builder.mul(*(widen(each, wide) for each in arguments))
        high = builder.trunc(builder.lshr(product, wide(16)), arguments[0].type)
        return builder.ashr(builder.add(high, high.type(1)), high.type(1)) if a.signed else high

    return (a(a, b), generate) if a == b and a.bitwidth == 16 else None


@intrinsic  # type: ignore[untyped-decorator]
def array_at(_: Any, address: Any, count: Any, like: Any) -> Any:
    """The `count` values at an address, with the dtype of the array `like`. Its owner must live on.

    Any number of arrays thus reach a kernel as one table of integers.
    """
    result = like.dtype[::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(result)(context, builder)
        size = cgutils.intp_t(like.dtype.bitwidth // 8)
        data = builder.inttoptr(arguments[0], array.data.type)
        populate_array(array, data, [arguments[1]], [size], size, None)
        return array._getvalue()

    return result(_INDEX, _INDEX, like), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, values: Any, at: Any) -> Any:
    """Start to bring values[at] into the cache. It reads nothing, so any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, number = context.make_array(values)(context, builder, arguments[0]), cgutils.int32_t
        offset = builder.mul(arguments[1], cgutils.intp_t(values.dtype.bitwidth // 8))
        address = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, number(0), number(2), number(1)])  # Data, into level 2.

    return types.void(values, _INDEX), generate


@intrinsic  # type: ignore[untyped-decorator]
def quotient(_: Any, value: Any, divisor: Any, inverse: Any, remainder: Any) -> Any:
    """value / divisor in float32, given that 1 / divisor is inverse + remainder.

    A fused multiply-add is several times faster than dividing, and rounds alike for all but a few
    values. The caller's tests must show that it has none of those.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, divisor, inverse, remainder = arguments
        triple, _, features = context.codegen().magic_tuple()
        if triple.startswith("x86") and "+fma" not in features.split(","):
            return builder.fdiv(value, divisor)
        return builder.fma(value, inverse, builder.fmul(value, remainder))

    return types.float32(*[types.float32] * 4), generate

"""Instructions that kernels need and that LLVM does not choose by itself.

Arrays are 1-D and contiguous. Indices are checked only when Numba's bounds checks are on.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_LINE_BYTES = 64
_BYTES, _FLOATS, _INDEX = types.uint8[::1], types.float32[::1], types.intp
_FOUR_FLOATS = ir.VectorType(ir.FloatType(), 4)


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
        if context.enable_boundscheck:
            cgutils.do_boundscheck(
                context, builder, into.nitems, builder.add(outof.nitems, number(1))
            )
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
        return context.get_dummy_value()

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
        return context.get_dummy_value()

    return types.void(), generate


@intrinsic  # type: ignore[untyped-decorator]
def blend_four(
    _: Any, source: Any, first: Any, second: Any, weight: Any, target: Any, at: Any
) -> Any:
    """target[at:at + 4] = a + (b - a) * weight, for a and b four float32 of `source`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def four(floats: Any, index: Any) -> Any:
            array = context.make_array(_FLOATS)(context, builder, floats)
            if context.enable_boundscheck:
                for reached in (index, builder.add(index, index.type(3))):
                    cgutils.do_boundscheck(context, builder, reached, array.nitems)
            return builder.bitcast(builder.gep(array.data, [index]), _FOUR_FLOATS.as_pointer())

        source, first, second, weight, target, at = arguments
        a, b = (builder.load(four(source, index), align=4) for index in (first, second))
        weights = ir.Constant(_FOUR_FLOATS, ir.Undefined)
        for lane in range(4):
            weights = builder.insert_element(weights, weight, cgutils.int32_t(lane))
        blended = builder.fadd(a, builder.fmul(builder.fsub(b, a), weights))
        builder.store(blended, four(target, at), align=4)
        return context.get_dummy_value()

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
        return context.get_dummy_value()

    return types.void(), generate


@intrinsic  # type: ignore[untyped-decorator]
def load_eight(_: Any, values: Any, at: Any) -> Any:
    """The bytes values[at:at + 8] as one uint64. The first is its lowest, as on every supported
    processor."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, at = context.make_array(_BYTES)(context, builder, arguments[0]), arguments[1]
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, builder.add(at, at.type(7)), array.nitems)
        address = builder.bitcast(builder.gep(array.data, [at]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(_BYTES, types.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, values: Any, at: Any) -> Any:
    """Start to bring values[at] into the cache. It reads nothing, so any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, number = context.make_array(_BYTES)(context, builder, arguments[0]), cgutils.int32_t
        address = cgutils.pointer_add(builder, array.data, arguments[1], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, number(0), number(2), number(1)])  # Data, into level 2.
        return context.get_dummy_value()

    return types.void(_BYTES, _INDEX), generate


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

"""The maximum of two numbers, and of a number from each lane of a warp."""

from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.cuda import cgutils
from numba.cuda.extending import intrinsic

from ...._operations.interface import Function
from ...._plan.config import WARP, Capability
from .conversions import from_words, to_words
from .emit import F32, I8, I32, Context, primitive, ptx


@intrinsic
def larger(context: Context, a: types.Float, b: types.Float) -> tuple[Any, Function]:
    """Return `max(a, b)` for two floats of one type. `a` must not be NaN. If `b` is, it gives `a`.

    No GPU has an instruction for the maximum of float64. `max` takes about seven to make up for it,
    since it allows for NaN on either side. This takes three.
    """

    def generate(context: Context, builder: IRBuilder, _: Any, values: list[Value]) -> Value:
        text = "{ .reg .pred p; setp.gt.f64 p, $2, $1; selp.f64 $0, $2, $1, p; }"
        if a == types.float32:
            text = "max.f32 $0, $1, $2;"
        return ptx(builder, text, *values, gives=values[0].type, pure=True)

    return a(a, a), generate


@primitive(types.boolean)
def has_redux(builder: IRBuilder) -> Value:
    """Whether the GPU has `redux`, which reduces an integer over a warp in one instruction.

    Like a test of `__CUDA_ARCH__` in CUDA C++, this is a constant when the kernel is compiled.
    """
    name = cgutils.make_bytearray(b"__CUDA_ARCH\0")
    text = builder.module.globals.get("cuda_arch") or cgutils.global_constant(
        builder.module, "cuda_arch", name
    )
    signature = ir.FunctionType(I32, [I8.as_pointer()])
    reflect = cgutils.get_or_insert_function(builder.module, signature, "__nvvm_reflect")
    architecture = builder.call(reflect, [text.gep([I32(0), I32(0)])])
    return builder.icmp_signed(">=", architecture, I32(800))


@intrinsic
def max_over_warp(context: Context, own: types.Float) -> tuple[Any, Function]:
    """Return the maximum of a float from each lane, and whether this is the first lane to have it.

    It needs `has_redux()`. All 32 lanes must call it together, and none of them with a NaN.
    """
    result = types.Tuple((own, types.boolean))

    def generate(context: Context, builder: IRBuilder, _: Any, values: list[Value]) -> Value:
        # `redux` takes 32-bit integers. So a float64's high words are reduced first, and then the
        # low words of those lanes that have the highest.
        *low, high = _as_sortable(builder, to_words(builder, values[0]))
        highest = [_across_lanes(builder, "redux.sync.max.s32 $0, $1, -1;", high)]
        if low:
            entry = builder.select(builder.icmp_signed("==", high, highest[0]), low[0], I32(0))
            highest.insert(0, _across_lanes(builder, "redux.sync.max.u32 $0, $1, -1;", entry))
        maximum = from_words(builder, _as_sortable(builder, highest), values[0].type)

        has_it = builder.fcmp_ordered("==", values[0], maximum)
        vote = "{ .reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1; }"
        lanes_with_it = _across_lanes(builder, vote, builder.zext(has_it, I32))
        lower_lanes = ptx(builder, "mov.u32 $0, %lanemask_lt;", gives=I32, pure=True)
        none_lower = builder.icmp_unsigned("==", builder.and_(lanes_with_it, lower_lanes), I32(0))
        return context.make_tuple(builder, result, [maximum, builder.and_(has_it, none_lower)])

    return result(own), generate


def _as_sortable(builder: IRBuilder, words: list[Value]) -> list[Value]:
    """Turn a float's words into those of a signed integer that sorts as it does, or back again.

    That flips all but the sign bit of a negative number.
    """
    *low, high = words
    ones_if_negative = builder.ashr(high, I32(31))
    all_but_sign = builder.and_(ones_if_negative, I32(2**31 - 1))
    return [*(builder.xor(word, ones_if_negative) for word in low), builder.xor(high, all_but_sign)]


def _across_lanes(builder: IRBuilder, text: str, word: Value) -> Value:
    """Emit an instruction that the lanes run together, which no branch may then be put around."""
    call = ptx(builder, text, word, gives=I32)
    call.attributes.add("convergent")
    return call


@primitive(types.uint32, types.float32)
def ordered_bits(builder: IRBuilder, x: Value) -> Value:
    """Return a uint32 that sorts as the float does. -0 equals +0, and NaN is above all."""
    bits = builder.bitcast(
        ptx(builder, "add.rn.f32 $0, $1, 0f00000000;", x, gives=F32, pure=True), I32
    )
    return builder.xor(bits, builder.or_(builder.ashr(bits, I32(31)), I32(-(2**31))))


def lanes_max(lanes: int, capability: Capability) -> Function:
    """Return the function that all-reduces the maximum of a uint32 over each group of `lanes`.

    A group's lanes are neighbours, and the whole warp must call the function together.
    """

    @primitive(types.uint32, types.uint32)
    def all_reduce(builder: IRBuilder, value: Value) -> Value:
        if lanes == WARP and capability >= (8, 0):
            return _across_lanes(builder, "redux.sync.max.u32 $0, $1, -1;", value)
        for step in range(lanes.bit_length() - 1):
            text = f"shfl.sync.bfly.b32 $0, $1, {1 << step}, 31, -1;"
            other = _across_lanes(builder, text, value)
            value = builder.select(builder.icmp_unsigned(">", other, value), other, value)
        return value

    return all_reduce

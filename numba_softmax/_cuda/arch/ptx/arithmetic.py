"""Cheap integer arithmetic for indices, and the `Math` of the GPU.

Numba does all integer arithmetic in 64 bits, which takes a GPU two instructions or more. Several
functions here tell the compiler that 32 bits are enough.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite.ir import IRBuilder, Value
from numba import types

from ...._operations.interface import Function, Math
from ...._support import exp64
from .emit import F32, I32, I64, primitive, ptx
from .jit import device
from .tuples import zipped

LOG2_E = float(np.float32(math.log2(math.e)))
LOG_2 = float(np.float32(math.log(2)))
# The Taylor coefficients of log1p(u) / u, highest power first. They serve while |u| < _NEAR_1.
_LOG1P_SERIES = tuple(map(np.float32, (1 / 5, -1 / 4, 1 / 3, -1 / 2, 1)))
_NEAR_1 = np.float32(1 / 16)


@primitive(types.UniTuple(types.int64, 2), types.int64, types.int64)
def udivmod(builder: IRBuilder, a: Value, b: Value) -> list[Value]:
    """`divmod` for numbers that are not negative, without the cost of Python's sign rules."""
    return [builder.udiv(a, b), builder.urem(a, b)]


@primitive(types.int64, types.int64, types.int64)
def umulhi(builder: IRBuilder, a: Value, b: Value) -> Value:
    """Return `a * b >> 64`, for numbers that are not negative."""
    return ptx(builder, "mul.hi.u64 $0, $1, $2;", a, b, gives=I64, pure=True)


@primitive(types.int64, types.int64)
def assume_int32(builder: IRBuilder, number: Value) -> Value:
    """Promise that a number fits in 32 bits, which halves the cost of comparing it."""
    return builder.sext(builder.trunc(number, I32), I64)


@primitive(types.int64, types.int64)
def assume_uint32(builder: IRBuilder, number: Value) -> Value:
    """Promise that a number is from 0 to 2**32 - 1, which halves the cost of multiplying by it."""
    return builder.zext(builder.trunc(number, I32), I64)


@primitive(types.boolean, types.int64, types.int64)
def is_below(builder: IRBuilder, a: Value, b: Value) -> Value:
    """Return `a < b` for numbers that fit in 32 bits, in one instruction wherever it is used."""
    text = "{ .reg .pred p; setp.lt.s32 p, $1, $2; selp.u32 $0, 1, 0, p; }"
    result = ptx(builder, text, builder.trunc(a, I32), builder.trunc(b, I32), gives=I32, pure=True)
    return builder.icmp_unsigned("!=", result, I32(0))


@primitive(types.int64, types.int64, types.int64, types.int64)
def clamp32(builder: IRBuilder, *number_low_high: Value) -> Value:
    """Return `min(max(number, low), high)`, for numbers that fit in 32 bits."""
    operands = (builder.trunc(each, I32) for each in number_low_high)
    text = "{ .reg .s32 raised; max.s32 raised, $1, $2; min.s32 $0, raised, $3; }"
    return builder.sext(ptx(builder, text, *operands, gives=I32, pure=True), I64)


@primitive(types.int64, types.int64, types.int64)
def umulhi32(builder: IRBuilder, a: Value, b: Value) -> Value:
    """Return `a * b >> 32`, for numbers from 0 to 2**32 - 1."""
    operands = builder.trunc(a, I32), builder.trunc(b, I32)
    return builder.zext(
        ptx(builder, "mul.hi.u32 $0, $1, $2;", *operands, gives=I32, pure=True), I64
    )


@primitive(types.int64, types.int64)
def opaque(builder: IRBuilder, number: Value) -> Value:
    """Return a number unchanged, but keep NVVM from merging its computation with later ones."""
    return ptx(builder, "mov.b64 $0, $1;", number, gives=I64, pure=True)


@primitive(types.float32, types.float32)
def _exp32(builder: IRBuilder, x: Value) -> Value:
    power_of_two = builder.fmul(x, F32(LOG2_E))
    return ptx(builder, "ex2.approx.ftz.f32 $0, $1;", power_of_two, gives=F32, pure=True)


@primitive(types.float32, types.float32)
def _approximate_log32(builder: IRBuilder, x: Value) -> Value:
    in_base_two = ptx(builder, "lg2.approx.ftz.f32 $0, $1;", x, gives=F32, pure=True)
    return builder.fmul(in_base_two, F32(LOG_2))


@device
def _log_from_both(x: np.float32, x_minus_1: np.float32) -> np.float32:
    """Return log(x), given `x` and `x - 1`.

    The GPU's instruction is off by up to 1e-7 however small the result is. Near 1 that would be a
    large relative error, so a series in `x - 1` is used there.
    """
    series = _LOG1P_SERIES[0]
    for coefficient in _LOG1P_SERIES[1:]:
        series = series * x_minus_1 + coefficient
    approximate = _approximate_log32(x)
    return series * x_minus_1 if abs(x_minus_1) < _NEAR_1 else approximate


@device
def _quick_log32(x: np.float32) -> np.float32:
    return _log_from_both(x, x - np.float32(1))


@device
def _quick_log1p32(x: Any) -> Any:
    return _log_from_both(x + np.float32(1), x)


@primitive(types.float32, types.float32)
def _reciprocal32(builder: IRBuilder, x: Value) -> Value:
    return ptx(builder, "rcp.approx.ftz.f32 $0, $1;", x, gives=F32, pure=True)


@primitive(types.float64, types.float64)
def _reciprocal64(builder: IRBuilder, x: Value) -> Value:
    return builder.fdiv(x.type(1), x)


def _rounded(instruction: str, acc_dtype: str) -> Function:
    """Return a device function that is one correctly rounded instruction, such as "mul" or "div".

    The compiler never fuses it into an FMA, and does it only once for equal operands.
    """
    real = getattr(types, acc_dtype)
    text = f"{instruction}.rn.f{real.bitwidth} $0, $1, $2;"

    @primitive(real, real, real)
    def rounded(builder: IRBuilder, a: Value, b: Value) -> Value:
        return ptx(builder, text, a, b, gives=a.type, pure=True)

    return rounded


def _math(
    acc_dtype: str, exp: Function, exp_of_gap: Function, quick_log: Function, reciprocal: Function
) -> Math:
    return Math(
        jit=device,
        real=getattr(np, acc_dtype),
        exp=exp,
        exp_of_gap=exp_of_gap,
        log=math.log,
        quick_log=quick_log,
        log1p=math.log1p,
        tanh=math.tanh,
        reciprocal=reciprocal,
        multiply=_rounded("mul", acc_dtype),
        divide=_rounded("div", acc_dtype),
        add_each=zipped(operator.add),
    )


MATH = {
    "float32": _math("float32", _exp32, _exp32, _quick_log32, _reciprocal32),
    "float64": _math("float64", *exp64.exponentials(device), math.log, _reciprocal64),
}
# For results that are rounded to 16-bit floats, six digits of a logarithm are plenty.
MATH_FOR_HALVES = MATH["float32"]._replace(log1p=_quick_log1p32)

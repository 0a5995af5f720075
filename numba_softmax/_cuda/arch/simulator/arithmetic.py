"""Twins of `ptx.arithmetic`."""

from ...._operations.numpy_math import numpy_math

MATH = {acc_dtype: numpy_math(acc_dtype) for acc_dtype in ("float32", "float64")}
MATH_FOR_HALVES = MATH["float32"]


def udivmod(a: int, b: int) -> tuple[int, int]:
    return divmod(a, b)


def umulhi(a: int, b: int) -> int:
    return a * b >> 64


def assume_uint32(number: int) -> int:
    assert 0 <= number < 2**32
    return int(number)


def umulhi32(a: int, b: int) -> int:
    return assume_uint32(a) * assume_uint32(b) >> 32


def is_below(a: int, b: int) -> bool:
    assert max(abs(a), abs(b)) < 2**31
    return a < b


def clamp32(number: int, low: int, high: int) -> int:
    assert max(abs(number), abs(low), abs(high)) < 2**31
    return min(max(number, low), high)


def opaque(number: int) -> int:
    return number


def assume_int32(number: int) -> int:
    return int(number)

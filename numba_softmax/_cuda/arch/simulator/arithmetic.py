"""Twins of `ptx.arithmetic`."""

from ...._operations.interface import Function
from ...._operations.numpy_math import numpy_math

MATH = {acc_dtype: numpy_math(acc_dtype) for acc_dtype in ("float32", "float64")}


def udivmod(a: int, b: int) -> tuple[int, int]:
    return divmod(a, b)


def umulhi(a: int, b: int) -> int:
    return a * b >> 64


def opaque(dtype: str) -> Function:
    return lambda value: value


def assume_int32(number: int) -> int:
    return int(number)

"""Twins of `ptx.arithmetic`."""

from typing import Any

import numpy as np

from ...._operations.interface import Function
from ...._operations.numpy_math import numpy_math
from ...._plan.config import Capability
from .machine import current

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


def opaque(number: int) -> int:
    return number


def ordered_bits(x: np.float32) -> np.uint32:
    bits = int((x + np.float32(0)).view(np.uint32)) if x == x else 2**31 - 1
    return np.uint32(bits ^ (2**32 - 1 if bits >> 31 else 2**31))


def lanes_max(lanes: int, capability: Capability) -> Function:
    def all_reduce(value: Any) -> Any:
        for step in range(lanes.bit_length() - 1):
            other: Any = current.shuffle_xor(value, 1 << step)
            value = max(value, other)
        return value

    return all_reduce


def assume_int32(number: int) -> int:
    return int(number)

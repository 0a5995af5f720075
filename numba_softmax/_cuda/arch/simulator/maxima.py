"""Twins of `ptx.maxima`."""

from typing import Any

import numpy as np

from ...._operations.interface import Function, Real
from ...._plan.config import WARP, Capability
from .machine import current


def larger(a: Real, b: Real) -> Real:
    assert a == a, "the first of the two is NaN"
    return b if b > a else a


def has_redux() -> bool:
    return True


def max_over_warp(own: Real) -> tuple[Real, bool]:
    assert own == own, "a lane has NaN"
    # Among equal values, the lowest lane wins.
    maximum, winner = lanes_max(WARP, (8, 0))((own, -current.number))
    return maximum, winner == -current.number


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

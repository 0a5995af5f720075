"""A float64 exponential, in plain Python that is compiled for both the GPU and the CPU.

It has no calls or loops, so a compiler can vectorise it, and compute a repeated `exp(x)` only once.
"""

import math
from collections.abc import Callable

import numpy as np

Exp = Callable[[float], float]

_LOG2_E = 1 / math.log(2)
# log(2) is the sum of these two. The first has so few bits that `n` times it is exact.
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
# A float64 of this size has no fraction, so adding it rounds a number to an integer `n`. The sum's
# low bits then hold `n + 1023`, which is the exponent field of `2**n`.
_ROUNDER = 1.5 * 2**52 + 1023
# `e**r` is `1 + r + r**2 * p(r)`. The coefficients of `p` come from Chebyshev interpolation.
_C2, _C3, _C4 = 0.49999999999999983, 0.1666666666664839, 0.041666666666755066
_C5, _C6, _C7 = 0.008333333353654791, 0.0013888888858577485, 0.0001984120886139283
_C8, _C9, _C10 = 2.4801602926297896e-05, 2.7625052773938837e-06, 2.758485720105699e-07


def exp_of_gap(x: float) -> float:
    """Return `e**x` within 2e-15 relative, as `2**n * e**r` with `|r| <= log(2) / 2`.

    It is for a logit less the maximum. If `x` is above 710, it gives garbage and not inf.
    """
    x = -709.0 if x < -709.0 else x  # Here the exponent field is 0, and so is the result.
    rounded = x * _LOG2_E + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = _C6 + r * (_C7 + r * (_C8 + r * (_C9 + r * _C10)))
    series = 1.0 + r * (1.0 + r * (_C2 + r * (_C3 + r * (_C4 + r * (_C5 + r * series)))))
    value: float = series * np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
    return value


def exponentials(jit: Callable[[Exp], Exp]) -> tuple[Exp, Exp]:
    """Return `exp`, which takes any number, and `exp_of_gap`. Both are compiled with `jit`."""
    of_gap = jit(exp_of_gap)

    def exp(x: float) -> float:
        return of_gap(710.0 if x > 710.0 else x)  # At 710 the exponent field is that of infinity.

    return jit(exp), of_gap

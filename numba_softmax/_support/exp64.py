"""A float64 exponential, in plain Python that is compiled for both the GPU and the CPU.

It has no calls or loops, so a compiler can vectorise it, and compute a repeated `exp(x)` only once.
"""

import math

import numpy as np

_LOG2_E = 1 / math.log(2)
# log(2) is the sum of these two. The first has so few bits that `n` times it is exact.
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
# A float64 of this size has no fraction, so adding it rounds a number to an integer `n`. The sum's
# low bits then hold `n + 1023`, which is the exponent field of `2**n`.
_ROUNDER = 1.5 * 2**52 + 1023
# The Taylor coefficients of `e**r`.
_C2, _C3, _C4, _C5, _C6, _C7, _C8, _C9, _C10, _C11 = (1 / math.factorial(n) for n in range(2, 12))


def exp(x: float) -> float:
    """Return `e**x` within 1e-14 relative, as `2**n * e**r` with `|r| <= log(2) / 2`."""
    rounded = x * _LOG2_E + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = _C6 + r * (_C7 + r * (_C8 + r * (_C9 + r * (_C10 + r * _C11))))
    series = 1.0 + r * (1.0 + r * (_C2 + r * (_C3 + r * (_C4 + r * (_C5 + r * series)))))
    value: float = series * np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
    value = 0.0 if x < -708.0 else value
    return math.inf if x > 709.0 else value

"""The CPU's `Math`: exp, log and tanh with no calls or tables in them, so that loops vectorise."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from ..._operations.interface import Math, Real
from ..._support import exp64
from .intrinsics import add_each, multiply_add
from .jit import jit

fused = partial(jit, contracts=True)  # `jit`, which may also fuse `a * b + c` into an FMA.
F32 = np.float32
Elementary = Callable[[Real], Real]

_LOG2_E = F32(1 / math.log(2))
# A float32 of this size has no fraction, so adding it rounds a number to an integer `n`. The sum's
# low bits then hold `n + 127`, which is the exponent field of `2**n`.
_ROUNDER = F32(1.5 * 2**23 + 127)
# A least-squares fit of the relative error at Chebyshev nodes: 2**f on [-0.5, 0.5], within 2e-7.
_P1, _P2, _P3, _P4, _P5 = map(F32, (0.6931469, 0.24022238, 0.05550893, 0.009671698, 0.0013218672))


@fused
def _exp32(x: np.float32) -> np.float32:
    """Return `e**x` as `2**n * 2**f`, where `n` is an integer and `|f| <= 0.5`."""
    # Clamping makes 2**n zero or infinity at the two ends, and lets NaN through.
    x = F32(-88) if x < F32(-88) else x
    x = F32(89) if x > F32(89) else x
    rounded = multiply_add(x, _LOG2_E, _ROUNDER)
    f = multiply_add(x, _LOG2_E, _ROUNDER - rounded)
    series = F32(1) + f * (_P1 + f * (_P2 + f * (_P3 + f * (_P4 + f * _P5))))
    return series * np.uint32(F32(rounded).view(np.uint32) << 23).view(F32)


# The bits of sqrt(1/2). Subtracting them before taking the exponent in `log` leaves an `m` between
# sqrt(1/2) and sqrt(2).
_ROOT_OF_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _polynomial(real: Callable[[float], Real], coefficients: list[float]) -> Elementary:
    """Return the polynomial with these coefficients, of which the constant term is the first."""
    highest, *rest = map(real, reversed(coefficients))
    others = tuple(rest)

    @fused
    def polynomial(x: Real) -> Real:
        value = highest
        for coefficient in others:
            value = value * x + coefficient
        return value

    return polynomial


def _logarithms(real: Callable[[float], Real], terms: int) -> tuple[Elementary, Elementary]:
    """Return `log` and `log1p`. They run once for a row, so they can afford to work in float64."""
    atanh_over_x = _polynomial(np.float64, [1 / (2 * n + 1) for n in range(terms)])

    @jit
    def log(x: Real) -> Real:
        # x is 2**n * m with m near 1, and log(m) is 2 * atanh((m - 1) / (m + 1)).
        tiny = x < 1e-300  # It may be subnormal, so scale it up first.
        bits = np.float64(x * (2.0**64 if tiny else 1.0)).view(np.int64)
        n = bits - _ROOT_OF_HALF >> 52
        m = np.int64(bits - (n << 52)).view(np.float64)
        s = (m - 1) / (m + 1)
        value = np.int32(n - 64 * tiny) * math.log(2) + 2 * s * atanh_over_x(s * s)
        special = -math.inf if x == 0 else x if x > 0 else math.nan
        return real(value if 0 < x < math.inf else special)

    @jit
    def log1p(x: Real) -> Real:
        rounded = real(1) + x
        # Make up for what was lost in rounding 1 + x, with the slope of the logarithm there.
        lost = (x - (rounded - real(1))) / rounded
        return log(rounded) + (lost if 0 < rounded < math.inf else real(0))

    return log, log1p


def _hyperbolic_tangent(real: Callable[[float], Real], exp: Elementary, terms: int) -> Elementary:
    sinh_over_x = _polynomial(real, [1 / math.factorial(2 * n + 1) for n in range(terms)])
    one = real(1)
    two = real(2)

    @jit
    def tanh(x: Real) -> Real:
        size = abs(x)
        decay = exp(-size)
        # tanh is gap / (2 - gap), with gap = 1 - decay**2. Near 0 that subtraction would cancel, so
        # there the same number is computed as 2 * decay * sinh(size).
        gap = two * decay * size * sinh_over_x(size * size) if size < one else one - decay * decay
        value = gap / (two - gap)
        return -value if x < 0 else value

    return tanh


@cache
def cpu_math(acc_dtype: str) -> Math:
    real = getattr(np, acc_dtype)
    is_single = acc_dtype == "float32"
    exp, exp_of_gap = (_exp32, _exp32) if is_single else exp64.exponentials(fused)
    log, log1p = _logarithms(real, terms=5 if is_single else 11)
    one = real(1)
    return Math(
        jit=jit,
        real=real,
        exp=exp,
        exp_of_gap=exp_of_gap,
        log=log,
        quick_log=log,
        log1p=log1p,
        tanh=_hyperbolic_tangent(real, exp, terms=6 if is_single else 10),
        reciprocal=jit(lambda x: one / x),
        multiply=operator.mul,
        divide=operator.truediv,
        add_each=add_each,
    )

"""Steps between neighbouring floats. A *key* is a float's bits, as an integer in its order."""

from functools import cache
from typing import Any, NamedTuple

from ..._operations.interface import Function, Math, Real
from .team import int32, int64

# Half of all keys belong to numbers between -2 and 2, and most of those to tiny ones. So a
# bisection first halves by value, at most `VALUE_SPAN` below the top, and then by key, which ends.
VALUE_SPAN = 8
VALUE_STEPS = 24
WIDE_VALUE_STEPS = 4  # While the range is wider than twice that span.


class Floats(NamedTuple):
    next_up: Function
    next_down: Function
    middle: Function  # Of two floats, by their keys and rounded up.
    pivot: Function  # (low, high, step): where a bisection asks next. It is above `low`.


@cache
def floats_of(math: Math) -> Floats:
    real, jit = math.real, math.jit
    integer: Any = int32 if math.limits.bits == 32 else int64
    zero, half, span = map(real, (0, 0.5, VALUE_SPAN))

    @jit
    def to_key(value: Real) -> int:  # Both zeros have key 0.
        size = int64(real(abs(value)).view(integer))  # type: ignore[attr-defined]
        return -size if value < zero else size

    @jit
    def from_key(key: int) -> Real:
        size: Real = integer(abs(key)).view(real)
        return -size if key < 0 else size

    @jit
    def middle(low: Real, high: Real) -> Real:
        a, b = to_key(low), to_key(high)
        return from_key((a | b) - ((a ^ b) >> 1))  # The sum of two float64 keys could overflow.

    def pivot(low: Real, high: Real, step: int) -> Real:
        by_value = max(half * low + half * high, high - span)
        steps = VALUE_STEPS if high - low <= span + span else WIDE_VALUE_STEPS
        return by_value if step < steps and low < by_value < high else middle(low, high)

    return Floats(
        jit(lambda value: from_key(to_key(value) + 1)),
        jit(lambda value: from_key(to_key(value) - 1)),
        middle,
        jit(pivot),
    )

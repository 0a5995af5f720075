"""Stepping between neighbouring floats, and choosing the pivots of a bisection over floats.

Both use a float's *ordinal*: its bits as an integer, negated for a negative float. Ordinals are in
the same order as the floats, and those of neighbouring floats differ by 1.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from ..._operations.interface import Math, Real
from .team import int32, int64

# Halving the range of ordinals is sure to end, but it starts badly: half of all floats lie between
# -2 and 2, and most of those are tiny. So a bisection's first steps halve the range of values.
MAX_PIVOT_DEPTH = 8  # Such a pivot is at most this far below the top, since a threshold mostly is.
STEPS_BY_VALUE = 24
STEPS_BY_VALUE_IF_WIDE = 4  # In its place, while the range is wider than twice that depth.


class Floats(NamedTuple):
    next_up: Callable[[Real], Real]
    next_down: Callable[[Real], Real]
    middle: Callable[[Real, Real], Real]  # The float halfway between two ordinals, rounded up.
    # `pivot(low, high, step)` is the value that a bisection tries in that step. If `low < high`, it
    # is above `low` and at most `high`.
    pivot: Callable[[Real, Real, int], Real]


@cache
def floats_of(math: Math) -> Floats:
    real, jit = math.real, math.jit
    integer: Any = int32 if math.limits.bits == 32 else int64
    zero, half, depth = map(real, (0, 0.5, MAX_PIVOT_DEPTH))

    @jit
    def to_ordinal(value: Real) -> int:  # Both zeros give 0.
        size = int64(real(abs(value)).view(integer))  # type: ignore[attr-defined]
        return -size if value < zero else size

    @jit
    def from_ordinal(ordinal: int) -> Real:
        size: Real = integer(abs(ordinal)).view(real)
        return -size if ordinal < 0 else size

    @jit
    def middle(low: Real, high: Real) -> Real:
        a, b = to_ordinal(low), to_ordinal(high)
        # This is `(a + b + 1) // 2`, without the sum, which could overflow for float64.
        return from_ordinal((a | b) - ((a ^ b) >> 1))

    def pivot(low: Real, high: Real, step: int) -> Real:
        by_value = max(half * low + half * high, high - depth)
        steps = STEPS_BY_VALUE if high - low <= depth + depth else STEPS_BY_VALUE_IF_WIDE
        return by_value if step < steps and low < by_value < high else middle(low, high)

    return Floats(
        next_up=jit(lambda value: from_ordinal(to_ordinal(value) + 1)),
        next_down=jit(lambda value: from_ordinal(to_ordinal(value) - 1)),
        middle=middle,
        pivot=jit(pivot),
    )

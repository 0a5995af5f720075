"""Operations with states unlike the package's own, and their formulas."""

from typing import NamedTuple

import numpy as np

from numba_softmax._operations.interface import ElementFunction, Operation, RowOp
from numba_softmax._operations.reductions import general_reduction, max_then_sum, row_state
from numba_softmax._operations.registry import OPERATIONS

MOMENTS = "test_moments"
TOP_TWO = "test_top_two"
MAXIMUM = "test_maximum"


class Moments(NamedTuple):
    """The maximum, and the sums of `exp(x - max) * x**n`."""

    max: float
    zeroth: float
    first: float
    second: float
    third: float


class TopTwo(NamedTuple):
    first: float
    second: float


class Maximum(NamedTuple):
    max: float


def maximum(math, fusion):
    """A state with no sums."""
    reduction = max_then_sum(
        math,
        Maximum(math.real(-np.inf)),
        accumulate=lambda sums, element, row_max, row: sums,
        rescale=lambda state, row_max, owns_max, row: (),
    )
    out = math.jit(lambda state, target, row: state.max)
    return RowOp(reduction, math.jit(row_state), row_outputs={"out": out})


def moments(math, fusion):
    """Each probability, times the sum of the first three moments of `abs(x)`."""
    exp = math.exp
    zero = math.real(0)
    lowest = math.real(-1e30)

    def accumulate(sums, element, row_max, row):
        size = abs(max(element[0], lowest))
        term = exp(element[0] - row_max)
        first = term * size
        second = first * size
        return sums[0] + term, sums[1] + first, sums[2] + second, sums[3] + second * size

    def rescale(state, row_max, owns_max, row):
        factor = exp(state.max - row_max)
        return state[1] * factor, state[2] * factor, state[3] * factor, state[4] * factor

    def output(element, state, entry, row):
        total = (state.first + state.second + state.third) / state.zeroth
        return exp(element[0] - state.max) / state.zeroth * total

    reduction = max_then_sum(math, Moments(lowest, zero, zero, zero, zero), accumulate, rescale)
    return RowOp(reduction, math.jit(row_state), ElementFunction(math.jit(output)))


def top_two(math, fusion):
    """The gap between a row's two largest values."""
    neg_inf = math.real(-np.inf)

    def to_state(element, row):
        return TopTwo(element[0], neg_inf)

    def combine(a, b, row):
        return TopTwo(max(a.first, b.first), max(min(a.first, b.first), max(a.second, b.second)))

    def out(state, target, row):
        return state.first - state.second

    reduction = general_reduction(math, TopTwo(neg_inf, neg_inf), to_state, combine)
    return RowOp(reduction, math.jit(row_state), row_outputs={"out": math.jit(out)})


def expected(name, x, axis):
    x = x.astype(np.float64)
    if name == MAXIMUM:
        return x.max(axis, keepdims=True)
    if name == TOP_TWO:
        ordered = np.sort(x, axis)
        return ordered.take([-1], axis) - ordered.take([-2], axis)
    p = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
    return p * (p * (abs(x) + x**2 + abs(x) ** 3)).sum(axis, keepdims=True)


OPERATIONS[MAXIMUM] = Operation(("x",), maximum, padding=-np.inf)
OPERATIONS[MOMENTS] = Operation(("x",), moments, padding=-np.inf)
OPERATIONS[TOP_TWO] = Operation(("x",), top_two, padding=-np.inf)

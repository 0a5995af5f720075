"""The maths of each operation, written once for the GPU, the simulator and the CPU.

Every operation boils a row down to a *summary*: a peak, and a total that is relative to it. Pieces
of a row merge by taking the highest peak, rebasing each total on it and adding up, so a kernel may
cut a row wherever it likes. A thread keeps its piece in `values[operand, track, i]`, where a track
is one of the rows that it works on side by side.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Real = Any  # A float32 or a float64, as the target spells it.
Pair = tuple[Real, Real]
Values = Any
Function = Callable[..., Any]


class Maths(NamedTuple):
    """What a target lends to an operation."""

    jit: Callable[[Function], Function]
    real: Any
    exp: Function
    reciprocal: Function
    log1p: Function


class Steps(NamedTuple):
    """An operation, compiled for one target."""

    empty: Pair  # The summary of no values.
    summarise: Function  # (track, values, start, stop) -> summary
    rebase: Function  # (summary, peak, whether this is the one piece that leads) -> total
    finish: Function  # (the thread's own summary, the row's) -> rule
    result: Function  # (track, values, i, rule, scale) -> one element of the result
    merge: Function  # (summary, summary) -> summary


class Operation(NamedTuple):
    inputs: tuple[str, ...]
    steps: Callable[[Maths], Steps]
    padding: float  # Stands in for values past the end of a row, and changes no summary.
    per_row: bool = False  # One result for each row, not for each element.


def _steps(maths: Maths, empty: Pair, *functions: Function) -> Steps:
    summarise, rebase, finish, result = map(maths.jit, functions)

    def merge(a: Pair, b: Pair) -> Pair:
        peak, first_leads = max(a[0], b[0]), a[0] >= b[0]
        return peak, rebase(a, peak, first_leads) + rebase(b, peak, not first_leads)

    return Steps(empty, summarise, rebase, finish, result, maths.jit(merge))


def _softmax(maths: Maths) -> Steps:
    """The summary is the maximum and the sum of `exp(x - maximum)`."""
    real, exp, reciprocal = maths.real, maths.exp, maths.reciprocal
    # A finite floor keeps `x - peak` from being NaN in a piece that is all -inf.
    lowest, zero = real(np.finfo(real).min), real(0)

    def summarise(track: int, values: Values, start: int, stop: int) -> Pair:
        peak, total = lowest, zero
        for i in range(start, stop):
            peak = max(peak, values[0, track, i])
        for i in range(start, stop):
            total += exp(values[0, track, i] - peak)
        return peak, total

    def rebase(summary: Pair, peak: Real, leads: bool) -> Real:
        return summary[1] * exp(summary[0] - peak)

    def finish(own: Pair, row: Pair) -> Pair:
        return own[0], exp(own[0] - row[0]) * reciprocal(row[1])

    def result(track: int, values: Values, i: int, rule: Pair, scale: Real) -> Real:
        # The very term that `summarise` added up, so a thread that holds it does not redo it.
        return exp(values[0, track, i] - rule[0]) * rule[1]

    return _steps(maths, (lowest, zero), summarise, rebase, finish, result)


def _logarithmic(maths: Maths, finish: Function, result: Function) -> Steps:
    """The summary is the maximum and the sum of the *other* terms, for `log1p` to take."""
    real, exp = maths.real, maths.exp
    bottom, zero, one = real(-math.inf), real(0), real(1)

    def summarise(track: int, values: Values, start: int, stop: int) -> Pair:
        peak, below, ties = bottom, zero, -one
        for i in range(start, stop):
            peak = max(peak, values[0, track, i])
        for i in range(start, stop):
            term = exp(values[0, track, i] - peak)
            if values[0, track, i] == peak:
                ties += one
            else:
                below += term
        return peak, below + ties

    def rebase(summary: Pair, peak: Real, leads: bool) -> Real:
        own, rest = summary
        weight = exp(zero if own == peak else own - peak)  # Infinities may tie.
        return rest if leads else rest * weight + weight

    return _steps(maths, (bottom, zero), summarise, rebase, finish, result)


def _log_softmax(maths: Maths) -> Steps:
    log1p = maths.log1p

    def finish(own: Pair, row: Pair) -> Pair:
        peak, rest = row
        return peak, log1p(rest) + (peak - peak)  # An infinite maximum makes the whole row NaN.

    def result(track: int, values: Values, i: int, rule: Pair, scale: Real) -> Real:
        return values[0, track, i] - rule[0] - rule[1]

    return _logarithmic(maths, finish, result)


def _logsumexp(maths: Maths) -> Steps:
    log1p = maths.log1p

    def finish(own: Pair, row: Pair) -> Pair:
        return row[0], log1p(row[1])

    def result(track: int, values: Values, i: int, rule: Pair, scale: Real) -> Real:
        return rule[0] + rule[1]

    return _logarithmic(maths, finish, result)


def _gradient(maths: Maths, term: Function, result: Function) -> Steps:
    """The summary is a plain sum of `term(dy, y)`, with no use for a maximum."""
    zero, term = maths.real(0), maths.jit(term)

    def summarise(track: int, values: Values, start: int, stop: int) -> Pair:
        total = zero
        for i in range(start, stop):
            total += term(values[0, track, i], values[1, track, i])
        return zero, total

    def rebase(summary: Pair, peak: Real, leads: bool) -> Real:
        return summary[1]

    def finish(own: Pair, row: Pair) -> Pair:
        return row

    return _steps(maths, (zero, zero), summarise, rebase, finish, result)


def _softmax_backward(maths: Maths) -> Steps:
    def result(track: int, values: Values, i: int, rule: Pair, scale: Real) -> Real:
        return scale * values[1, track, i] * (values[0, track, i] - rule[1])

    return _gradient(maths, lambda dy, y: dy * y, result)


def _log_softmax_backward(maths: Maths) -> Steps:
    exp = maths.exp

    def result(track: int, values: Values, i: int, rule: Pair, scale: Real) -> Real:
        return scale * (values[0, track, i] - exp(values[1, track, i]) * rule[1])

    return _gradient(maths, lambda dy, y: dy, result)


OPERATIONS = {
    "softmax": Operation(("x",), _softmax, -math.inf),
    "log_softmax": Operation(("x",), _log_softmax, -math.inf),
    "logsumexp": Operation(("x",), _logsumexp, -math.inf, per_row=True),
    "softmax_backward": Operation(("dy", "y"), _softmax_backward, 0.0),
    "log_softmax_backward": Operation(("dy", "y"), _log_softmax_backward, 0.0),
}

"""Operations that need no maximum: gradients from `y`, a batch's loss, and scaling a gradient."""

from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import (
    Element,
    ElementFunction,
    Function,
    Math,
    OptionValues,
    Real,
    RowOp,
    State,
    Sums,
)
from .logits import chain_rule
from .reductions import no_reduction, plain_sums, row_state

# Losses can be near the largest float, as with label smoothing over logits that are masked with
# the lowest one. Their sum then overflows, but not their mean, and not their sum times this.
LOSS_SCALE = 2.0**-32


class Sum(NamedTuple):
    sum: Real


class Ratio(NamedTuple):
    numerator: Real
    scaled_numerator: Real  # Times `LOSS_SCALE`, which would make small losses underflow.
    divisor: Real


def softmax_backward(math: Math, fusion: Fusion) -> RowOp:
    has_hidden = fusion.has("hidden")
    zero = math.real(0)

    def terms(element: Element, row: OptionValues) -> Sums:
        dy, y = element
        return (zero if has_hidden and y == zero else dy * y,)

    def logit_gradient(dy: Real, y: Real, row_sum: Real) -> Real:
        return y * (dy - row_sum)

    return _backward(math, fusion, terms, math.jit(logit_gradient))


def log_softmax_backward(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp

    def terms(element: Element, row: OptionValues) -> Sums:
        return (element[0],)

    def logit_gradient(dy: Real, y: Real, row_sum: Real) -> Real:
        return dy - exp(y) * row_sum

    return _backward(math, fusion, terms, math.jit(logit_gradient))


def row_sum(math: Math, fusion: Fusion) -> RowOp:
    def out(state: Sum, target: None, row: OptionValues) -> Real:
        return state.sum

    return RowOp(
        reduction=plain_sums(math, Sum(math.real(0)), _each_input),
        finalize=math.jit(row_state),
        row_outputs={"out": math.jit(out)},
    )


def weighted_mean(math: Math, fusion: Fusion) -> RowOp:
    """The sum of the first input over the sum of the second."""
    scale = math.real(LOSS_SCALE)
    unscale = math.real(1 / LOSS_SCALE)
    zero = math.real(0)
    one = math.real(1)
    infinity = math.real(np.inf)

    def terms(element: Element, row: OptionValues) -> Sums:
        loss, weight = element
        return loss, loss * scale, weight

    def out(state: Ratio, target: None, row: OptionValues) -> Real:
        fits = abs(state.numerator) < infinity
        numerator = state.numerator if fits else state.scaled_numerator
        return numerator / state.divisor * (one if fits else unscale)

    def divisor(state: Ratio, target: None, row: OptionValues) -> Real:
        return state.divisor

    return RowOp(
        reduction=plain_sums(math, Ratio(zero, zero, zero), terms),
        finalize=math.jit(row_state),
        row_outputs={"out": math.jit(out), "divisor": math.jit(divisor)},
    )


def times_upstream(math: Math, fusion: Fusion) -> RowOp:
    """Scale a gradient and round it, in one pass. PyTorch is slow at products of mixed types.

    A zero wins over an infinity or a NaN, as in the backward operations: an ignored token gets no
    gradient whatever comes from upstream, and nothing gets any from an upstream gradient of 0.
    """
    zero = math.real(0)

    def output(element: Element, state: State, entry: OptionValues, row: OptionValues) -> Real:
        is_zero = (element[0] == zero) | (row.upstream == zero)
        return zero if is_zero else element[0] * row.upstream

    return RowOp(
        reduction=no_reduction(math),
        finalize=math.jit(row_state),
        output=ElementFunction(math.jit(output), ()),
    )


def _backward(math: Math, fusion: Fusion, terms: Function, logit_gradient: Function) -> RowOp:
    """With the option `hidden`, an element whose `y` has that value gets no gradient."""
    chain = chain_rule(math, fusion)
    to_input_gradient = chain.function
    has_hidden = fusion.has("hidden")
    zero = math.real(0)

    def output(element: Element, state: Sum, entry: OptionValues, row: OptionValues) -> Real:
        dy, y = element
        gradient = to_input_gradient(logit_gradient(dy, y, state.sum), entry, row)
        if has_hidden:
            return zero if y == row.hidden else gradient
        return gradient

    def sink_gradient(state: Sum, target: None, row: OptionValues) -> Real:
        return -row.sink_probability * state.sum

    return RowOp(
        reduction=plain_sums(math, Sum(zero), terms),
        finalize=math.jit(row_state),
        output=ElementFunction(math.jit(output), chain.fields),
        row_outputs={"sink_gradient": math.jit(sink_gradient)},
    )


def _each_input(element: Element, row: OptionValues) -> Sums:
    return element

"""The operations that need no maximum.

`softmax_backward` and `log_softmax_backward` work from the forward pass's result `y`, and the
gradient `dy` in it. ("The gradient in y" is the loss's gradient with respect to y.) `row_sum` and
`weighted_mean` reduce the rows' losses to the loss of a batch.
`times_upstream` scales a gradient that was computed ahead of the backward pass.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import (
    Element,
    ElementFunction,
    Math,
    OptionValues,
    Real,
    RowOp,
    State,
    Sums,
)
from .logits import chain_rule
from .reductions import Terms, no_reduction, plain_sums, row_state

# A row's loss can be near the largest float, as with label smoothing over classes that are masked
# with the lowest finite logit. The sum of such losses overflows although their mean is finite. So a
# mean also adds them up multiplied by this factor.
LOSS_SCALE = 2.0**-32


class Sum(NamedTuple):
    sum: Real


class Ratio(NamedTuple):
    numerator: Real
    # The numerator times `LOSS_SCALE`. Small losses underflow here, so it is used only if the plain
    # numerator has overflowed.
    scaled_numerator: Real
    divisor: Real


def softmax_backward(math: Math, fusion: Fusion) -> RowOp:
    """The gradient in a logit is `y * (dy - sum(dy * y))`."""
    has_hidden = fusion.has("hidden")
    zero = math.real(0)

    def terms(element: Element, row: OptionValues) -> Sums:
        dy, y = element
        # A hidden element adds nothing, even if its `dy` is infinite or NaN.
        return (zero if has_hidden and y == zero else dy * y,)

    def logit_gradient(dy: Real, y: Real, row_sum: Real) -> Real:
        return y * (dy - row_sum)

    return _backward(math, fusion, terms, math.jit(logit_gradient))


def log_softmax_backward(math: Math, fusion: Fusion) -> RowOp:
    """The gradient in a logit is `dy - exp(y) * sum(dy)`."""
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
    """The sum of the first input, the losses, divided by the sum of the second, their weights."""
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
    """Multiply a gradient by `row.upstream` and round it to the result's type, in one pass.

    PyTorch's own product is slow when the types are mixed. Here, 0 times infinity or NaN is 0, as
    in the backward operations: an ignored token gets no gradient whatever comes from upstream, and
    an upstream gradient of 0 gives no gradient to anything.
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


def _backward(
    math: Math, fusion: Fusion, terms: Terms, logit_gradient: Callable[[Real, Real, Real], Real]
) -> RowOp:
    """Return a backward pass that adds up `terms`, and then calls `logit_gradient(dy, y, sum)`.

    If the forward pass could hide elements, `row.hidden` is the `y` that it gave them: 0 in softmax
    and -inf in log_softmax. An element with that `y` gets no gradient.
    """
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

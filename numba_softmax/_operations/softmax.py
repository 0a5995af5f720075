"""Softmax, and the gradient of logsumexp, which is softmax times a number for each row."""

from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import (
    Element,
    ElementFunction,
    Math,
    OptionValues,
    Real,
    Reduction,
    RowOp,
    State,
    Sums,
)
from .logits import chain_rule, prepare_logit, sink_offset, temperature_divider, tempered_exp
from .reductions import max_then_sum, no_reduction


class MaxAndSum(NamedTuple):
    max: Real
    sum: Real  # Of exp(logit - max).


class SoftmaxStats(NamedTuple):
    thread_max: Real
    factor: Real  # Turns exp(logit - thread_max) into a probability.
    max: Real
    sum: Real


class Normalisers(NamedTuple):
    max: Real
    log_sum: Real


def max_and_sum(math: Math, fusion: Fusion) -> Reduction:
    """Return the reduction of the online softmax. With `b`, each term has a weight."""
    exp_t = tempered_exp(math, fusion)
    has_b = fusion.has("b")

    def accumulate(sums: Sums, element: Element, row_max: Real, row: OptionValues) -> Sums:
        term = exp_t(element[0] - row_max, row)
        return (sums[0] + (term * element[1] if has_b else term),)

    def rescale(state: MaxAndSum, row_max: Real, owns_max: bool, row: OptionValues) -> Sums:
        return (state.sum * exp_t(state.max - row_max, row),)

    # A finite maximum keeps `logit - max` from being NaN in a stretch that is all -inf.
    identity = MaxAndSum(max=math.lowest, sum=math.real(0))
    return max_then_sum(math, identity, accumulate, rescale)


def softmax(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp
    reciprocal = math.reciprocal
    exp_t = tempered_exp(math, fusion)
    sink_minus_max = sink_offset(math, fusion)
    has_sinks = fusion.has("sinks")
    has_b = fusion.has("b")
    has_alpha = fusion.has("alpha")
    has_beta = fusion.has("beta")
    hides = fusion.hides
    lowest = math.lowest
    zero = math.real(0)
    one = math.real(1)

    def finalize(own: MaxAndSum, state: MaxAndSum, row: OptionValues) -> SoftmaxStats:
        to_row_max = exp_t(own.max - state.max, row)
        denominator = state.sum + exp(sink_minus_max(state.max, row)) if has_sinks else state.sum
        factor = to_row_max * reciprocal(denominator)
        if hides:
            factor = zero if state.sum == zero else factor
        return SoftmaxStats(own.max, factor, state.max, state.sum)

    def output(
        element: Element, stats: SoftmaxStats, entry: OptionValues, row: OptionValues
    ) -> Real:
        # This is the same expression as in `accumulate`, so the compiler keeps that exponential
        # in a register, and a thread that holds its elements takes only one for each.
        y = exp_t(element[0] - stats.thread_max, row) * stats.factor
        if has_b:
            y *= element[1]
        if has_alpha:
            y *= row.alpha
        if has_beta:
            y += row.beta * entry.previous
        return y

    def sink_probability(stats: SoftmaxStats, target: None, row: OptionValues) -> Real:
        if stats.sum == zero:
            return one if row.sinks >= lowest else zero
        return reciprocal(one + stats.sum * exp(-sink_minus_max(stats.max, row)))

    return RowOp(
        reduction=max_and_sum(math, fusion),
        finalize=math.jit(finalize),
        output=ElementFunction(math.jit(output), fusion.among("previous")),
        row_outputs={"sink_probability": math.jit(sink_probability)},
        prepare=prepare_logit(math, fusion),
    )


def softmax_again(math: Math, fusion: Fusion) -> RowOp:
    """Softmax in a backward pass, which reduces nothing if it has `row_max` and `log_sum`.

    It needs those when its input is only a shard of each row.
    """
    if not fusion.has("log_sum"):
        return softmax(math, fusion)
    exp = math.exp
    divide_by_temperature = temperature_divider(math, fusion)

    def finalize(own: State, state: State, row: OptionValues) -> Normalisers:
        return Normalisers(row.row_max, row.log_sum)

    def output(
        element: Element, stats: Normalisers, entry: OptionValues, row: OptionValues
    ) -> Real:
        return exp(divide_by_temperature(element[0] - stats.max, row) - stats.log_sum)

    return RowOp(
        reduction=no_reduction(math),
        finalize=math.jit(finalize),
        output=ElementFunction(math.jit(output)),
        prepare=prepare_logit(math, fusion),
    )


def logsumexp_backward(math: Math, fusion: Fusion) -> RowOp:
    """The gradient in the input. `row.upstream` is the gradient in the result."""
    return _upstream_times_softmax(math, fusion, chain_rule(math, fusion))


def logsumexp_bias_gradient(math: Math, fusion: Fusion) -> RowOp:
    """The bias is added after the scale and the cap, so its gradient does not pass through them."""
    chain = chain_rule(math, fusion.without(*fusion.acting_as("linear", "nonlinear")))
    return _upstream_times_softmax(math, fusion, chain)


def _upstream_times_softmax(math: Math, fusion: Fusion, chain: ElementFunction) -> RowOp:
    forward = softmax(math, fusion)
    assert forward.output is not None
    probability = forward.output.function
    sink_probability = forward.row_outputs["sink_probability"]
    to_input_gradient = chain.function
    zero = math.real(0)
    neg_inf = math.real(-np.inf)

    def output(
        element: Element, stats: SoftmaxStats, entry: OptionValues, row: OptionValues
    ) -> Real:
        gradient = row.upstream * probability(element, stats, entry, row)
        gradient = to_input_gradient(gradient, entry, row)
        return zero if (element[0] == neg_inf) | (row.upstream == zero) else gradient

    def sink_gradient(stats: SoftmaxStats, target: None, row: OptionValues) -> Real:
        return zero if row.upstream == zero else row.upstream * sink_probability(stats, target, row)

    return forward._replace(
        output=ElementFunction(math.jit(output), chain.fields),
        row_outputs={"sink_gradient": math.jit(sink_gradient)},
    )

"""The maths of softmax, log_softmax and logsumexp, and of logsumexp's gradient.

Read `max_and_sum` and `softmax` first. They are the online softmax: a stretch of a row reduces to
its maximum and the sum of `exp(logit - max)`, and a sum is rescaled when it meets a higher maximum.
The formulas in the comments leave out the temperature, which divides each difference of logits.

A *sink* is one more logit for a row. It adds a term to the sum, but has no place in the result.
The option `b` gives each element a weight, as in SciPy's `logsumexp`: its term is `b * exp(logit)`.
"The gradient in x" is the loss's gradient with respect to x.

The gradient of logsumexp is softmax times a number for each row, so it is here too. The gradients
of softmax and log_softmax need no maximum, and are in `sums.py`.
"""

from functools import cache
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
from .logits import (
    ToInputGradient,
    chain_rule,
    prepare_logit,
    sink_offset,
    temperature_divider,
    tempered_exp,
)
from .reductions import max_then_sum, no_reduction, row_state


class MaxAndSum(NamedTuple):
    max: Real
    sum: Real  # The sum of exp(logit - max).


class SoftmaxStats(NamedTuple):
    thread_max: Real  # The maximum of the elements that this thread holds.
    factor: Real  # Turns exp(logit - thread_max) into a probability.
    max: Real  # This and `sum` are the whole row's state.
    sum: Real


class Normalisers(NamedTuple):
    """What turns a logit into its log-probability: `logit - max - log_sum`."""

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
    """`y = exp(logit - max) / sum`. With `alpha` and `beta`, `out = alpha * y + beta * out`."""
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
        if hides:  # A row with nothing visible gives 0, and not NaN.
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
    """Softmax as a backward pass computes it again from the input.

    An input that is only a shard of each row cannot give the row's sum. The call then has the
    forward pass's `row_max` and `log_sum` as options, and reduces nothing.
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
    """The gradient in the input of logsumexp, given `row.upstream`, the gradient in its result."""
    return _upstream_times_softmax(math, fusion, chain_rule(math, fusion))


def logsumexp_bias_gradient(math: Math, fusion: Fusion) -> RowOp:
    """The gradient in the bias of logsumexp.

    The bias is added after the scale and the cap, so its gradient does not pass through them.
    """
    chain = chain_rule(math, fusion.without(*fusion.acting_as("linear", "nonlinear")))
    return _upstream_times_softmax(math, fusion, chain)


def _upstream_times_softmax(
    math: Math, fusion: Fusion, chain: ElementFunction[ToInputGradient]
) -> RowOp:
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
        # A hidden element, or a row with no upstream gradient, gets 0 even if the row has a NaN.
        return zero if (element[0] == neg_inf) | (row.upstream == zero) else gradient

    def sink_gradient(stats: SoftmaxStats, target: None, row: OptionValues) -> Real:
        return zero if row.upstream == zero else row.upstream * sink_probability(stats, target, row)

    return forward._replace(
        output=ElementFunction(math.jit(output), chain.fields),
        row_outputs={"sink_gradient": math.jit(sink_gradient)},
    )


# ---- log_softmax and logsumexp
#
# These keep the maximum's own term, `exp(0) = 1`, out of their sum, and take `log1p` of the other
# terms. `log` of the whole sum would lose those terms when they are tiny and the result is near 0.


class MaxAndOthers(NamedTuple):
    max: Real
    sum_of_others: Real  # The sum of exp(logit - max), less the 1 of one element at the maximum.


class LogSoftmaxStats(NamedTuple):
    max: Real
    log_sum: Real
    sink_probability: Real


class WeightedSums(NamedTuple):
    max: Real
    at_max: Real  # The sum of the weights of the elements that equal the maximum.
    below_max: Real  # The sum of weight * exp(logit - max) over the other elements.


class SignedLog(NamedTuple):
    """A sum that negative weights may have made negative, as `sign * exp(log_abs)`."""

    log_abs: Real
    sign: Real


@cache
def max_and_others(math: Math, fusion: Fusion) -> Reduction:
    """Return the reduction to `MaxAndOthers`.

    A thread keeps two running sums: of the terms below its maximum, and of the elements that equal
    it, which each count 1. The count starts at -1, which leaves out one such element. Subtracting
    the 1 from a single sum afterwards would lose the tiny terms.
    """
    exp_t = tempered_exp(math, fusion)
    zero = math.real(0)
    one = math.real(1)

    def accumulate(sums: Sums, element: Element, row_max: Real, row: OptionValues) -> Sums:
        below_max, ties = sums
        term = exp_t(element[0] - row_max, row)
        if element[0] == row_max:
            ties += one
        else:
            below_max += term
        return below_max, ties

    def to_state(row_max: Real, sums: Sums) -> MaxAndOthers:
        below_max, ties = sums
        return MaxAndOthers(row_max, below_max + ties)

    def rescale(state: MaxAndOthers, row_max: Real, owns_max: bool, row: OptionValues) -> Sums:
        # Two infinite maxima may tie, and their difference would be NaN.
        factor = exp_t(zero if state.max == row_max else state.max - row_max, row)
        # If another state owns the maximum, this state's maximum becomes one of the other terms.
        return (state.sum_of_others if owns_max else state.sum_of_others * factor + factor,)

    identity = MaxAndOthers(max=math.real(-np.inf), sum_of_others=zero)
    start = (zero, -one)
    return max_then_sum(math, identity, accumulate, rescale, start=start, to_state=to_state)


def log_softmax(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp
    log1p = math.log1p
    divide_by_temperature = temperature_divider(math, fusion)
    sink_minus_max = sink_offset(math, fusion)
    has_sinks = fusion.has("sinks")
    hides = fusion.hides
    zero = math.real(0)
    one = math.real(1)
    neg_inf = math.real(-np.inf)

    def finalize(own: MaxAndOthers, state: MaxAndOthers, row: OptionValues) -> LogSoftmaxStats:
        row_max, others = state
        if hides and row_max == neg_inf:
            # The whole row is hidden, so every result is -inf. But the maximum skips NaN, so a NaN
            # may have been visible. `others - others` is NaN in that case, and otherwise 0.
            return LogSoftmaxStats(zero, others - others, zero)
        sink = sink_minus_max(row_max, row) if has_sinks else neg_inf
        if not has_sinks:
            log_sum = log1p(others)
        elif sink > zero:  # The sink is above the maximum, so exp(sink) could overflow.
            log_sum = sink + log1p((one + others) * exp(-sink))
        else:
            log_sum = log1p(others + exp(sink))
        log_sum += row_max - row_max  # An infinite maximum makes the whole row NaN.
        return LogSoftmaxStats(row_max, log_sum, one / (one + (one + others) * exp(-sink)))

    def output(
        element: Element, stats: LogSoftmaxStats, entry: OptionValues, row: OptionValues
    ) -> Real:
        return divide_by_temperature(element[0] - stats.max, row) - stats.log_sum

    def sink_probability(stats: LogSoftmaxStats, target: None, row: OptionValues) -> Real:
        return stats.sink_probability

    return RowOp(
        reduction=max_and_others(math, fusion),
        finalize=math.jit(finalize),
        output=ElementFunction(math.jit(output)),
        row_outputs={"sink_probability": math.jit(sink_probability)},
        prepare=prepare_logit(math, fusion),
    )


def logsumexp(math: Math, fusion: Fusion) -> RowOp:
    """`max + log1p(sum_of_others)` for each row, and the sign of the sum if that is wanted."""
    if fusion.has("b"):
        return _weighted_logsumexp(math, fusion)
    exp = math.exp
    log1p = math.log1p
    divide_by_temperature = temperature_divider(math, fusion)
    sink_minus_max = sink_offset(math, fusion)
    has_sinks = fusion.has("sinks")
    zero = math.real(0)
    one = math.real(1)
    neg_inf = math.real(-np.inf)

    @math.jit
    def out(state: MaxAndOthers, target: None, row: OptionValues) -> Real:
        row_max, others = state
        if has_sinks:
            sink = sink_minus_max(row_max, row)
            if sink > zero:
                return row.sinks + log1p((one + others) * exp(-sink))
            others += exp(sink)
        return divide_by_temperature(row_max, row) + log1p(others)

    def sign(state: MaxAndOthers, target: None, row: OptionValues) -> Real:
        """Without weights the sign is 1, except that it is 0 for a sum of 0 and NaN for NaN."""
        value = out(state, target, row)
        return one if value > neg_inf else zero if value == neg_inf else value

    return RowOp(
        reduction=max_and_others(math, fusion),
        finalize=math.jit(row_state),
        row_outputs={"out": out, "sign": math.jit(sign)},
        prepare=prepare_logit(math, fusion),
    )


def _weighted_sums(math: Math, fusion: Fusion) -> Reduction:
    """Return the reduction to `WeightedSums`, for elements of `(logit, weight)`."""
    exp_t = tempered_exp(math, fusion)
    zero = math.real(0)

    def accumulate(sums: Sums, element: Element, row_max: Real, row: OptionValues) -> Sums:
        at_max, below_max = sums
        logit, weight = element
        term = weight * exp_t(logit - row_max, row)
        if logit == row_max:
            at_max += weight
        else:
            below_max += term
        return at_max, below_max

    def rescale(state: WeightedSums, row_max: Real, owns_max: bool, row: OptionValues) -> Sums:
        if state.max == row_max:
            return state.at_max, state.below_max
        return zero, (state.at_max + state.below_max) * exp_t(state.max - row_max, row)

    identity = WeightedSums(max=math.real(-np.inf), at_max=zero, below_max=zero)
    return max_then_sum(math, identity, accumulate, rescale)


def _weighted_logsumexp(math: Math, fusion: Fusion) -> RowOp:
    """`log(sum(b * exp(logit)))`. A negative sum gives NaN, unless the call wants its sign too."""
    exp = math.exp
    log = math.log
    log1p = math.log1p
    divide_by_temperature = temperature_divider(math, fusion)
    sink_minus_max = sink_offset(math, fusion)
    has_sinks = fusion.has("sinks")
    returns_sign = "sign" in fusion.row_outputs
    zero = math.real(0)
    one = math.real(1)
    neg_inf = math.real(-np.inf)
    nan = math.real(np.nan)

    def finalize(own: WeightedSums, state: WeightedSums, row: OptionValues) -> SignedLog:
        row_max, at_max, below_max = state
        max_logit = divide_by_temperature(row_max, row)
        if has_sinks:
            sink = sink_minus_max(row_max, row)
            if sink > zero:  # The sink is the maximum, with a weight of 1.
                max_logit = row.sinks
                below_max = (at_max + below_max) * exp(-sink)
                at_max = one
            else:
                below_max += exp(sink)
        total = at_max + below_max
        if abs(below_max + below_max) < abs(at_max):  # `log1p` keeps the small terms.
            log_abs = max_logit + log(abs(at_max)) + log1p(below_max / at_max)
        else:
            log_abs = max_logit + log(abs(total))
        if log_abs > neg_inf:
            return SignedLog(log_abs, one if total > zero else -one)
        return SignedLog(log_abs, zero if log_abs == neg_inf else nan)

    def out(stats: SignedLog, target: None, row: OptionValues) -> Real:
        return stats.log_abs if returns_sign or stats.sign >= zero else nan

    def sign(stats: SignedLog, target: None, row: OptionValues) -> Real:
        return stats.sign

    return RowOp(
        reduction=_weighted_sums(math, fusion),
        finalize=math.jit(finalize),
        row_outputs={"out": math.jit(out), "sign": math.jit(sign)},
        prepare=prepare_logit(math, fusion),
    )

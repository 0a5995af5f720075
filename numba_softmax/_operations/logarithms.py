"""log_softmax and logsumexp.

The maximum's own term, `exp(0) = 1`, is kept out of their sum, so that `log1p` of the other terms
stays accurate when the result is near 0.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import Element, ElementFunction, Math, OptionValues, Real, Reduction, RowOp, Sums
from .logits import prepare_logit, sink_offset, temperature_divider, tempered_exp
from .reductions import max_then_sum, row_state


class MaxAndOthers(NamedTuple):
    max: Real
    sum_of_others: Real  # Of exp(logit - max), over all but one element that is the maximum.


class LogSoftmaxStats(NamedTuple):
    max: Real
    log_sum: Real
    sink_probability: Real


class WeightedSums(NamedTuple):
    max: Real
    at_max: Real  # The sum of the weights of the elements that are the maximum,
    below_max: Real  # and of weight * exp(logit - max) over the others.


class SignedLog(NamedTuple):
    log_abs: Real
    sign: Real


@cache
def max_and_others(math: Math, fusion: Fusion) -> Reduction:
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
        factor = exp_t(zero if state.max == row_max else state.max - row_max, row)  # inf may tie.
        # A state that does not own the maximum now has its own among the others.
        return (state.sum_of_others if owns_max else state.sum_of_others * factor + factor,)

    identity = MaxAndOthers(max=math.real(-np.inf), sum_of_others=zero)
    start = (zero, -one)  # The first element at the maximum is not a tie.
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
        if hides and row_max == neg_inf:  # Every result is -inf, unless a NaN was visible.
            return LogSoftmaxStats(zero, others - others, zero)
        sink = sink_minus_max(row_max, row) if has_sinks else neg_inf
        if not has_sinks:
            log_sum = log1p(others)
        elif sink > zero:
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
        """1, or 0 for an empty sum, or NaN."""
        value = out(state, target, row)
        return one if value > neg_inf else zero if value == neg_inf else value

    return RowOp(
        reduction=max_and_others(math, fusion),
        finalize=math.jit(row_state),
        row_outputs={"out": out, "sign": math.jit(sign)},
        prepare=prepare_logit(math, fusion),
    )


def _weighted_sums(math: Math, fusion: Fusion) -> Reduction:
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
        if abs(below_max + below_max) < abs(at_max):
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

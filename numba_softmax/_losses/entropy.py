"""The entropy of a row's softmax, the log-probability of its target, and the gradient of both.

With `gap = (max - logit) / temperature` and `total = sum(exp(-gap))`, the entropy is
`log(total) + sum(gap * exp(-gap)) / total`. Neither part is negative, so nothing cancels.
"""

from typing import NamedTuple

import numpy as np

from .._operations.fusion import Fusion
from .._operations.interface import (
    Element,
    ElementFunction,
    Math,
    OptionValues,
    Real,
    RowOp,
    State,
    Sums,
)
from .._operations.logits import (
    gradient_puller,
    prepare_any_logit,
    prepare_logit,
    temperature_divider,
)
from .._operations.reductions import max_then_sum, no_reduction, stat
from .._operations.softmax import MaxAndOthers, max_and_others
from .targets import counted_stat, target_checker

# `math.exp` may give 0 in place of a subnormal number, but many such terms can add up to an entropy
# that is a normal number. So the sums are kept multiplied by this factor, and a term is computed as
# `BOOST * root * root`, where `root = exp(-gap / 2)` is far from underflowing.
BOOST = 2.0**40


class EntropyState(NamedTuple):
    max: Real
    # How many logits equal the maximum. In one sum, their terms of 1 would round tiny terms away.
    ties: Real
    below_max: Real  # The sum of BOOST * exp(-gap) over the other logits.
    gap_sum: Real  # The sum of BOOST * gap * exp(-gap).


class EntropyStats(NamedTuple):
    max: Real
    sum_of_others: Real  # `total - 1`. That is -1 for a row with nothing visible.
    log_sum: Real  # log(total)
    mean_gap: Real  # sum(p * gap), where p is the softmax.


def entropy(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp
    log1p = math.log1p
    divide_by_temperature = temperature_divider(math, fusion)
    zero = math.real(0)
    one = math.real(1)
    minus_half = math.real(-0.5)
    boost = math.real(BOOST)
    unboost = math.real(1 / BOOST)
    huge = math.real(float(math.limits.max))
    of_empty_row = zero if fusion.hides else math.real(np.nan)

    @math.jit
    def gap_and_root(logit: Real, row_max: Real, row: OptionValues) -> tuple[Real, Real]:
        gap = divide_by_temperature(row_max - logit, row)
        return min(gap, huge), exp(minus_half * gap)  # An infinite gap times 0 would be NaN.

    def accumulate(sums: Sums, element: Element, row_max: Real, row: OptionValues) -> Sums:
        gap, root = gap_and_root(element[0], row_max, row)
        term = boost * root * root
        is_tie = gap == zero
        return (
            sums[0] + (one if is_tie else zero),
            sums[1] + (zero if is_tie else term),
            sums[2] + gap * term,
        )

    def rescale(state: EntropyState, row_max: Real, owns_max: bool, row: OptionValues) -> Sums:
        gap, root = gap_and_root(state.max, row_max, row)
        is_tie = gap == zero
        total = (boost * state.ties + state.below_max) * root * root
        return (
            state.ties if is_tie else zero,
            state.below_max if is_tie else total,
            state.gap_sum * root * root + gap * total,
        )

    def finalize(own: EntropyState, state: EntropyState, row: OptionValues) -> EntropyStats:
        total = boost * state.ties + state.below_max
        if total == zero:
            return EntropyStats(state.max, -one, of_empty_row, zero)
        others = (state.ties - one) + unboost * state.below_max
        return EntropyStats(state.max, others, log1p(others), state.gap_sum / total)

    def out(stats: EntropyStats, target: None, row: OptionValues) -> Real:
        return stats.log_sum + stats.mean_gap

    identity = EntropyState(max=math.lowest, ties=zero, below_max=zero, gap_sum=zero)
    return RowOp(
        reduction=max_then_sum(math, identity, accumulate, rescale),
        finalize=math.jit(finalize),
        row_outputs={
            "out": math.jit(out),
            "row_max": stat(math, EntropyStats, "max"),
            "log_sum": stat(math, EntropyStats, "log_sum"),
            "mean_gap": stat(math, EntropyStats, "mean_gap"),
        },
        prepare=prepare_logit(math, fusion),
    )


# ---- The log-probability of each row's target, with the row's entropy if that is wanted
#
# With `p` for the softmax and `gap = (max - logit) / temperature`, the gradients in a logit are
#
#     log-probability:  is_target - p
#     entropy:          p * (gap - mean_gap),  where mean_gap = sum(p * gap)
#
# The backward pass reduces nothing, since the forward pass's row outputs give it all that it needs.


class GradientStats(NamedTuple):
    """The upstream gradients in a row's two results. One that the call lacks is 0."""

    of_log_prob: Real
    of_entropy: Real


def log_prob(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp
    divide_by_temperature = temperature_divider(math, fusion)
    if_counted = target_checker(math)
    with_entropy = entropy(math, fusion)
    of_entropy = with_entropy.row_outputs["out"]
    base = with_entropy if "entropy" in fusion.row_outputs else _without_entropy(math, fusion)
    hides = fusion.hides
    zero = math.real(0)
    one = math.real(1)
    neg_inf = math.real(-np.inf)
    nan = math.real(np.nan)

    @math.jit
    def log_p(stats: EntropyStats, logit: Real, row: OptionValues) -> Real:
        if hides and stats.sum_of_others < zero:  # It is -1 if nothing is visible.
            return neg_inf
        return divide_by_temperature(logit - stats.max, row) - stats.log_sum

    def out(stats: EntropyStats, target: Element, row: OptionValues) -> Real:
        return if_counted(log_p(stats, target[0], row), row, nan)

    def row_entropy(stats: EntropyStats, target: Element, row: OptionValues) -> Real:
        return if_counted(of_entropy(stats, None, row), row, nan)

    def target_gradient(stats: EntropyStats, target: Element, row: OptionValues) -> Real:
        p = exp(log_p(stats, target[0], row))
        # If the target is very likely, p rounds to 1. The sum of the other terms still gives 1 - p.
        return if_counted(stats.sum_of_others * p if target[0] == stats.max else one - p, row, nan)

    return base._replace(
        row_outputs={
            "out": math.jit(out),
            "entropy": math.jit(row_entropy),
            "row_max": counted_stat(math, EntropyStats, "max"),
            "log_sum": counted_stat(math, EntropyStats, "log_sum"),
            "mean_gap": counted_stat(math, EntropyStats, "mean_gap"),
            "target_gradient": math.jit(target_gradient),
        },
        prepare_target=prepare_any_logit(math, fusion),
    )


def _without_entropy(math: Math, fusion: Fusion) -> RowOp:
    """Return an operation with log_softmax's cheaper reduction. It leaves `mean_gap` at 0."""
    log1p = math.log1p
    hides = fusion.hides
    zero = math.real(0)
    one = math.real(1)
    neg_inf = math.real(-np.inf)

    def finalize(own: MaxAndOthers, state: MaxAndOthers, row: OptionValues) -> EntropyStats:
        row_max, others = state
        if hides and row_max == neg_inf:
            zero_or_nan = others - others  # NaN if a NaN was visible.
            return EntropyStats(row_max, zero_or_nan - one, zero_or_nan, zero)
        return EntropyStats(row_max, others, log1p(others) + (row_max - row_max), zero)

    return RowOp(
        reduction=max_and_others(math, fusion),
        finalize=math.jit(finalize),
        prepare=prepare_logit(math, fusion),
    )


def log_prob_backward(math: Math, fusion: Fusion) -> RowOp:
    """The gradient from `row.upstream`, from `row.entropy_upstream`, or from both."""
    exp = math.exp
    divide_by_temperature = temperature_divider(math, fusion)
    prepare = prepare_any_logit(math, fusion)
    to_logit = prepare.function
    pull = gradient_puller(math, fusion)
    has_targets = fusion.has("targets")
    has_log_prob = fusion.has("upstream")
    has_entropy = fusion.has("entropy_upstream")
    hides = fusion.hides
    zero = math.real(0)
    huge = math.real(float(math.limits.max))
    neg_inf = math.real(-np.inf)

    def finalize(own: State, state: State, row: OptionValues) -> GradientStats:
        return GradientStats(
            row.upstream if has_log_prob else zero, row.entropy_upstream if has_entropy else zero
        )

    def output(
        element: Element, stats: GradientStats, entry: OptionValues, row: OptionValues
    ) -> Real:
        # The operation has no `prepare`, since `pull` needs the input as well as the logit.
        logit = to_logit(element[0], True, entry, row)[0]
        gap = divide_by_temperature(row.row_max - logit, row)
        p = exp(-gap - row.log_sum)
        gradient = zero
        if has_log_prob:
            gradient = stats.of_log_prob * (row.target_gradient if entry.is_target else -p)
        if has_entropy:  # An infinite gap times 0 would be NaN.
            gradient += stats.of_entropy * (p * (min(gap, huge) - row.mean_gap))

        is_dropped = hides and logit == neg_inf
        is_dropped |= (stats.of_log_prob == zero) & (stats.of_entropy == zero)
        if has_targets:
            is_dropped |= row.targets == row.ignore_index
        return zero if is_dropped else pull(gradient, element[0], row)

    fields = (*prepare.fields, "is_target") if has_log_prob else prepare.fields
    return RowOp(
        reduction=no_reduction(math),
        finalize=math.jit(finalize),
        output=ElementFunction(math.jit(output), fields),
    )

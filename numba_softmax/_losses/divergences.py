"""The Kullback-Leibler and Jensen-Shannon divergences of P = softmax(x) and Q = softmax(y).

`y` is an option, and an element is the pair of logits. Every step treats the two alike, so that
equal inputs give equal bits, and a divergence of exactly 0.

KL takes one reduction. Its row outputs include the *normalisers*: each side's maximum, and the
logarithm of its sum. Those give `log p` and `log q` for any element. JS is a second reduction that
takes the normalisers as options. The gradients take them too, and so reduce nothing.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from .._operations.fusion import Fusion
from .._operations.interface import (
    Element,
    ElementFunction,
    Math,
    OptionValues,
    Prepare,
    Real,
    Reduction,
    RowOp,
    State,
    Summation,
    Sums,
)
from .._operations.logits import (
    GAP_SCALE,
    chain_rule,
    prepare_any_logit,
    temperature_divider,
    tempered_exp,
)
from .._operations.reductions import no_reduction, plain_sums, row_state, stat

NORMALISERS = ("x_max", "x_log_sum", "y_max", "y_log_sum")


class TwoSoftmaxes(NamedTuple):
    x_max: Real
    y_max: Real
    x_sum: Real  # The sum of exp(x - x_max).
    y_sum: Real  # The sum of exp(y - y_max).
    cross_sum: Real  # The sum of exp(x - x_max) * ((x - x_max) - (y - y_max)) * GAP_SCALE.
    impossible: Real  # How many elements have p > 0 and q = 0. Even one makes KL infinite.


class FromMixture(NamedTuple):
    """Each side's KL divergence from the mixture M = beta P + (1 - beta) Q."""

    x_part: Real  # KL(P || M)
    y_part: Real  # KL(Q || M)


class GradientStats(NamedTuple):
    factor: Real  # The upstream gradient divided by the temperature.


def kl_divergence(math: Math, fusion: Fusion) -> RowOp:
    """KL(P || Q), which is `cross_sum / x_sum + log(y_sum / x_sum)`, once the scale is undone."""
    log = math.log
    hides = fusion.hides
    zero = math.real(0)
    infinity = math.real(np.inf)
    nan = math.real(np.nan)
    gap_scale = math.real(GAP_SCALE)

    @math.jit
    def out(state: TwoSoftmaxes, target: None, row: OptionValues) -> Real:
        if hides and state.x_sum == zero and state.y_sum == zero:
            return zero
        if not (state.x_sum > zero and state.y_sum > zero):
            return nan
        if state.impossible > zero:
            return infinity
        value = state.cross_sum / (gap_scale * state.x_sum) + log(state.y_sum / state.x_sum)
        return zero if value < zero else value  # Only rounding can make it negative.

    @math.jit
    def log_sum(own_sum: Real, other_sum: Real) -> Real:
        """A row with nothing visible gets 0, which leaves each of its probabilities 0."""
        if hides and own_sum == zero and other_sum == zero:
            return zero
        return log(own_sum) if own_sum > zero else nan

    x_log_sum = math.jit(lambda state, target, row: log_sum(state.x_sum, state.y_sum))
    y_log_sum = math.jit(lambda state, target, row: log_sum(state.y_sum, state.x_sum))
    return RowOp(
        reduction=_two_softmaxes(math, fusion),
        finalize=math.jit(row_state),
        row_outputs={
            "out": out,
            "unrounded": out,  # The result again, in the accumulator type, for the backward pass.
            "x_max": stat(math, TwoSoftmaxes, "x_max"),
            "y_max": stat(math, TwoSoftmaxes, "y_max"),
            "x_log_sum": x_log_sum,
            "y_log_sum": y_log_sum,
        },
        prepare=_prepare_pair(math, fusion),
    )


def _two_softmaxes(math: Math, fusion: Fusion) -> Reduction:
    """Return the reduction to `TwoSoftmaxes`. It has two maxima, so `max_then_sum` will not do."""
    multiply = math.multiply  # A product that was fused on one side alone would round differently.
    add_each = math.add_each
    exp_t = tempered_exp(math, fusion)
    divide_by_temperature = temperature_divider(math, fusion)
    zero = math.real(0)
    one = math.real(1)
    neg_inf = math.real(-np.inf)
    gap_scale = math.real(GAP_SCALE)

    @math.jit
    def scaled_difference(x_gap: Real, y_gap: Real, row: OptionValues) -> Real:
        return divide_by_temperature((x_gap - y_gap) * gap_scale, row)

    def accumulate(sums: Sums, element: Element, maxima: Sums, row: OptionValues) -> Sums:
        x, y = element
        x_gap = x - maxima[0]
        y_gap = y - maxima[1]
        x_term = exp_t(x_gap, row)
        cross_sum = sums[2] + x_term * scaled_difference(x_gap, y_gap, row)
        return (
            sums[0] + x_term,
            sums[1] + exp_t(y_gap, row),
            sums[2] if (x_term == zero) | (y == neg_inf) else cross_sum,
            sums[3] + one if (x > neg_inf) & (y == neg_inf) else sums[3],
        )

    def to_state(maxima: Sums, sums: Sums) -> TwoSoftmaxes:
        return TwoSoftmaxes(*maxima, *sums)

    @math.jit
    def rescale(state: TwoSoftmaxes, x_max: Real, y_max: Real, row: OptionValues) -> Sums:
        x_gap = state.x_max - x_max
        y_gap = state.y_max - y_max
        x_factor = exp_t(x_gap, row)
        x_sum = multiply(state.x_sum, x_factor)
        y_sum = multiply(state.y_sum, exp_t(y_gap, row))
        cross_sum = state.cross_sum * x_factor + x_sum * scaled_difference(x_gap, y_gap, row)
        return x_sum, y_sum, zero if x_sum == zero else cross_sum, state.impossible

    def combine(a: TwoSoftmaxes, b: TwoSoftmaxes, row: OptionValues) -> TwoSoftmaxes:
        x_max = max(a.x_max, b.x_max)
        y_max = max(a.y_max, b.y_max)
        sums = add_each(rescale(a, x_max, y_max, row), rescale(b, x_max, y_max, row))
        return TwoSoftmaxes(x_max, y_max, *sums)

    identity = TwoSoftmaxes(math.lowest, math.lowest, zero, zero, zero, zero)
    summation = Summation(
        start=identity[2:],
        accumulate=math.jit(accumulate),
        to_state=math.jit(to_state),
        has_two_maxima=True,
    )
    return Reduction(identity, math.jit(combine), summation)


def js_divergence(math: Math, fusion: Fusion) -> RowOp:
    """`beta * KL(P || M) + (1 - beta) * KL(Q || M)`.

    The call's options include the `NORMALISERS`, `x_share` for `beta` and `y_share` for `1 - beta`.
    """
    against_mixture = _against_mixture(math, fusion)
    zero = math.real(0)

    def terms(element: Element, row: OptionValues) -> Sums:
        p, q, log_p_over_m, log_q_over_m = against_mixture(element, row)
        return p * log_p_over_m, q * log_q_over_m

    @math.jit
    def nan_or_zero(row: OptionValues) -> Real:
        """NaN if either side's normaliser is not finite, and otherwise 0.

        One side's terms stay finite when the other side has a NaN, so this is added to each result.
        """
        return (row.x_log_sum - row.x_log_sum) + (row.y_log_sum - row.y_log_sum)

    def out(state: FromMixture, target: None, row: OptionValues) -> Real:
        value = row.x_share * state.x_part + row.y_share * state.y_part + nan_or_zero(row)
        return zero if value < zero else value

    x_part = math.jit(lambda state, target, row: state.x_part + nan_or_zero(row))
    y_part = math.jit(lambda state, target, row: state.y_part + nan_or_zero(row))
    return RowOp(
        reduction=plain_sums(math, FromMixture(zero, zero), terms),
        finalize=math.jit(row_state),
        row_outputs={
            "out": math.jit(out),
            "x_part": x_part,
            "y_part": y_part,
        },
        prepare=_prepare_pair(math, fusion),
    )


def kl_gradient_in_x(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp
    logarithms = _logarithms(math, fusion)
    zero = math.real(0)

    def gradient(pair: Element, row: OptionValues) -> Real:
        log_p, _, log_ratio = logarithms(pair, row)
        p = exp(log_p)
        return zero if p == zero else p * (log_ratio - row.unrounded)

    return _backward(math, fusion, gradient)


def kl_gradient_in_y(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp
    logarithms = _logarithms(math, fusion)

    def gradient(pair: Element, row: OptionValues) -> Real:
        log_p, log_q, _ = logarithms(pair, row)
        return exp(log_q) - exp(log_p)

    return _backward(math, fusion, gradient)


def js_gradient_in_x(math: Math, fusion: Fusion) -> RowOp:
    against_mixture = _against_mixture(math, fusion)
    zero = math.real(0)

    def gradient(pair: Element, row: OptionValues) -> Real:
        p, _, log_p_over_m, _ = against_mixture(pair, row)
        return zero if p == zero else row.x_share * p * (log_p_over_m - row.x_part)

    return _backward(math, fusion, gradient)


def js_gradient_in_y(math: Math, fusion: Fusion) -> RowOp:
    against_mixture = _against_mixture(math, fusion)
    zero = math.real(0)

    def gradient(pair: Element, row: OptionValues) -> Real:
        _, q, _, log_q_over_m = against_mixture(pair, row)
        return zero if q == zero else row.y_share * q * (log_q_over_m - row.y_part)

    return _backward(math, fusion, gradient)


def _backward(
    math: Math, fusion: Fusion, gradient: Callable[[Element, OptionValues], Real]
) -> RowOp:
    """Return a backward pass, given the divergence's slope in one side's `logit / temperature`."""
    gradient = math.jit(gradient)
    chain = chain_rule(math, fusion.without("temperature"))  # `finalize` divides by that.
    to_input_gradient = chain.function
    divide_by_temperature = temperature_divider(math, fusion)
    hides = fusion.hides
    zero = math.real(0)
    neg_inf = math.real(-np.inf)

    def finalize(own: State, state: State, row: OptionValues) -> GradientStats:
        return GradientStats(divide_by_temperature(row.upstream, row))

    def output(
        element: Element, stats: GradientStats, entry: OptionValues, row: OptionValues
    ) -> Real:
        x, y = element
        is_hidden = hides and (x == neg_inf) & (y == neg_inf)
        if is_hidden | (row.upstream == zero):
            return zero
        return to_input_gradient(stats.factor * gradient((x, y), row), entry, row)

    return RowOp(
        reduction=no_reduction(math),
        finalize=math.jit(finalize),
        output=ElementFunction(math.jit(output), chain.fields),
        prepare=_prepare_pair(math, fusion),
    )


def _prepare_pair(math: Math, fusion: Fusion) -> ElementFunction[Prepare]:
    """Return the `prepare` that applies the same options to `x` and `y`, and gives both logits."""
    prepare_logit = prepare_any_logit(math, fusion)
    to_logit = prepare_logit.function

    def prepare(x: Real, is_loaded: bool, entry: OptionValues, row: OptionValues) -> Element:
        return to_logit(x, is_loaded, entry, row)[0], to_logit(entry.y, is_loaded, entry, row)[0]

    return ElementFunction(math.jit(prepare), (*prepare_logit.fields, "y"))


@cache
def _logarithms(
    math: Math, fusion: Fusion
) -> Callable[[Element, OptionValues], tuple[Real, Real, Real]]:
    """Return `logarithms(pair of logits, row)`, which gives `log p`, `log q` and `log(p / q)`."""
    divide_by_temperature = temperature_divider(math, fusion)

    def logarithms(pair: Element, row: OptionValues) -> tuple[Real, Real, Real]:
        x_gap = pair[0] - row.x_max
        y_gap = pair[1] - row.y_max
        return (
            divide_by_temperature(x_gap, row) - row.x_log_sum,
            divide_by_temperature(y_gap, row) - row.y_log_sum,
            divide_by_temperature(x_gap - y_gap, row) - (row.x_log_sum - row.y_log_sum),
        )

    return math.jit(logarithms)


def _against_mixture(
    math: Math, fusion: Fusion
) -> Callable[[Element, OptionValues], tuple[Real, Real, Real, Real]]:
    """Return the function that gives `p`, `q`, `log(p / m)` and `log(q / m)`.

    The logarithms are finite even where a probability is 0, so that its products with them are 0.
    """
    exp = math.exp
    quick_log = math.quick_log
    logarithms = _logarithms(math, fusion)
    zero = math.real(0)
    tiny = math.real(float(math.limits.tiny))
    highest = -math.lowest

    def against_mixture(pair: Element, row: OptionValues) -> tuple[Real, Real, Real, Real]:
        log_p, log_q, log_ratio = logarithms(pair, row)
        # Both probabilities are divided by the larger one, which keeps their mixture from
        # underflowing. `smaller` and `mixture` are relative to it.
        distance = abs(log_ratio) if abs(log_ratio) < highest else highest
        smaller = exp(-distance)
        if log_ratio > zero:
            mixture = row.x_share + row.y_share * smaller
        else:
            mixture = row.x_share * smaller + row.y_share
        log_mixture = quick_log(max(mixture, tiny))  # `beta` or `1 - beta` may round to 0.
        of_larger = zero if distance == zero else -log_mixture
        of_smaller = of_larger - distance
        if log_ratio > zero:
            return exp(log_p), exp(log_q), of_larger, of_smaller
        return exp(log_p), exp(log_q), of_smaller, of_larger

    return math.jit(against_mixture)

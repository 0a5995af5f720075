"""Softmax, and the gradient of logsumexp, which is softmax times a number for each row."""

import math

import numpy as np

from .fusion import Fusion
from .logits import chain, on_load, thermal
from .steps import (
    Element,
    Entry,
    Function,
    Hook,
    Maths,
    Real,
    Row,
    Rule,
    Steps,
    Summary,
    Sums,
    reduction,
    sums_as_totals,
)


def softmax(maths: Maths, fusion: Fusion) -> Steps:
    """The summary is the maximum and the sum of `exp(x - maximum)`."""
    jit, real, exp, reciprocal = maths.jit, maths.real, maths.exp, maths.reciprocal
    (_, weigh, lead), hides = thermal(maths, fusion), fusion.hides or fusion.has("b")
    sunk, weighted, has_alpha, has_beta = map(fusion.has, ("sinks", "b", "alpha", "beta"))
    # A finite floor keeps `x - peak` from being NaN in a piece that is all -inf.
    lowest, zero, one = real(np.finfo(real).min), real(0), real(1)

    def add(sums: Sums, element: Element, peak: Real, row: Row) -> Sums:
        term = weigh(element[0] - peak, row)
        return (sums[0] + (term * element[1] if weighted else term),)

    def rebase(summary: Summary, peak: Real, leads: bool, row: Row) -> tuple[Real]:
        return (summary[1] * weigh(summary[0] - peak, row),)

    def finish(own: Summary, whole: Summary, row: Row) -> Rule:
        peak, total = whole
        factor = weigh(own[0] - peak, row) * reciprocal(
            total + exp(lead(peak, row)) if sunk else total
        )
        if hides:
            factor = zero if total == zero else factor
        return own[0], factor, peak, total

    def result(element: Element, rule: Rule, entry: Entry, row: Row) -> Real:
        # The very term that `add` added up, so a thread that holds it does not redo it.
        y = weigh(element[0] - rule[0], row) * rule[1]
        if weighted:
            y *= element[1]
        if has_alpha:
            y *= row.alpha
        if has_beta:
            y += row.beta * entry.previous
        return y

    def share(rule: Rule, picked: None, row: Row) -> Real:
        """The probability that the sink takes."""
        _, _, peak, total = rule
        if total == zero:
            return one if row.sinks >= lowest else zero
        return reciprocal(one + total * exp(-lead(peak, row)))

    return Steps(
        reduction(maths, (lowest, zero), sums_as_totals(maths, 1, add), rebase),
        jit(finish),
        Hook(jit(result), fusion.among("previous")),
        {"share": jit(share)},
        on_load(maths, fusion),
    )


def logsumexp_backward(maths: Maths, fusion: Fusion) -> Steps:
    """The gradient in the input. `row.upstream` is the gradient in the result."""
    return _spread_upstream(maths, fusion, chain(maths, fusion))


def logsumexp_bias_gradient(maths: Maths, fusion: Fusion) -> Steps:
    """The bias joins after the scale and the cap, so its gradient does not pass through those."""
    after = tuple(name for name in fusion.scalars if name not in ("scale", "softcap"))
    return _spread_upstream(maths, fusion, chain(maths, fusion._replace(scalars=after)))


def probabilities(maths: Maths, fusion: Fusion) -> tuple[Steps, Function]:
    """Return softmax's steps and its `result`, for a gradient to build on."""
    steps = softmax(maths, fusion)
    assert steps.result is not None
    return steps, steps.result.function


def _spread_upstream(maths: Maths, fusion: Fusion, through: Hook) -> Steps:
    (steps, probability), back = probabilities(maths, fusion), through.function
    share, bottom, zero = steps.reports["share"], maths.real(-math.inf), maths.real(0)

    def result(element: Element, rule: Rule, entry: Entry, row: Row) -> Real:
        gradient = back(row.upstream * probability(element, rule, entry, row), entry, row)
        return zero if element[0] == bottom else gradient

    def dsinks(rule: Rule, picked: None, row: Row) -> Real:
        return row.upstream * share(rule, picked, row)

    return steps._replace(
        result=Hook(maths.jit(result), through.fields), reports={"dsinks": maths.jit(dsinks)}
    )

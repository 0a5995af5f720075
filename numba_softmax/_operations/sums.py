"""Operations that need only plain sums: the gradients that start from `y`, and a batch's loss."""

from .fusion import Fusion
from .logits import chain
from .steps import (
    Element,
    Entry,
    Function,
    Hook,
    Maths,
    Real,
    Reduction,
    Row,
    Rule,
    Steps,
    Summary,
    Sums,
    reduction,
    sums_as_totals,
    whole_summary,
)


def softmax_backward(maths: Maths, fusion: Fusion) -> Steps:
    zero, hides = maths.real(0), fusion.has("hidden")

    def term(element: Element) -> Real:
        dy, y = element
        return zero if hides and y == zero else dy * y

    return _gradient(maths, fusion, term, lambda dy, y, total: y * (dy - total))


def log_softmax_backward(maths: Maths, fusion: Fusion) -> Steps:
    exp = maths.exp
    return _gradient(maths, fusion, _first_input, lambda dy, y, total: dy - exp(y) * total)


def total(maths: Maths, fusion: Fusion) -> Steps:
    reports = {"out": maths.jit(lambda rule, picked, row: rule[1])}
    return Steps(_sum_of(maths, _first_input), maths.jit(whole_summary), reports=reports)


def mean(maths: Maths, fusion: Fusion) -> Steps:
    """The sum of the first input over the sum of the second, which is reported as `divisor`."""
    jit, zero = maths.jit, maths.real(0)

    def add(sums: Sums, element: Element, peak: Real, row: Row) -> Sums:
        return sums[0] + element[0], sums[1] + element[1], zero

    return Steps(
        reduction(maths, (zero,) * 4, sums_as_totals(maths, 3, add), _unchanged),
        jit(whole_summary),
        reports={
            "out": jit(lambda rule, picked, row: rule[1] / rule[2]),
            "divisor": jit(lambda rule, picked, row: rule[2]),
        },
    )


def _gradient(maths: Maths, fusion: Fusion, term: Function, formula: Function) -> Steps:
    """With the option `hidden`, an entry whose `y` has that value gets no gradient."""
    jit, zero, hides = maths.jit, maths.real(0), fusion.has("hidden")
    (back, fields), formula = chain(maths, fusion), jit(formula)

    def result(element: Element, rule: Rule, entry: Entry, row: Row) -> Real:
        dy, y = element
        gradient = back(formula(dy, y, rule[1]), entry, row)
        if hides:
            return zero if y == row.hidden else gradient
        return gradient

    def dsinks(rule: Rule, picked: None, row: Row) -> Real:
        return -row.share * rule[1]

    return Steps(
        _sum_of(maths, term), jit(whole_summary), Hook(jit(result), fields), {"dsinks": jit(dsinks)}
    )


def _sum_of(maths: Maths, term: Function) -> Reduction:
    zero, term = maths.real(0), maths.jit(term)

    def add(sums: Sums, element: Element, peak: Real, row: Row) -> Sums:
        return (sums[0] + term(element),)

    return reduction(maths, (zero, zero), sums_as_totals(maths, 1, add), _unchanged)


def _first_input(element: Element) -> Real:
    return element[0]


def _unchanged(summary: Summary, peak: Real, leads: bool, row: Row) -> Summary:
    """The `rebase` of a sum that has no use for a maximum."""
    return summary[1:]

"""The usual ways to make a `Reduction`, and to finalize one."""

from .interface import (
    Combination,
    Element,
    Function,
    Math,
    OptionValues,
    Real,
    Reduction,
    State,
    Summation,
    Sums,
)


def max_then_sum(
    math: Math,
    identity: State,
    accumulate: Function,
    rescale: Function,
    *,
    start: Sums | None = None,
    to_state: Function | None = None,
) -> Reduction:
    """Return the reduction to a maximum, followed by any number of sums that are relative to it.

    Args:
        identity: A named tuple whose first field is the maximum.
        accumulate: `(sums, element, max, row) -> sums`. It may only add to each sum.
        rescale: `(state, max, owns_max, row) -> sums`, the state's sums relative to a maximum that
            is at least its own. Of the states that are being combined, exactly one owns it,
            and that one's sums must come back unchanged.
        start: The sums of no elements, if a thread's running sums are not the state's own,
        to_state: and then `(max, sums) -> state`.
    """
    make_state = type(identity)
    add_each = math.add_each
    rescale = math.jit(rescale)

    def combine(a: State, b: State, row: OptionValues) -> State:
        # Only the lower state is rescaled, so this takes one exponential.
        higher, lower = (a, b) if a[0] >= b[0] else (b, a)
        sums = add_each(higher[1:], rescale(lower, higher[0], False, row))
        return make_state(higher[0], *sums)

    def prepend_max(row_max: Real, sums: Sums) -> State:
        return make_state(row_max, *sums)  # type: ignore[arg-type]

    summation = Summation(
        start or identity[1:], math.jit(accumulate), math.jit(to_state or prepend_max)
    )
    return Reduction(identity, math.jit(combine), summation, rescale)


def plain_sums(math: Math, identity: State, terms: Function) -> Reduction:
    """Return the reduction to the sums of `terms(element, row)`, a tuple of the state's size."""
    make_state = type(identity)
    add_each = math.add_each
    terms = math.jit(terms)

    def combine(a: State, b: State, row: OptionValues) -> State:
        return make_state(*add_each(a, b))  # type: ignore[arg-type]

    def accumulate(sums: Sums, element: Element, no_max: Real, row: OptionValues) -> Sums:
        return add_each(sums, terms(element, row))

    def to_state(no_max: Real, sums: Sums) -> State:
        return make_state(*sums)  # type: ignore[arg-type]

    summation = Summation(tuple(identity), math.jit(accumulate), math.jit(to_state))
    return Reduction(identity, math.jit(combine), summation, is_symmetric=True)


def general_reduction(
    math: Math, identity: State, to_state: Function, combine: Function
) -> Reduction:
    """Return the reduction with any associative and commutative `combine`, called for each element.

    Args:
        identity: A named tuple.
        to_state: `(element, row) -> state`, the state of one element.
        combine: `(state, state, row) -> state`.
    """
    return Reduction(identity, math.jit(combine), Combination(math.jit(to_state)))


def no_reduction(math: Math) -> Reduction:
    """Return the reduction of an operation that finds all it needs of a row in its `row`."""

    def combine(a: State, b: State, row: OptionValues) -> State:
        return a

    return Reduction((), math.jit(combine))


def row_state(own: State, state: State, row: OptionValues) -> State:
    """The `finalize` of an operation whose row stats are just the row's state."""
    return state

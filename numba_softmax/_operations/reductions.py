"""The usual ways to make a `Reduction`, and to finalize one.

Each takes plain Python functions, and compiles them with `math.jit`.
"""

from collections.abc import Callable
from typing import NamedTuple

from .interface import (
    Accumulate,
    Combination,
    Combine,
    Element,
    ElementToState,
    Math,
    OptionValues,
    Real,
    Reduction,
    Rescale,
    RowOutput,
    RowStats,
    State,
    Summation,
    Sums,
    SumsToState,
)

Terms = Callable[[Element, OptionValues], Sums]  # Gives an element's term in each of the sums.


def max_then_sum(
    math: Math,
    identity: State,
    accumulate: Accumulate,
    rescale: Rescale,
    *,
    start: Sums | None = None,
    to_state: SumsToState | None = None,
) -> Reduction:
    """Return the reduction to a maximum, followed by any number of sums that are relative to it.

    Args:
        identity: A named tuple whose first field is the maximum.
        accumulate: It may only add to each sum, since the CPU adds up the terms in any order.
        rescale: See `Rescale`.
        start: The sums of no elements. Give this and `to_state` only if a thread's running sums
            differ from the sums in the state.
        to_state: Makes the state from the maximum and those running sums.
    """
    make_state = state_class(identity)
    add_each = math.add_each
    rescale = math.jit(rescale)

    def combine(a: State, b: State, row: OptionValues) -> State:
        # Only the state with the lower maximum is rescaled, so this takes one exponential.
        higher, lower = (a, b) if a[0] >= b[0] else (b, a)
        sums = add_each(higher[1:], rescale(lower, higher[0], False, row))
        return make_state(higher[0], *sums)

    def prepend_max(row_max: Real, sums: Sums) -> State:
        return make_state(row_max, *sums)

    summation = Summation(
        start=start or identity[1:],
        accumulate=math.jit(accumulate),
        to_state=math.jit(to_state or prepend_max),
    )
    return Reduction(identity, math.jit(combine), thread_reduce=summation, rescale=rescale)


def plain_sums(math: Math, identity: State, terms: Terms) -> Reduction:
    """Return the reduction to a state that has only sums, and no maximum."""
    make_state = state_class(identity)
    add_each = math.add_each
    terms = math.jit(terms)

    def combine(a: State, b: State, row: OptionValues) -> State:
        return make_state(*add_each(a, b))

    def accumulate(sums: Sums, element: Element, no_max: Real, row: OptionValues) -> Sums:
        return add_each(sums, terms(element, row))

    def to_state(no_max: Real, sums: Sums) -> State:
        return make_state(*sums)

    summation = Summation(
        start=tuple(identity), accumulate=math.jit(accumulate), to_state=math.jit(to_state)
    )
    return Reduction(identity, math.jit(combine), thread_reduce=summation, is_symmetric=True)


def general_reduction(
    math: Math, identity: State, to_state: ElementToState, combine: Combine
) -> Reduction:
    """Return the reduction with any associative and commutative `combine`.

    It calls `combine` for every element, so the reductions above are faster where they apply.
    `identity` must be a named tuple.
    """
    return Reduction(identity, math.jit(combine), thread_reduce=Combination(math.jit(to_state)))


def no_reduction(math: Math) -> Reduction:
    """Return the reduction to an empty state, for an operation whose options give its row stats."""

    def combine(a: State, b: State, row: OptionValues) -> State:
        return a

    return Reduction((), math.jit(combine))


def row_state(own: State, state: State, row: OptionValues) -> State:
    """The `finalize` of an operation whose row stats are just the row's state."""
    return state


def stat(math: Math, stats_type: type[NamedTuple], field: str) -> RowOutput:
    """Return the row output that gives one field of the row stats."""
    k = stats_type._fields.index(field)

    def output(stats: RowStats, target: Element, row: OptionValues) -> Real:
        return stats[k]

    return math.jit(output)


def state_class(identity: State) -> Callable[..., State]:
    """Return the state's named tuple class, which takes one argument for each field."""
    return type(identity)

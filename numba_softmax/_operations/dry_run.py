"""Running an operation once in plain Python, to learn its sizes and check that its parts fit.

Thanks to this, an operation need not declare the sizes of its tuples. And a function that returns
the wrong size or type is a TypeError here, and not a stray memory access in compiled code.
"""

from typing import NamedTuple

import numpy as np

from .interface import (
    Combination,
    Element,
    OptionValues,
    Real,
    Reduction,
    RowOp,
    RowStats,
    State,
)

ONE: Real = np.float32(1)  # type: ignore[assignment]


class Sizes(NamedTuple):
    """How many numbers each of an operation's tuples has."""

    element: int
    state: int
    sums: int  # A thread's running sums in a `Summation`. A `Combination` has none.
    stats: int
    stats_class: type[RowStats] = tuple  # The class of what `finalize` returns.


class _Ones:
    """A `row` or an `entry` in which every option is 1."""

    def __getattr__(self, name: str) -> Real:
        return ONE


@np.errstate(all="ignore")
def dry_run(
    op: RowOp, padding: Element, row_outputs: tuple[str, ...], gives_indices: bool = False
) -> Sizes:
    """Return the sizes of `op`, or raise a TypeError that says which part is wrong.

    `op` must have been made with `numpy_math("float32")`. It is run on an element of all ones.
    `padding` has the number that stands in for each input past the end of a row.
    """
    options = _Ones()
    reduction = op.reduction
    identity = reduction.identity
    reduces = reduction.thread_reduce is not None or bool(identity)
    if reduces and not (hasattr(identity, "_fields") and identity):
        raise TypeError(f"identity must be a named tuple with some fields; it is {identity!r}")
    _check_reals("identity", identity)
    if op.prepare:
        padding = op.prepare.function(padding[0], False, options, options)
        _check_reals("the result of prepare", padding)
    element = (ONE,) * len(padding)

    state = _thread_reduce(reduction, [element], options) if reduces else ()
    if reduces and _thread_reduce(reduction, [element, padding], options) != state:
        raise TypeError(f"the padding {padding} must leave the state as it was, and not be NaN")
    if reduction.rescale:
        _check_reals(
            "the result of rescale", reduction.rescale(state, ONE, True, options), state[1:]
        )
    combined = reduction.combine(state, identity, options)
    _check_state("combine", combined, identity)
    if combined != state:
        raise TypeError(f"combining {state} with the identity must not change it to {combined}")

    stats = op.finalize(state, state, options)
    _check_reals("the result of finalize", stats)
    if op.output:
        _check_real("output", op.output.function(element, stats, options, options))
    target = op.prepare_target and op.prepare_target.function(ONE, True, options, options)
    for name in row_outputs if op.output else ("out", *row_outputs):
        if name not in op.row_outputs:
            raise TypeError(f"it has no row output named {name!r}")
        value = op.row_outputs[name](stats, target, options)
        if not (gives_indices and name == "out"):
            _check_real(f"the row output {name!r}", value)
    sums = getattr(reduction.thread_reduce, "start", ())
    return Sizes(
        element=len(element),
        state=len(state),
        sums=len(sums),
        stats=len(stats),
        stats_class=type(stats),
    )


def _thread_reduce(reduction: Reduction, elements: list[Element], options: OptionValues) -> State:
    """Reduce the elements as one thread would, and check what each function returns."""
    method = reduction.thread_reduce
    if method is None:
        raise TypeError("its reduction has no thread_reduce")
    state = reduction.identity
    if isinstance(method, Combination):
        for element in elements:
            of_element = method.to_state(element, options)
            _check_state("to_state", of_element, reduction.identity)
            state = reduction.combine(state, of_element, options)
            _check_state("combine", state, reduction.identity)
        return state

    sums = method.start
    maxima = (ONE, ONE) if method.has_two_maxima else ONE
    _check_reals("start", sums)
    for element in elements:
        sums = method.accumulate(sums, element, maxima, options)
        _check_reals("the result of accumulate", sums, method.start)
    state = method.to_state(maxima, sums)
    _check_state("to_state", state, reduction.identity)
    return state


def _check_state(function: str, state: State, identity: State) -> None:
    if type(state) is not type(identity):
        raise TypeError(f"{function} must return a {type(identity).__name__}; it gave {state!r}")
    _check_reals(f"the result of {function}", state)


def _check_real(function: str, number: object) -> None:
    if type(number) is not np.float32:
        raise TypeError(f"{function} must return one math.real number; it gave {number!r}")


def _check_reals(what: str, numbers: object, like: tuple[Real, ...] | None = None) -> None:
    """Check that `numbers` is a tuple of float32, and as long as `like` if that is given."""
    if not isinstance(numbers, tuple) or any(type(each) is not np.float32 for each in numbers):
        raise TypeError(f"{what} must be a tuple of math.real numbers; it is {numbers!r}")
    if like is not None and len(numbers) != len(like):
        raise TypeError(f"{what} must have {len(like)} numbers; it has {len(numbers)}")

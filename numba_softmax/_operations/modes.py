"""An operation in three steps, for rows that are cut into shards which no one call sees together.

*Partial* reduces a shard of each row to a state. *Merge* combines the shards' states. *Apply*
computes a shard's results from the merged state. A state travels as one array for each field.
"""

from dataclasses import replace
from typing import Literal

from .interface import (
    Combination,
    Element,
    Function,
    Math,
    OptionValues,
    Real,
    Reduction,
    RowOp,
    RowStats,
    State,
)
from .reductions import no_reduction, row_state

Mode = Literal["full", "partial", "merge", "apply"]


def state_names(size: int) -> tuple[str, ...]:
    """Return the names of a state's arrays, where they are operands."""
    return tuple(f"state_{k}" for k in range(size))


def in_mode(op: RowOp, mode: Mode, math: Math) -> RowOp:
    match mode:
        case "partial":
            return _writing_state(op.reduction, math)._replace(prepare=op.prepare)
        case "merge":
            return _writing_state(_of_states(op.reduction, math), math)
        case "apply":
            return _from_given_state(op, math)
    return op


def _writing_state(reduction: Reduction, math: Math) -> RowOp:
    """Return the operation whose row outputs are the state's fields. The first is its result."""

    def field(k: int) -> Function:
        def output(state: State, target: None, row: OptionValues) -> Real:
            return state[k]

        return math.jit(output)

    names = ("out", *state_names(len(reduction.identity))[1:])
    row_outputs = {name: field(k) for k, name in enumerate(names)}
    return RowOp(reduction, math.jit(row_state), row_outputs=row_outputs)


def _of_states(reduction: Reduction, math: Math) -> Reduction:
    """Return the same reduction over elements that are states already."""
    make_state = type(reduction.identity)

    def to_state(element: Element, row: OptionValues) -> State:
        return make_state(*element)  # type: ignore[arg-type]

    return replace(reduction, thread_reduce=Combination(math.jit(to_state)))


def _from_given_state(op: RowOp, math: Math) -> RowOp:
    """Return the operation that reduces nothing. It finds the state in its `row`.

    The state's arrays must be the call's last options, which makes them the last fields there.
    """
    make_state = type(op.reduction.identity)
    first_field = -len(op.reduction.identity)
    finalize_state = op.finalize

    def finalize(own: State, empty: State, row: tuple[Real, ...]) -> RowStats:
        state = make_state(*row[first_field:])  # type: ignore[arg-type]
        return finalize_state(state, state, row)

    return op._replace(reduction=no_reduction(math), finalize=math.jit(finalize))

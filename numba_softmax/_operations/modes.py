"""An operation in three steps, for rows that are cut into *shards* which no one call sees together.

That happens to a row that is longer than a transfer buffer, or that spans Dask's chunks or
PyTorch's ranks. Each step is a *mode* of the operation:

    partial   reduces one shard of each row to a state
    merge     combines the shards' states into the state of each whole row
    apply     computes one shard's results from that merged state

Between the steps, the states travel as one array for each field. An ordinary call's mode is "full".
"""

from dataclasses import replace
from typing import Any, Literal

from .interface import (
    Combination,
    Element,
    Math,
    OptionValues,
    Real,
    Reduction,
    RowOp,
    RowOutput,
    RowStats,
    State,
)
from .reductions import no_reduction, row_state, state_class

Mode = Literal["full", "partial", "merge", "apply"]


def state_names(size: int) -> tuple[str, ...]:
    """Return the operand names of the arrays that hold a state's fields."""
    return tuple(f"state_{k}" for k in range(size))


def in_mode(op: RowOp, mode: Mode, math: Math) -> RowOp:
    """Return the functions of one mode, given those of the full operation."""
    match mode:
        case "partial":
            return _writing_state(op.reduction, math)._replace(prepare=op.prepare)
        case "merge":
            return _writing_state(_of_states(op.reduction, math), math)
        case "apply":
            return _from_given_state(op, math)
    return op


def _writing_state(reduction: Reduction, math: Math) -> RowOp:
    """Return the operation that stores each field of a row's state as a row output.

    Every operation has a result named "out", so the first field takes that name.
    """

    def field(k: int) -> RowOutput:
        def output(state: State, target: None, row: OptionValues) -> Real:
            return state[k]

        return math.jit(output)

    names = ("out", *state_names(len(reduction.identity))[1:])
    row_outputs = {name: field(k) for k, name in enumerate(names)}
    return RowOp(reduction, math.jit(row_state), row_outputs=row_outputs)


def _of_states(reduction: Reduction, math: Math) -> Reduction:
    """Return the same reduction over elements that are states already."""
    make_state = state_class(reduction.identity)

    def to_state(element: Element, row: OptionValues) -> State:
        return make_state(*element)

    return replace(reduction, thread_reduce=Combination(math.jit(to_state)))


def _from_given_state(op: RowOp, math: Math) -> RowOp:
    """Return the operation that reduces nothing, and reads the merged state from its `row`.

    The state's arrays must be the call's last options, which makes them the last fields of `row`.
    """
    make_state = state_class(op.reduction.identity)
    first_field = -len(op.reduction.identity)
    finalize_state = op.finalize

    def finalize(own: State, empty: State, row: Any) -> RowStats:
        state = make_state(*row[first_field:])
        return finalize_state(state, state, row)

    return op._replace(reduction=no_reduction(math), finalize=math.jit(finalize))

"""One segment of rows that lie side by side.

In a graph's scores of shape (edges, heads), each head is a row. Every inner loop here runs across
the rows, so a vector holds one element of each, and even a segment of one edge fills it.

Each row's running state is in the field arrays. The first argument of `load` only shows a type.
"""

from ..._operations.interface import Function, OptionValues, Reduction, RowOp, State, Summation
from ..._plan.table import CPU_COLUMN_RUN, FIRST_RUN
from ..workspace import Ragged
from .intrinsics import add_each, fields_loader, fields_storer, max_in_any_order
from .jit import jit
from .loops import like_stats_of
from .ragged_operands import Panel, element_reader, record_reader, result_writer

PIECE = CPU_COLUMN_RUN  # Elements that go into one running sum.


def segment_across_rows(unit: Ragged, op: RowOp) -> Function:
    read_element = element_reader(unit, op.prepare)
    reduce = _reducer(unit, op.reduction, read_element)
    write_results = _results_writer(unit, op, read_element)

    def do_segment(panel: Panel, segment: int, begin: int, end: int, options: OptionValues) -> None:
        reduce(panel, begin, end, options)
        write_results(panel, segment, begin, end, options)

    return jit(do_segment)


def _reducer(unit: Ragged, reduction: Reduction, read_element: Function) -> Function:
    """Return the function that leaves each row's state in the field arrays."""
    identity = reduction.identity
    combine = reduction.combine
    add_up, state_of_sums = _summer(unit, reduction, read_element)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)
    state_field = unit.fields.state
    run_field = unit.fields.run_state

    def reduce(panel: Panel, begin: int, end: int, options: OptionValues) -> None:
        fields = panel.fields
        # Most segments end within their first piece, which leaves nothing to combine.
        add_up(panel, begin, min(begin + PIECE, end), options)
        for r in range(panel.rows):
            store(state_of_sums(fields, r), fields, state_field, r)
        begin += PIECE

        # Pieces are combined into runs, and runs into the state. Each run is a piece longer than
        # the last, which keeps both chains of rounding errors near the square root of the length.
        pieces = FIRST_RUN
        while begin < end:
            run_end = min(begin + pieces * PIECE, end)
            for r in range(panel.rows):
                store(identity, fields, run_field, r)
            for first in range(begin, run_end, PIECE):
                add_up(panel, first, min(first + PIECE, end), options)
                for r in range(panel.rows):
                    of_run = load(identity, fields, run_field, r)
                    store(combine(of_run, state_of_sums(fields, r), options), fields, run_field, r)
            for r in range(panel.rows):
                state = load(identity, fields, state_field, r)
                of_run = load(identity, fields, run_field, r)
                store(combine(state, of_run, options), fields, state_field, r)
            begin = run_end
            pieces += 1

    return jit(reduce)


def _summer(
    unit: Ragged, reduction: Reduction, read_element: Function
) -> tuple[Function, Function]:
    """Return the function that finds a piece's maxima and sums, and one that makes a state."""
    summation = reduction.thread_reduce
    assert isinstance(summation, Summation)
    start, accumulate, to_state, _ = summation
    has_max = reduction.rescale is not None
    lowest = reduction.identity[0]
    no_max = (lowest,)
    zeros = (-type(lowest)(0),) * len(start)  # The compiler can drop an addition to -0.0.
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)
    max_field = unit.fields.max
    sums_field = unit.fields.sums

    def add_up(panel: Panel, begin: int, end: int, options: OptionValues) -> None:
        fields = panel.fields
        for r in range(panel.rows):
            store(no_max, fields, max_field, r)
            store(start, fields, sums_field, r)
        if has_max:
            for i in range(begin, end):
                for r in range(panel.rows):
                    (row_max,) = load(no_max, fields, max_field, r)
                    logit = read_element(panel, r, i, options)[0]
                    store((max_in_any_order(row_max, logit, lowest),), fields, max_field, r)
        for i in range(begin, end):
            for r in range(panel.rows):
                (row_max,) = load(no_max, fields, max_field, r)
                element = read_element(panel, r, i, options)
                terms = accumulate(zeros, element, row_max, options)
                store(add_each(load(start, fields, sums_field, r), terms), fields, sums_field, r)

    def state_of_sums(fields: int, r: int) -> State:
        (row_max,) = load(no_max, fields, max_field, r)
        return to_state(row_max, load(start, fields, sums_field, r))

    return jit(add_up), jit(state_of_sums)


def _results_writer(unit: Ragged, op: RowOp, read_element: Function) -> Function:
    """Return the function that turns the states in the field arrays into results."""
    identity = op.reduction.identity
    finalize = op.finalize
    result = op.output.function if op.output else op.row_outputs["out"]
    read_entry = record_reader(unit, op.output.fields if op.output else ())
    write = result_writer(unit)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)
    state_field = unit.fields.state
    stats_field = unit.fields.stats
    like_stats = like_stats_of(unit)

    def one_for_each_row(
        panel: Panel, segment: int, begin: int, end: int, options: OptionValues
    ) -> None:
        fields = panel.fields
        for r in range(panel.rows):
            state = load(identity, fields, state_field, r)
            stats = finalize(state, state, options)
            write(panel, r, segment, result(stats, None, options))

    def one_for_each_element(
        panel: Panel, segment: int, begin: int, end: int, options: OptionValues
    ) -> None:
        fields = panel.fields
        for r in range(panel.rows):
            state = load(identity, fields, state_field, r)
            store(finalize(state, state, options), fields, stats_field, r)
        for i in range(begin, end):
            for r in range(panel.rows):
                stats = load(like_stats, fields, stats_field, r)
                element = read_element(panel, r, i, options)
                write(panel, r, i, result(element, stats, read_entry(panel, r, i), options))

    return jit(one_for_each_element if op.output else one_for_each_row)

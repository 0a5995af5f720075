"""One segment of rows that lie side by side, such as a graph's attention heads.

Every inner loop runs across the rows, so a vector holds one element of each and even a segment of
one element fills it. What each row has so far is in the field arrays.
"""

from typing import NamedTuple

from ..._operations.interface import Function, OptionValues, Reduction, RowOp, State, Summation
from ..._plan.table import CPU_COLUMN_RUN, CPU_MAX_COLUMNS, FIRST_RUN
from ..workspace import Ragged
from .intrinsics import add_each, fields_loader, fields_storer, max_in_any_order
from .jit import jit
from .loops import like_stats_of
from .ragged_operands import Row, beside, element_reader, record_reader, result_writer


class Panel(NamedTuple):
    first_row: Row
    rows: int
    fields: int  # The address of the field arrays.
    options: OptionValues  # The segment's, which are the same for every row.


def segment_across_rows(unit: Ragged, op: RowOp) -> Function:
    read_element = element_reader(unit, op.prepare)
    reduce = _reducer(unit, op.reduction, read_element)
    write_results = _results_writer(unit, op, read_element)

    def do_segment(
        row: Row, rows: int, fields: int, segment: int, begin: int, end: int, options: OptionValues
    ) -> None:
        for first in range(0, rows, CPU_MAX_COLUMNS):  # As many as a field array holds.
            panel = Panel(beside(row, first), min(rows - first, CPU_MAX_COLUMNS), fields, options)
            reduce(panel, begin, end)
            write_results(panel, segment, begin, end)

    return jit(do_segment)


def _reducer(unit: Ragged, reduction: Reduction, read_element: Function) -> Function:
    """Return `reduce(panel, begin, end)`, which leaves each row's state in the field arrays."""
    identity = reduction.identity
    combine = reduction.combine
    add_up, state_of_sums = _summer(unit, reduction, read_element)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)
    state_field = unit.fields.stack
    run_field = state_field + len(identity)

    def reduce(panel: Panel, begin: int, end: int) -> None:
        _, rows, fields, options = panel
        add_up(panel, begin, min(begin + CPU_COLUMN_RUN, end))
        for r in range(rows):
            store(state_of_sums(fields, r), fields, state_field, r)
        begin += CPU_COLUMN_RUN

        # The rest is in growing runs, as in `stretches.py`.
        run = FIRST_RUN
        while begin < end:
            for r in range(rows):
                store(identity, fields, run_field, r)
            for first in range(begin, min(begin + run * CPU_COLUMN_RUN, end), CPU_COLUMN_RUN):
                add_up(panel, first, min(first + CPU_COLUMN_RUN, end))
                for r in range(rows):
                    of_run = load(identity, fields, run_field, r)
                    store(combine(of_run, state_of_sums(fields, r), options), fields, run_field, r)
            for r in range(rows):
                state = load(identity, fields, state_field, r)
                of_run = load(identity, fields, run_field, r)
                store(combine(state, of_run, options), fields, state_field, r)
            begin += run * CPU_COLUMN_RUN
            run += 1

    return jit(reduce)


def _summer(
    unit: Ragged, reduction: Reduction, read_element: Function
) -> tuple[Function, Function]:
    """Return `add_up(panel, begin, end)`, and the function that makes a row's state of its sums."""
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

    def add_up(panel: Panel, begin: int, end: int) -> None:
        first_row, rows, fields, options = panel
        for r in range(rows):
            store(no_max, fields, max_field, r)
            store(start, fields, sums_field, r)
        if has_max:
            for i in range(begin, end):
                for r in range(rows):
                    (row_max,) = load(no_max, fields, max_field, r)
                    logit = read_element(beside(first_row, r), i, options)[0]
                    store((max_in_any_order(row_max, logit, lowest),), fields, max_field, r)
        for i in range(begin, end):
            for r in range(rows):
                (row_max,) = load(no_max, fields, max_field, r)
                element = read_element(beside(first_row, r), i, options)
                terms = accumulate(zeros, element, row_max, options)
                store(add_each(load(start, fields, sums_field, r), terms), fields, sums_field, r)

    def state_of_sums(fields: int, r: int) -> State:
        (row_max,) = load(no_max, fields, max_field, r)
        return to_state(row_max, load(start, fields, sums_field, r))

    return jit(add_up), jit(state_of_sums)


def _results_writer(unit: Ragged, op: RowOp, read_element: Function) -> Function:
    """Return `write_results(panel, segment, begin, end)`, for when the states are known."""
    identity = op.reduction.identity
    finalize = op.finalize
    result = op.output.function if op.output else op.row_outputs["out"]
    read_entry = record_reader(unit, op.output.fields if op.output else ())
    write = result_writer(unit)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)
    state_field = unit.fields.stack
    stats_field = unit.fields.stats
    like_stats = like_stats_of(unit)

    def one_for_each_row(panel: Panel, segment: int, begin: int, end: int) -> None:
        first_row, rows, fields, options = panel
        for r in range(rows):
            state = load(identity, fields, state_field, r)
            stats = finalize(state, state, options)
            write(beside(first_row, r), segment, result(stats, None, options))

    def one_for_each_element(panel: Panel, segment: int, begin: int, end: int) -> None:
        first_row, rows, fields, options = panel
        for r in range(rows):
            state = load(identity, fields, state_field, r)
            store(finalize(state, state, options), fields, stats_field, r)
        for i in range(begin, end):
            for r in range(rows):
                row = beside(first_row, r)
                stats = load(like_stats, fields, stats_field, r)
                element = read_element(row, i, options)
                write(row, i, result(element, stats, read_entry(row, i, 0), options))

    return jit(one_for_each_element if op.output else one_for_each_row)

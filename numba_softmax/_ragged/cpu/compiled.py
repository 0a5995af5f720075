"""The unit for segments, which finishes a segment in all of a task's rows before the next."""

from typing import NamedTuple

import numpy as np

from ..._cpu.compiled.converters import number_reader, number_writer
from ..._cpu.compiled.elementary import cpu_math
from ..._cpu.compiled.intrinsics import (
    add_each,
    fields_loader,
    fields_storer,
    loader,
    max_in_any_order,
    record_viewer,
)
from ..._cpu.compiled.jit import jit
from ..._cpu.compiled.loops import like_stats_of
from ..._cpu.compiled.stretches import stretch_reducer
from ..._cpu.compiled.views import record_of, tuple_of
from ..._operations.interface import (
    Element,
    ElementFunction,
    Function,
    OptionValues,
    Prepare,
    Reduction,
    RowOp,
    State,
    Summation,
)
from ..._plan.table import CPU_COLUMN_SUM_LENGTH, FIRST_CHAIN_LENGTH
from ..._problem.layout import is_per_element
from ..._support.dtypes import DTYPES
from .workspace import Ragged, RaggedHeader


def ragged_for(unit: Ragged) -> Function:
    op = unit.operation.row_op(cpu_math(unit.acc_dtype))
    is_across = unit.vectors == "across"
    do_segment = (segment_across_rows if is_across else _segment_of_a_row)(unit, op)
    read_rows = rows_reader(unit)
    pick_row = row_picker(unit)
    read_offset = offset_reader(unit)
    read_options = record_reader(unit, unit.operation.fusion.row_fields)
    per_segment = op.output is None  # Whether each segment has one result, even if it is empty.

    @jit
    def first_segment_from(work: int, panel: Panel, low: int, high: int) -> int:
        """Find the first segment that has at least this much of the row's work before it."""
        while low < high:
            middle = (low + high) >> 1
            if read_offset(panel, middle) + middle * per_segment < work:
                low = middle + 1
            else:
                high = middle
        return low

    def ragged(workspace: int, first_task: int, end_task: int) -> None:
        header = header_at(workspace)
        for task in range(first_task, end_task):
            run, stretch = divmod(task, header.stretches)
            rows = read_rows(workspace, run)
            panel = rows.panel
            work = stretch * header.stretch_work
            segment = first_segment_from(work, panel, np.int64(0), header.segments)
            end_segment = first_segment_from(
                work + header.stretch_work, panel, segment, header.segments
            )
            while segment < end_segment:
                begin = read_offset(panel, segment)
                end = read_offset(panel, segment + 1)
                if begin == end and not per_segment:  # Skip all empty segments at this offset.
                    segment = first_segment_from(begin + 1, panel, segment, end_segment) - 1
                    end = read_offset(panel, segment + 1)
                if is_across:
                    do_segment(panel, segment, begin, end, read_options(panel, 0, segment))
                else:
                    for r in range(panel.rows):
                        row = pick_row(rows, r)
                        do_segment(row, segment, begin, end, read_options(row, 0, segment))
                segment += 1

    return ragged


def _segment_of_a_row(unit: Ragged, op: RowOp) -> Function:
    """Return `do_segment` for a panel of a single row."""
    finalize = op.finalize
    per_element = op.output is not None
    result = op.result
    read_entry = record_reader(unit, op.output.fields if op.output else ())
    read_element = element_reader(unit, op.prepare)
    read_in_row = jit(lambda panel, i, options: read_element(panel, 0, i, options))
    reduce = stretch_reducer(op.reduction, read_in_row)
    write = result_writer(unit)

    def do_segment(panel: Panel, segment: int, begin: int, end: int, options: OptionValues) -> None:
        state = reduce(panel, begin, end, options)
        stats = finalize(state, state, options)
        if per_element:
            for i in range(begin, end):
                element = read_in_row(panel, i, options)
                write(panel, 0, i, result(element, stats, read_entry(panel, 0, i), options))
        else:
            write(panel, 0, segment, result(stats, None, options))

    return jit(do_segment)


# ---- One segment of rows that lie side by side.
#
# In a graph's scores of shape (edges, heads), each head is a row. Every inner loop here runs across
# the rows, so a vector holds one element of each, and even a segment of one edge fills it.
#
# Each row's running state is in the field arrays. The first argument of `load` only shows a type.

PIECE = CPU_COLUMN_SUM_LENGTH  # Elements that go into one running sum.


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
        pieces = FIRST_CHAIN_LENGTH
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
    result = op.result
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


# ---- Reading and writing a ragged call's operands where they lie.
#
# As in `views.py`, a reader takes a panel, a row `r` of it, and an index `i` along that row. For an
# operand with one value for each segment, `i` is the segment.

load_int64 = loader("int64")
load_float64 = loader("float64")
header_at = record_viewer(RaggedHeader._fields)
# The offset of the operands' addresses in the description.
ADDRESSES = 8 * len(RaggedHeader._fields)


class Panel(NamedTuple):
    origins: tuple[int, ...]  # The panel's first address in each operand.
    strides: tuple[int, ...]  # Each operand's stride along a row.
    rows: int
    scalars: int  # The address of the call's scalars.
    fields: int  # The address of the field arrays.


class Rows(NamedTuple):
    """A task's run of rows, as one panel, and the strides that lead from one row to the next."""

    panel: Panel
    strides: tuple[int, ...]


def rows_reader(unit: Ragged) -> Function:
    """Return `read(workspace, run) -> Rows`. `run` counts over all the kept dimensions."""
    operands = len(unit.operation.operands)
    scalars = ADDRESSES + 8 * operands
    dimensions = scalars + 8 * len(unit.operation.fusion.scalars)

    @jit
    def size_of(workspace: int, dimension: int) -> int:
        return load_int64(workspace + dimensions, dimension * (1 + operands))

    @jit
    def stride_of(workspace: int, dimension: int, k: int) -> int:
        return load_int64(workspace + dimensions, dimension * (1 + operands) + 1 + k)

    @jit
    def origin_of(workspace: int, run: int, k: int) -> int:
        header = header_at(workspace)
        rest, index = divmod(run, header.row_runs)
        origin = load_int64(workspace + ADDRESSES, k)
        origin += index * header.task_rows * stride_of(workspace, 1, k)
        for dimension in range(2, 1 + header.kept_dimensions):
            rest, index = divmod(rest, size_of(workspace, dimension))
            origin += index * stride_of(workspace, dimension, k)
        return origin

    origins_of = _for_each_operand(origin_of, operands)
    strides_of = _for_each_operand(stride_of, operands)

    def read(workspace: int, run: int) -> Rows:
        header = header_at(workspace)
        first_row = run % header.row_runs * header.task_rows
        panel = Panel(
            origins_of(workspace, run, None),
            strides_of(workspace, 0, None),
            min(header.task_rows, size_of(workspace, 1) - first_row),
            workspace + scalars,
            workspace + header.fields,
        )
        return Rows(panel, strides_of(workspace, 1, None))

    return jit(read)


def row_picker(unit: Ragged) -> Function:
    """Return `pick(rows, r)`, which gives the panel of that row alone."""
    origin_of = jit(lambda rows, r, k: rows.panel.origins[k] + r * rows.strides[k])
    origins_of = _for_each_operand(origin_of, len(unit.operation.operands))

    def pick(rows: Rows, r: int) -> Panel:
        _, strides, _, scalars, fields = rows.panel
        return Panel(origins_of(rows, r, None), strides, 1, scalars, fields)

    return jit(pick)


def _for_each_operand(function: Function, operands: int) -> Function:
    """Return the function that gives the tuple of `function(a, b, k)` for every operand `k`."""

    def of_operand(k: np.int64) -> Function:
        return jit(lambda a, b, _: function(a, b, k))

    return tuple_of(tuple(map(of_operand, map(np.int64, range(operands)))))


def offset_reader(unit: Ragged, name: str = "offsets") -> Function:
    """Return `read(panel, i)`, which gives one of the offsets, or of the positions in "order"."""
    k = unit.operation.operands.index(name)
    read = number_reader(unit.dtypes[k])
    return jit(lambda panel, i: np.int64(read(panel.origins[k] + i * panel.strides[k], 0)))


def element_reader(unit: Ragged, prepare: ElementFunction[Prepare] | None) -> Function:
    """Return `read(panel, r, i, options)`. The segment's options are passed on to `prepare`."""
    read_inputs = tuple_of(tuple(_reader(unit, name) for name in unit.operation.inputs))
    if prepare is None:
        return jit(lambda panel, r, i, options: read_inputs(panel, r, i))
    prepare_function = prepare.function
    read_entry = record_reader(unit, prepare.fields)
    was_loaded = True  # Only a GPU has padding.

    def read(panel: Panel, r: int, i: int, options: OptionValues) -> Element:
        x = read_inputs(panel, r, i)[0]
        return prepare_function(x, was_loaded, read_entry(panel, r, i), options)

    return jit(read)


def record_reader(unit: Ragged, names: tuple[str, ...]) -> Function:
    return record_of(names, tuple(_reader(unit, name) for name in names))


def result_writer(unit: Ragged) -> Function:
    """Return `write(panel, r, i, value)`."""
    k = unit.operation.out_index
    write = number_writer(unit.dtypes[k])
    locate = _locator(unit, k)
    return jit(lambda panel, r, i, value: write(*locate(panel, r, i), value))


def _reader(unit: Ragged, name: str) -> Function:
    operation = unit.operation
    real = DTYPES[unit.acc_dtype].type
    if name in operation.fusion.scalars:
        number = operation.fusion.scalars.index(name)
        return jit(lambda panel, r, i: real(load_float64(panel.scalars, number)))
    k = operation.operands.index(name)
    read = number_reader(unit.dtypes[k])
    locate = _locator(unit, k)
    return jit(lambda panel, r, i: real(read(*locate(panel, r, i))))


def _locator(unit: Ragged, k: int) -> Function:
    """Return `locate(panel, r, i)`, which gives an address in operand `k` and an index from it.

    A loop vectorises if the index changes in it and the address does not.
    """
    per_element = is_per_element(unit.operation, k)
    if unit.operation.follows_order(unit.operation.operands[k]):
        position = offset_reader(unit, "order")
        is_across = unit.vectors == "across"
        return jit(
            lambda panel, r, i: (
                panel.origins[k] + position(panel, i) * panel.strides[k],
                r if is_across else 0,
            )
        )
    if unit.vectors == "along" and per_element:
        return jit(lambda panel, r, i: (panel.origins[k], i))
    if unit.vectors == "across" and (per_element or k == unit.operation.out_index):
        return jit(lambda panel, r, i: (panel.origins[k] + i * panel.strides[k], r))
    # The panel has one row, or its rows all have the same value.
    return jit(lambda panel, r, i: (panel.origins[k] + i * panel.strides[k], 0))

"""The compiled code for segments on the CPU. `workspace.py` says how a call is cut into tasks.

A task finishes a segment in all the rows of its panel before it starts the next. It reads and
writes the operands where they lie, in one of two ways:

- Row by row, with vectors along the segment if its elements are contiguous.
- All the rows at once, with vectors across them, if they lie side by side in memory.

This file has the loop over a task's segments, then those two ways, and last the readers and
writers.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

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
from ..._cpu.table import CPU_COLUMN_SUM_LENGTH
from ..._operations.interface import (
    Element,
    ElementFunction,
    Function,
    OptionValues,
    Prepare,
    Real,
    Reduction,
    RowOp,
    State,
    Summation,
)
from ..._plan.table import FIRST_CHAIN_LENGTH
from ..._problem.layout import is_per_element
from ..._support.dtypes import DTYPES
from .workspace import Ragged, RaggedHeader


class Panel(NamedTuple):
    """Some neighbouring rows, or a single one."""

    origins: tuple[int, ...]  # The panel's first address in each operand.
    strides: tuple[int, ...]  # Each operand's stride along a row.
    rows: int
    scalars: int  # The address of the call's scalars.
    fields: int  # The address of the field arrays.


class TaskRows(NamedTuple):
    panel: Panel
    strides: tuple[int, ...]  # Each operand's stride from one of the panel's rows to the next.


class DoSegment(Protocol):
    def __call__(
        self, panel: Panel, segment: int, begin: int, end: int, options: OptionValues, /
    ) -> None:
        """Write the results of the segment with this number, in all the panel's rows.

        Its elements are those from `begin` up to `end`, and `options` is the operation's `row`.
        """


# `read(panel, r, i, options)` gives element `i` of row `r`, after the operation's `prepare`.
ReadElement = Callable[[Panel, int, int, OptionValues], Element]
# `reduce(panel, begin, end, options)` leaves its results for those elements in the field arrays.
ReduceRows = Callable[[Panel, int, int, OptionValues], None]


def ragged_for(unit: Ragged) -> Callable[[int, int, int], None]:
    """Return `ragged(workspace, first_task, end_task)`, for the caller to compile."""
    op = unit.operation.row_op(cpu_math(unit.acc_dtype))
    is_across = unit.vectors == "across"
    do_segment = (_segment_across_rows if is_across else _segment_of_a_row)(unit, op)
    read_rows = _rows_reader(unit)
    pick_row = _row_picker(unit)
    read_offset = _offset_reader(unit)
    read_options = _record_reader(unit, unit.operation.fusion.row_fields)
    per_segment = op.output is None  # Whether each segment has one result, even if it is empty.

    @jit
    def first_segment_from(work: int, panel: Panel, low: int, high: int) -> int:
        """Return the first segment from `low` with at least `work` before it, or else `high`."""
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
            panel_number, stretch = divmod(task, header.stretches)
            rows = read_rows(workspace, panel_number)
            panel = rows.panel
            work = stretch * header.stretch_work
            segment = first_segment_from(work, panel, np.int64(0), header.segments)
            end_segment = first_segment_from(
                work + header.stretch_work, panel, segment, header.segments
            )
            while segment < end_segment:
                begin = read_offset(panel, segment)
                end = read_offset(panel, segment + 1)
                if begin == end and not per_segment:
                    # Empty segments have no results. Skip to the last that starts at this offset.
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


# ---- One segment of one row


def _segment_of_a_row(unit: Ragged, op: RowOp) -> DoSegment:
    """Return `do_segment` for a panel of a single row."""
    finalize = op.finalize
    per_element = op.output is not None
    result = op.result
    read_entry = _record_reader(unit, op.output.fields if op.output else ())
    read_element = _element_reader(unit, op.prepare)
    read_in_row = jit(lambda panel, i, options: read_element(panel, 0, i, options))
    reduce = stretch_reducer(op.reduction, read_in_row)
    write = _result_writer(unit)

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


# ---- One segment of rows that lie side by side
#
# In a graph's scores of shape (edges, heads), each head is a row. Every inner loop here runs across
# the rows, so a vector holds one element of each, and even a segment of one edge fills it.
#
# Each row's running state is in the field arrays. `load(like, ...)` reads a tuple from those, and
# uses `like` only for its type.

PIECE_LENGTH = CPU_COLUMN_SUM_LENGTH  # A *piece* is the elements that go into one running sum.


def _segment_across_rows(unit: Ragged, op: RowOp) -> DoSegment:
    read_element = _element_reader(unit, op.prepare)
    reduce = _reducer(unit, op.reduction, read_element)
    write_results = _results_writer(unit, op, read_element)

    def do_segment(panel: Panel, segment: int, begin: int, end: int, options: OptionValues) -> None:
        reduce(panel, begin, end, options)
        write_results(panel, segment, begin, end, options)

    return jit(do_segment)


def _reducer(unit: Ragged, reduction: Reduction, read_element: ReadElement) -> ReduceRows:
    """Return `reduce`, which leaves the state of each row's segment in the field arrays."""
    identity = reduction.identity
    combine = reduction.combine
    add_up, state_of_sums = _summer(unit, reduction, read_element)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)
    state_field = unit.fields.state
    chain_field = unit.fields.chain_state

    def reduce(panel: Panel, begin: int, end: int, options: OptionValues) -> None:
        fields = panel.fields
        # Most segments end within their first piece, which leaves nothing to combine.
        add_up(panel, begin, min(begin + PIECE_LENGTH, end), options)
        for r in range(panel.rows):
            store(state_of_sums(fields, r), fields, state_field, r)
        begin += PIECE_LENGTH

        # Pieces are combined in chains, and the chains' states into the segment's. Each chain is a
        # piece longer than the last. So no element goes through more calls of `combine` than a few
        # times the square root of the number of pieces, which limits the rounding error.
        chain_length = FIRST_CHAIN_LENGTH
        while begin < end:
            chain_end = min(begin + chain_length * PIECE_LENGTH, end)
            for r in range(panel.rows):
                store(identity, fields, chain_field, r)
            for first in range(begin, chain_end, PIECE_LENGTH):
                add_up(panel, first, min(first + PIECE_LENGTH, end), options)
                for r in range(panel.rows):
                    of_chain = load(identity, fields, chain_field, r)
                    store(
                        combine(of_chain, state_of_sums(fields, r), options), fields, chain_field, r
                    )
            for r in range(panel.rows):
                state = load(identity, fields, state_field, r)
                of_chain = load(identity, fields, chain_field, r)
                store(combine(state, of_chain, options), fields, state_field, r)
            begin = chain_end
            chain_length += 1

    return jit(reduce)


def _summer(
    unit: Ragged, reduction: Reduction, read_element: ReadElement
) -> tuple[ReduceRows, Callable[[int, int], State]]:
    """Return `add_up` and `state_of_sums(fields, r)`.

    The first leaves each row's maximum and sums for one piece in the field arrays. The second makes
    a state of those of row `r`.
    """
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


def _results_writer(unit: Ragged, op: RowOp, read_element: ReadElement) -> DoSegment:
    """Return the second half of `do_segment`, which starts from the states in the field arrays."""
    identity = op.reduction.identity
    finalize = op.finalize
    result = op.result
    read_entry = _record_reader(unit, op.output.fields if op.output else ())
    write = _result_writer(unit)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)
    state_field = unit.fields.state
    stats_field = unit.fields.stats
    like_stats = like_stats_of(unit)

    def write_one_for_segment(
        panel: Panel, segment: int, begin: int, end: int, options: OptionValues
    ) -> None:
        fields = panel.fields
        for r in range(panel.rows):
            state = load(identity, fields, state_field, r)
            stats = finalize(state, state, options)
            write(panel, r, segment, result(stats, None, options))

    def write_one_for_each_element(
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

    return jit(write_one_for_each_element if op.output else write_one_for_segment)


# ---- Reading and writing the operands where they lie
#
# A reader takes `(panel, r, i)`: a panel, a row of it, and an index along that row. For an operand
# with one value for each segment, `i` is the segment's number. `k` is always an operand's number.

load_int64 = loader("int64")
load_float64 = loader("float64")
header_at = record_viewer(RaggedHeader._fields)
WORD_BYTES = 8  # Every number in the description is an int64 or a float64.
ADDRESSES_OFFSET = WORD_BYTES * len(RaggedHeader._fields)


def _rows_reader(unit: Ragged) -> Callable[[int, int], TaskRows]:
    """Return `read(workspace, panel_number)`. Panels are numbered through all the kept dimensions.

    In the description, dimension 0 is the ragged one, and dimension 1 is the innermost kept one.
    """
    operands = len(unit.operation.operands)
    scalars = ADDRESSES_OFFSET + WORD_BYTES * operands
    dimensions = scalars + WORD_BYTES * len(unit.operation.fusion.scalars)

    @jit
    def size_of(workspace: int, dimension: int) -> int:
        return load_int64(workspace + dimensions, dimension * (1 + operands))

    @jit
    def stride_of(workspace: int, dimension: int, k: int) -> int:
        return load_int64(workspace + dimensions, dimension * (1 + operands) + 1 + k)

    @jit
    def origin_of(workspace: int, panel_number: int, k: int) -> int:
        header = header_at(workspace)
        rest, index = divmod(panel_number, header.panels_across)
        origin = load_int64(workspace + ADDRESSES_OFFSET, k)
        origin += index * header.panel_rows * stride_of(workspace, 1, k)
        for dimension in range(2, 1 + header.kept_dimensions):
            rest, index = divmod(rest, size_of(workspace, dimension))
            origin += index * stride_of(workspace, dimension, k)
        return origin

    origins_of = _for_each_operand(origin_of, operands)
    strides_of = _for_each_operand(stride_of, operands)

    def read(workspace: int, panel_number: int) -> TaskRows:
        header = header_at(workspace)
        first_row = panel_number % header.panels_across * header.panel_rows
        panel = Panel(
            origins=origins_of(workspace, panel_number, None),
            strides=strides_of(workspace, 0, None),
            rows=min(header.panel_rows, size_of(workspace, 1) - first_row),
            scalars=workspace + scalars,
            fields=workspace + header.fields,
        )
        return TaskRows(panel=panel, strides=strides_of(workspace, 1, None))

    return jit(read)


def _row_picker(unit: Ragged) -> Callable[[TaskRows, int], Panel]:
    """Return `pick(rows, r)`, which gives the panel of that row alone."""
    origin_of = jit(lambda rows, r, k: rows.panel.origins[k] + r * rows.strides[k])
    origins_of = _for_each_operand(origin_of, len(unit.operation.operands))

    def pick(rows: TaskRows, r: int) -> Panel:
        _, strides, _, scalars, fields = rows.panel
        origins = origins_of(rows, r, None)
        return Panel(origins=origins, strides=strides, rows=1, scalars=scalars, fields=fields)

    return jit(pick)


def _for_each_operand(function: Function, operands: int) -> Function:
    """Return `f(a, b, None)`, which gives the tuple of `function(a, b, k)` for every operand `k`.

    The third argument is there only because `tuple_of` makes functions of three.
    """

    def of_operand(k: np.int64) -> Function:
        return jit(lambda a, b, _: function(a, b, k))

    return tuple_of(tuple(map(of_operand, map(np.int64, range(operands)))))


def _offset_reader(unit: Ragged, name: str = "offsets") -> Callable[[Panel, int], int]:
    """Return `read(panel, i)`, which gives one of the offsets, or of the positions in "order"."""
    k = unit.operation.operands.index(name)
    read = number_reader(unit.dtypes[k])
    return jit(lambda panel, i: np.int64(read(panel.origins[k] + i * panel.strides[k], 0)))


def _element_reader(unit: Ragged, prepare: ElementFunction[Prepare] | None) -> ReadElement:
    """Return `read(panel, r, i, options)`. The segment's options are passed on to `prepare`."""
    read_inputs = tuple_of(tuple(_reader(unit, name) for name in unit.operation.inputs))
    if prepare is None:
        return jit(lambda panel, r, i, options: read_inputs(panel, r, i))
    prepare_function = prepare.function
    read_entry = _record_reader(unit, prepare.fields)
    was_loaded = True  # Only a GPU has padding.

    def read(panel: Panel, r: int, i: int, options: OptionValues) -> Element:
        x = read_inputs(panel, r, i)[0]
        return prepare_function(x, was_loaded, read_entry(panel, r, i), options)

    return jit(read)


def _record_reader(
    unit: Ragged, names: tuple[str, ...]
) -> Callable[[Panel, int, int], OptionValues]:
    """Return `read(panel, r, i)`, which gives an operation's `row` or `entry` with these fields."""
    return record_of(names, tuple(_reader(unit, name) for name in names))


def _result_writer(unit: Ragged) -> Callable[[Panel, int, int, Real], None]:
    """Return `write(panel, r, i, value)`."""
    k = unit.operation.out_index
    write = number_writer(unit.dtypes[k])
    locate = _locator(unit, k)
    return jit(lambda panel, r, i, value: write(*locate(panel, r, i), value))


def _reader(unit: Ragged, name: str) -> Callable[[Panel, int, int], Real]:
    """Return `read(panel, r, i)`, which gives a number of one input or option."""
    operation = unit.operation
    real = DTYPES[unit.acc_dtype].type
    if name in operation.fusion.scalars:
        number = operation.fusion.scalars.index(name)
        return jit(lambda panel, r, i: real(load_float64(panel.scalars, number)))
    k = operation.operands.index(name)
    read = number_reader(unit.dtypes[k])
    locate = _locator(unit, k)
    return jit(lambda panel, r, i: real(read(*locate(panel, r, i))))


def _locator(unit: Ragged, k: int) -> Callable[[Panel, int, int], tuple[int, int]]:
    """Return `locate(panel, r, i)`, which gives an address in operand `k` and an index from it.

    LLVM vectorises a loop if only the index changes in it. So the index is whichever of `r` and `i`
    the inner loop goes over, and the other is part of the address.
    """
    per_element = is_per_element(unit.operation, k)
    if unit.operation.follows_order(unit.operation.operands[k]):
        position = _offset_reader(unit, "order")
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

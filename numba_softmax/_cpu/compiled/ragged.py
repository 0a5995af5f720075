"""The unit for segments, which finishes a segment in all of a task's rows before the next."""

import numpy as np

from ..._operations.interface import Function, OptionValues, RowOp
from ..workspace import Ragged
from .elementary import cpu_math
from .jit import jit
from .ragged_across import segment_across_rows
from .ragged_operands import (
    Panel,
    element_reader,
    header_at,
    offset_reader,
    record_reader,
    result_writer,
    row_picker,
    rows_reader,
)
from .stretches import stretch_reducer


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
    result = op.output.function if op.output else op.row_outputs["out"]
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

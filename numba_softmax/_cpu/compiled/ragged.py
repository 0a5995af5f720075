"""The unit for ragged groups. It takes one segment at a time, and each for every panel in turn."""

from ..._operations.interface import Function, OptionValues, RowOp
from ..._problem.options import row_fields
from ..workspace import Ragged
from .elementary import cpu_math
from .jit import jit
from .ragged_across import segment_across_rows
from .ragged_operands import (
    Row,
    element_reader,
    load_int64,
    panel_reader,
    record_reader,
    result_writer,
)
from .stretches import stretch_reducer


def ragged_for(unit: Ragged) -> Function:
    op = unit.operation.row_op(cpu_math(unit.acc_dtype))
    first_row = panel_reader(unit)
    read_options = record_reader(unit, row_fields(unit.operation.fusion))
    do_segment = (segment_across_rows if unit.vectors == "across" else _segment_of_a_row)(unit, op)

    def ragged(
        origins: int,
        panels: int,
        rows: int,
        strides: int,
        scalars: int,
        offsets: int,
        fields: int,
        first: int,
        end: int,
    ) -> None:
        for segment in range(first, end):
            begin = load_int64(offsets, segment)
            stop = load_int64(offsets, segment + 1)
            for panel in range(panels):
                row = first_row(origins, panel, strides, scalars)
                do_segment(row, rows, fields, segment, begin, stop, read_options(row, segment, 0))

    return ragged


def _segment_of_a_row(unit: Ragged, op: RowOp) -> Function:
    """For panels of one row, which need no field arrays."""
    finalize = op.finalize
    per_element = op.output is not None
    result = op.output.function if op.output else op.row_outputs["out"]
    read_entry = record_reader(unit, op.output.fields if op.output else ())
    read_element = element_reader(unit, op.prepare)
    reduce = stretch_reducer(op.reduction, read_element)
    write = result_writer(unit)

    def do_segment(
        row: Row, rows: int, fields: int, segment: int, begin: int, end: int, options: OptionValues
    ) -> None:
        state = reduce(row, begin, end, options)
        stats = finalize(state, state, options)
        if per_element:
            for i in range(begin, end):
                element = read_element(row, i, options)
                write(row, i, result(element, stats, read_entry(row, i, 0), options))
        else:
            write(row, segment, result(stats, None, options))

    return jit(do_segment)

"""The unit for ragged groups. It finishes a segment in all the rows before it starts the next."""

from ..._operations.interface import Function, OptionValues, RowOp
from ..._problem.options import row_fields
from ..workspace import Ragged
from .elementary import cpu_math
from .jit import jit
from .ragged_across import segment_across_rows
from .ragged_operands import (
    Panel,
    element_reader,
    load_int64,
    panel_reader,
    record_reader,
    result_writer,
)
from .stretches import stretch_reducer


def ragged_for(unit: Ragged) -> Function:
    op = unit.operation.row_op(cpu_math(unit.acc_dtype))
    read_panel = panel_reader(unit)
    read_options = record_reader(unit, row_fields(unit.operation.fusion))
    do_segment = (segment_across_rows if unit.vectors == "across" else _segment_of_a_row)(unit, op)

    def ragged(
        panel_table: int,
        panel_count: int,
        stride_table: int,
        scalars: int,
        offsets: int,
        fields: int,
        first_segment: int,
        end_segment: int,
    ) -> None:
        for segment in range(first_segment, end_segment):
            begin = load_int64(offsets, segment)
            end = load_int64(offsets, segment + 1)
            for number in range(panel_count):
                panel = read_panel(panel_table, number, stride_table, scalars, fields)
                do_segment(panel, segment, begin, end, read_options(panel, 0, segment))

    return ragged


def _segment_of_a_row(unit: Ragged, op: RowOp) -> Function:
    """For panels that have only row 0."""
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

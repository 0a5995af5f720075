"""The unit for ragged groups. It takes one segment at a time, and each for every row in turn."""

from typing import NamedTuple

from ..._operations.interface import Element, ElementFunction, Function, OptionValues
from ..._problem.options import option, row_fields
from ..._support.dtypes import DTYPES
from ..workspace import Ragged
from .converters import number_reader, number_writer
from .elementary import cpu_math
from .intrinsics import loader
from .jit import jit
from .stretches import stretch_reducer
from .views import record_of, tuple_of

load_int64 = loader("int64")
load_float64 = loader("float64")


class Row(NamedTuple):
    origins: tuple[int, ...]  # Where it starts in each operand,
    strides: tuple[int, ...]  # and each operand's stride along it.
    scalars: int  # Their address.


def ragged_for(unit: Ragged) -> Function:
    operation = unit.operation
    op = operation.row_op(cpu_math(unit.acc_dtype))
    finalize = op.finalize
    operands = len(operation.operands)
    per_element = op.output is not None
    result = op.output.function if op.output else op.row_outputs["out"]
    # As in `views.py`, the readers take three arguments, of which these need only the first two.
    of_operands = tuple_of(tuple(_table_reader(k) for k in range(operands)))
    read_entry = _record_reader(unit, op.output.fields if op.output else ())
    read_options = _record_reader(unit, row_fields(operation.fusion))
    read_element = _element_reader(unit, op.prepare)
    reduce = stretch_reducer(op.reduction, read_element)
    write = _result_writer(unit)

    def ragged(
        origins: int, rows: int, strides: int, scalars: int, offsets: int, first: int, end: int
    ) -> None:
        for segment in range(first, end):
            begin = load_int64(offsets, segment)
            stop = load_int64(offsets, segment + 1)
            for r in range(rows):
                row = Row(
                    of_operands(origins, r * operands, 0), of_operands(strides, 0, 0), scalars
                )
                options = read_options(row, segment, 0)
                state = reduce(row, begin, stop, options)
                stats = finalize(state, state, options)
                if per_element:
                    for i in range(begin, stop):
                        element = read_element(row, i, options)
                        write(row, i, result(element, stats, read_entry(row, i, 0), options))
                else:
                    write(row, segment, result(stats, None, options))

    return ragged


def _table_reader(k: int) -> Function:
    return jit(lambda table, first, _: load_int64(table, first + k))


def _element_reader(unit: Ragged, prepare: ElementFunction | None) -> Function:
    read_inputs = tuple_of(tuple(_reader(unit, name) for name in unit.operation.inputs))
    if prepare is None:
        return jit(lambda row, i, options: read_inputs(row, i, 0))
    prepare_function = prepare.function
    read_entry = _record_reader(unit, prepare.fields)

    def read(row: Row, i: int, options: OptionValues) -> Element:
        return prepare_function(read_inputs(row, i, 0)[0], True, read_entry(row, i, 0), options)

    return jit(read)


def _record_reader(unit: Ragged, names: tuple[str, ...]) -> Function:
    return record_of(names, tuple(_reader(unit, name) for name in names))


def _reader(unit: Ragged, name: str) -> Function:
    """An index is that of an element, or of a segment for an option that has none for each."""
    operation = unit.operation
    real = DTYPES[unit.acc_dtype].type
    if name in operation.fusion.scalars:
        place = operation.fusion.scalars.index(name)
        return jit(lambda row, i, _: real(load_float64(row.scalars, place)))
    k = operation.operands.index(name)
    read = number_reader(unit.dtypes[k])
    if unit.is_contiguous and (name in operation.inputs or option(name).per_element):
        return jit(lambda row, i, _: real(read(row.origins[k], i)))  # This vectorises.
    return jit(lambda row, i, _: real(read(row.origins[k] + i * row.strides[k], 0)))


def _result_writer(unit: Ragged) -> Function:
    k = unit.operation.out_index
    write = number_writer(unit.dtypes[k])
    if unit.is_contiguous and not unit.operation.per_row:
        return jit(lambda row, i, value: write(row.origins[k], i, value))
    return jit(lambda row, i, value: write(row.origins[k] + i * row.strides[k], 0, value))

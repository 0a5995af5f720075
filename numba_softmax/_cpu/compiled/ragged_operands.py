"""Reading and writing a ragged call's operands where they lie.

Each function that is made here takes a `Row` and an index along it: that of an element, or that of
a segment for an operand with one value for each.
"""

from typing import NamedTuple

from ..._operations.interface import Element, ElementFunction, Function, OptionValues
from ..._problem.layout import is_per_element
from ..._support.dtypes import DTYPES
from ..workspace import Ragged
from .converters import number_reader, number_writer
from .intrinsics import loader
from .jit import jit
from .views import record_of, tuple_of

load_int64 = loader("int64")
load_float64 = loader("float64")


class Row(NamedTuple):
    origins: tuple[int, ...]  # Where its panel starts in each operand,
    strides: tuple[int, ...]  # and each operand's stride along it.
    scalars: int  # Their address.
    place: int  # Its number in the panel.


def panel_reader(unit: Ragged) -> Function:
    """Return `first_row(origins, panel, strides, scalars)`, for the tables at those addresses."""
    operands = len(unit.operation.operands)
    # As in `views.py`, the readers take three arguments, of which these need only the first two.
    of_operands = tuple_of(tuple(_table_reader(k) for k in range(operands)))

    def first_row(origins: int, panel: int, strides: int, scalars: int) -> Row:
        of_panel = of_operands(origins, panel * operands, 0)
        return Row(of_panel, of_operands(strides, 0, 0), scalars, 0)

    return jit(first_row)


@jit
def beside(row: Row, r: int) -> Row:
    """Return the row that is `r` further on in the panel."""
    return Row(row.origins, row.strides, row.scalars, row.place + r)


def element_reader(unit: Ragged, prepare: ElementFunction | None) -> Function:
    read_inputs = tuple_of(tuple(_reader(unit, name) for name in unit.operation.inputs))
    if prepare is None:
        return jit(lambda row, i, options: read_inputs(row, i, 0))
    prepare_function = prepare.function
    read_entry = record_reader(unit, prepare.fields)

    def read(row: Row, i: int, options: OptionValues) -> Element:
        return prepare_function(read_inputs(row, i, 0)[0], True, read_entry(row, i, 0), options)

    return jit(read)


def record_reader(unit: Ragged, names: tuple[str, ...]) -> Function:
    return record_of(names, tuple(_reader(unit, name) for name in names))


def result_writer(unit: Ragged) -> Function:
    k = unit.operation.out_index
    write = number_writer(unit.dtypes[k])
    if unit.vectors == "across":
        return jit(
            lambda row, i, value: write(row.origins[k] + i * row.strides[k], row.place, value)
        )
    if unit.vectors == "along" and not unit.operation.per_row:
        return jit(lambda row, i, value: write(row.origins[k], i, value))
    return jit(lambda row, i, value: write(row.origins[k] + i * row.strides[k], 0, value))


def _table_reader(k: int) -> Function:
    return jit(lambda table, first, _: load_int64(table, first + k))


def _reader(unit: Ragged, name: str) -> Function:
    """A loop vectorises over the index that `read` is given."""
    operation = unit.operation
    real = DTYPES[unit.acc_dtype].type
    if name in operation.fusion.scalars:
        number = operation.fusion.scalars.index(name)
        return jit(lambda row, i, _: real(load_float64(row.scalars, number)))
    k = operation.operands.index(name)
    read = number_reader(unit.dtypes[k])
    if unit.vectors == "along" and is_per_element(operation, k):
        return jit(lambda row, i, _: real(read(row.origins[k], i)))
    if unit.vectors == "across" and is_per_element(operation, k):
        return jit(lambda row, i, _: real(read(row.origins[k] + i * row.strides[k], row.place)))
    return jit(lambda row, i, _: real(read(row.origins[k] + i * row.strides[k], 0)))

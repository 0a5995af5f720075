"""Reading and writing a ragged call's operands where they lie.

As in `views.py`, a reader takes a panel, a row `r` of it, and an index `i` along that row. For an
operand with one value for each segment, `i` is the segment.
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


class Panel(NamedTuple):
    origins: tuple[int, ...]  # Where it starts in each operand,
    strides: tuple[int, ...]  # and each operand's stride along a row.
    rows: int
    scalars: int  # The address of the call's scalars,
    fields: int  # and of the field arrays.


def panel_reader(unit: Ragged) -> Function:
    """Return the function that makes a `Panel` from the tables that `Ragged` describes."""
    operands = len(unit.operation.operands)
    read_operands = tuple_of(tuple(_table_reader(k) for k in range(operands)))
    line_length = operands + 1  # A panel's addresses, and then its number of rows.

    def read_panel(
        panel_table: int, number: int, stride_table: int, scalars: int, fields: int
    ) -> Panel:
        origins = read_operands(panel_table, number, line_length)
        strides = read_operands(stride_table, 0, operands)
        rows = load_int64(panel_table, number * line_length + operands)
        return Panel(origins, strides, rows, scalars, fields)

    return jit(read_panel)


def _table_reader(k: int) -> Function:
    return jit(lambda table, line, line_length: load_int64(table, line * line_length + k))


def element_reader(unit: Ragged, prepare: ElementFunction | None) -> Function:
    """This reader also takes the segment's options, for `prepare`."""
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
    """Return the function that finds a number in operand `k`: an address, and elements after it.

    A loop vectorises if only the second of those changes in it.
    """
    per_element = is_per_element(unit.operation, k)
    if unit.vectors == "along" and per_element:
        return jit(lambda panel, r, i: (panel.origins[k], i))
    if unit.vectors == "across" and (per_element or k == unit.operation.out_index):
        return jit(lambda panel, r, i: (panel.origins[k] + i * panel.strides[k], r))
    # The panel has one row, or its rows all have the same value.
    return jit(lambda panel, r, i: (panel.origins[k] + i * panel.strides[k], 0))

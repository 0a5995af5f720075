"""Reading and writing a ragged call's operands where they lie.

As in `views.py`, a reader takes a panel, a row `r` of it, and an index `i` along that row. For an
operand with one value for each segment, `i` is the segment.
"""

from typing import NamedTuple

import numpy as np

from ..._operations.interface import Element, ElementFunction, Function, OptionValues
from ..._problem.layout import is_per_element
from ..._support.dtypes import DTYPES
from ..workspace import Ragged, RaggedHeader
from .converters import number_reader, number_writer
from .intrinsics import loader, record_viewer
from .jit import jit
from .views import record_of, tuple_of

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


def element_reader(unit: Ragged, prepare: ElementFunction | None) -> Function:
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

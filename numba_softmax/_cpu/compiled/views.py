"""Reading a tile's elements and options through the operands' views, and writing its results.

Each function that is made here takes a tile, a row `r` of it, and an element `i` of that row.
"""

from collections import namedtuple
from functools import cache
from typing import NamedTuple

from ..._operations.interface import Function
from ..units import TileMaths
from .intrinsics import loader, storer
from .jit import jit


class Tile(NamedTuple):
    """The header's numbers, copied so that the compiler knows that no store changes them."""

    views: tuple[int, ...]
    pitches: tuple[int, ...]
    fields: int  # The address of the field arrays.
    scratch: int  # The address of a selection's `Scratch`.
    rows: int
    elements: int
    begin: int  # The first element's index in its row.
    valid_length: int
    valid_length_growth: int
    header: int  # The header's address.


class _Access(NamedTuple):
    """All that an operand's reader or writer depends on, so that units can share it."""

    operand: int
    dtype: str
    along: bool
    per_row: bool


def view_reader(unit: TileMaths, name: str, *, per_row: bool = False) -> Function:
    return _reader(_access(unit, name, per_row=per_row))


def view_writer(unit: TileMaths, name: str, *, per_row: bool = False) -> Function:
    return _writer(_access(unit, name, per_row=per_row))


def element_reader(unit: TileMaths) -> Function:
    names = unit.prepared or unit.operation.inputs
    return tuple_of(tuple(view_reader(unit, name) for name in names))


def row_options_reader(unit: TileMaths) -> Function:
    names = unit.operation.fusion.row_fields
    return record_of(names, tuple(view_reader(unit, name, per_row=True) for name in names))


def entry_reader(unit: TileMaths, names: tuple[str, ...]) -> Function:
    return record_of(names, tuple(_entry_field(unit, name) for name in names))


def _entry_field(unit: TileMaths, name: str) -> Function:
    if name == "is_valid":
        return _is_valid
    if name == "is_target":
        return _target_comparer(view_reader(unit, "targets", per_row=True))
    return view_reader(unit, name)


def _access(unit: TileMaths, name: str, *, per_row: bool) -> _Access:
    return _Access(unit.names.index(name), unit.dtype_of(name), unit.along and not per_row, per_row)


@cache
def _reader(access: _Access) -> Function:
    k = access.operand
    load = loader(access.dtype)
    if access.per_row:
        return jit(lambda tile, r, i: load(tile.views[k], r))
    if access.along:
        return jit(lambda tile, r, i: load(tile.views[k] + r * tile.pitches[k], i))
    return jit(lambda tile, r, i: load(tile.views[k] + i * tile.pitches[k], r))


@cache
def _writer(access: _Access) -> Function:
    k = access.operand
    store = storer(access.dtype)
    if access.per_row:
        return jit(lambda tile, r, i, y: store(tile.views[k], r, y))
    if access.along:
        return jit(lambda tile, r, i, y: store(tile.views[k] + r * tile.pitches[k], i, y))
    return jit(lambda tile, r, i, y: store(tile.views[k] + i * tile.pitches[k], r, y))


@jit
def _is_valid(tile: Tile, r: int, i: int) -> bool:
    return i < tile.valid_length + r * tile.valid_length_growth - tile.begin


@cache
def _target_comparer(read_target: Function) -> Function:
    return jit(lambda tile, r, i: i == int(read_target(tile, r, 0)) - tile.begin)


@cache
def record_of(names: tuple[str, ...], fields: tuple[Function, ...]) -> Function:
    """Return a function that gives each field's value, in a named tuple."""
    record = _record_class(names)
    values = tuple_of(fields)
    return jit(lambda tile, r, i: record(*values(tile, r, i))) if fields else values


@cache
def _record_class(names: tuple[str, ...]) -> type:
    return namedtuple("Record", names)


@cache
def tuple_of(fields: tuple[Function, ...]) -> Function:
    if not fields:
        return jit(lambda tile, r, i: ())
    earlier = tuple_of(fields[:-1])
    last = fields[-1]
    return jit(lambda tile, r, i: (*earlier(tile, r, i), last(tile, r, i)))

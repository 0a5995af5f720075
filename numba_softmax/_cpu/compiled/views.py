"""Reading a tile's elements and options through the operands' views, and writing its results.

Each function that is made here takes `(tile, r, i)`: a tile, the index of a row in that tile, and
the index of an element in the tile's stretch of that row. For a per-row operand, `i` is ignored.
"""

from collections import namedtuple
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ..._operations.interface import Element, Function, OptionValues, Real
from ..units import TileMaths
from .intrinsics import loader, storer
from .jit import jit


class Tile(NamedTuple):
    """The current tile.

    Its numbers are copies of those in the workspace's records, so that the compiler can tell that
    no store in a loop changes them.
    """

    views: tuple[int, ...]  # The address of each operand's view,
    pitches: tuple[int, ...]  # and its stride in the outer loop.
    fields: int  # The address of the field arrays.
    scratch: int  # The address of a selection's scratch memory.
    rows: int
    elements: int  # Of each row.
    begin: int  # The first element's index in its row.
    valid_length: int  # In a causal call, how many elements the first row sees,
    valid_length_growth: int  # and how many more each later row does.
    header: int  # The header's address, which is the workspace's.


# All of these take `(tile, r, i)`. A `WriteNumber` takes the number to write as well.
ReadNumber = Callable[[Tile, int, int], Real]
ReadElement = Callable[[Tile, int, int], Element]
ReadOptions = Callable[[Tile, int, int], OptionValues]
WriteNumber = Callable[[Tile, int, int, Real], None]


class _Access(NamedTuple):
    """All that an operand's reader or writer depends on, so that units can share it."""

    operand: int
    dtype: str
    along: bool
    per_row: bool


def view_reader(unit: TileMaths, name: str, *, per_row: bool = False) -> ReadNumber:
    return _reader(_access(unit, name, per_row=per_row))


def view_writer(unit: TileMaths, name: str, *, per_row: bool = False) -> WriteNumber:
    return _writer(_access(unit, name, per_row=per_row))


def element_reader(unit: TileMaths) -> ReadElement:
    """Return the reader of an element: from the prepared buffers if any, or else the inputs."""
    names = unit.prepared or unit.operation.inputs
    return tuple_of(tuple(view_reader(unit, name) for name in names))


def row_options_reader(unit: TileMaths) -> ReadOptions:
    """Return the reader of `row`: the options that have one value for a whole row."""
    names = unit.operation.fusion.row_fields
    return record_of(names, tuple(view_reader(unit, name, per_row=True) for name in names))


def entry_reader(unit: TileMaths, names: tuple[str, ...]) -> ReadOptions:
    """Return the reader of `entry`, with these fields: options with a value for each element."""
    return record_of(names, tuple(_entry_field(unit, name) for name in names))


def _entry_field(unit: TileMaths, name: str) -> ReadNumber:
    if name == "is_valid":
        return _is_valid
    if name == "is_target":
        return _target_comparer(view_reader(unit, "targets", per_row=True))
    return view_reader(unit, name)


def _access(unit: TileMaths, name: str, *, per_row: bool) -> _Access:
    return _Access(unit.names.index(name), unit.dtype_of(name), unit.along and not per_row, per_row)


@cache
def _reader(access: _Access) -> ReadNumber:
    k = access.operand
    load = loader(access.dtype)
    if access.per_row:
        return jit(lambda tile, r, i: load(tile.views[k], r))
    if access.along:
        return jit(lambda tile, r, i: load(tile.views[k] + r * tile.pitches[k], i))
    return jit(lambda tile, r, i: load(tile.views[k] + i * tile.pitches[k], r))


@cache
def _writer(access: _Access) -> WriteNumber:
    k = access.operand
    store = storer(access.dtype)
    if access.per_row:
        return jit(lambda tile, r, i, y: store(tile.views[k], r, y))
    if access.along:
        return jit(lambda tile, r, i, y: store(tile.views[k] + r * tile.pitches[k], i, y))
    return jit(lambda tile, r, i, y: store(tile.views[k] + i * tile.pitches[k], r, y))


@jit
def _is_valid(tile: Tile, r: int, i: int) -> bool:
    """Whether a causal call sees this element."""
    return i < tile.valid_length + r * tile.valid_length_growth - tile.begin


@cache
def _target_comparer(read_target: ReadNumber) -> ReadNumber:
    """Return the function that says whether an element is its row's target."""
    return jit(lambda tile, r, i: i == int(read_target(tile, r, 0)) - tile.begin)


@cache
def record_of(names: tuple[str, ...], fields: tuple[Function, ...]) -> Function:
    """Like `tuple_of`, but the function returns a named tuple with these names."""
    record = _record_class(names)
    values = tuple_of(fields)
    return jit(lambda tile, r, i: record(*values(tile, r, i))) if fields else values


@cache
def _record_class(names: tuple[str, ...]) -> type:
    return namedtuple("Record", names)


@cache
def tuple_of(fields: tuple[Function, ...]) -> Function:
    """Return a function that passes its three arguments to each of `fields`, and returns a tuple.

    Numba cannot loop over functions, so this nests one closure for each of them.
    """
    if not fields:
        return jit(lambda tile, r, i: ())
    earlier = tuple_of(fields[:-1])
    last = fields[-1]
    return jit(lambda tile, r, i: (*earlier(tile, r, i), last(tile, r, i)))

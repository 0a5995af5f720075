"""Reading a tile's elements and options through the operands' windows, and writing its results."""

from collections import namedtuple
from functools import cache
from typing import Any, NamedTuple

from ..._operations import Function
from ..desk import Stages
from .intrinsics import jit, loader, storer


class Tile(NamedTuple):
    """The desk's numbers, copied so that the compiler knows that no store changes them."""

    windows: tuple[int, ...]
    pitches: tuple[int, ...]
    lines: int
    tracks: int
    elements: int
    begin: int  # The first element's index in its row.
    desk: int


class Windows(NamedTuple):
    """Gives compiled functions of a tile, a track and an element. Units share what they can."""

    unit: Stages

    def reader(self, name: str, for_row: bool = False) -> Function:
        return _reader(*self._facts(name, for_row))

    def writer(self, name: str, for_row: bool = False) -> Function:
        return _writer(*self._facts(name, for_row))

    def element(self, names: tuple[str, ...]) -> Function:
        return _values(tuple(map(self.reader, names)))

    def row(self) -> Function:
        names = self.unit.fusion.row_fields
        return _record(names, tuple(self.reader(name, for_row=True) for name in names))

    def entry(self, names: tuple[str, ...]) -> Function:
        return _record(names, tuple(map(self._field, names)))

    def _field(self, name: str) -> Function:
        if name in ("causal", "targets"):
            return _comparer(self.reader(name, for_row=True), name == "causal")
        return self.reader(name)

    def _facts(self, name: str, for_row: bool) -> tuple[int, str, bool, bool]:
        unit = self.unit
        return unit.names.index(name), unit.type_of(name), unit.along and not for_row, for_row


@cache
def _reader(k: int, dtype: str, along: bool, for_row: bool) -> Function:
    load = loader(dtype)
    if for_row:
        return jit(lambda tile, t, i: load(tile.windows[k], t))
    if along:
        return jit(lambda tile, t, i: load(tile.windows[k] + t * tile.pitches[k], i))
    return jit(lambda tile, t, i: load(tile.windows[k] + i * tile.pitches[k], t))


@cache
def _writer(k: int, dtype: str, along: bool, for_row: bool) -> Function:
    store = storer(dtype)
    if for_row:
        return jit(lambda tile, t, i, y: store(tile.windows[k], t, y))
    if along:
        return jit(lambda tile, t, i, y: store(tile.windows[k] + t * tile.pitches[k], i, y))
    return jit(lambda tile, t, i, y: store(tile.windows[k] + i * tile.pitches[k], t, y))


@cache
def _comparer(mark: Function, causal: bool) -> Function:
    """Return whether an element is before its row's causal limit, or is its row's target."""

    def compare(tile: Tile, t: int, i: int) -> bool:
        distance = int(mark(tile, t, 0)) - tile.begin
        return i < distance if causal else i == distance

    return jit(compare)


@cache
def _record(names: tuple[str, ...], fields: tuple[Function, ...]) -> Function:
    """Return a function that gives each field's value, in a named tuple."""
    record, values = _record_type(names), _values(fields)
    return jit(lambda tile, t, i: record(*values(tile, t, i))) if fields else values


@cache
def _record_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Record", names)


@cache
def _values(fields: tuple[Function, ...]) -> Function:
    if not fields:
        return jit(lambda tile, t, i: ())
    earlier, last = _values(fields[:-1]), fields[-1]
    return jit(lambda tile, t, i: (*earlier(tile, t, i), last(tile, t, i)))

"""Finding a row's elements, and its options, in the operands of a call on the CPU."""

from collections import namedtuple
from functools import cache
from typing import Any, NamedTuple

from .._operations import Function, Fusion
from . import elements
from .elements import jit


class Site(NamedTuple):
    """The row in hand."""

    origins: Any  # Its address in each operand.
    reduced: Any
    length: int
    scalars: Any


@jit
def offset(index: int, dimensions: Any, operand: int) -> Any:
    """Return a flat index's byte offset. Each line of `dimensions` is a size and then strides."""
    total = 0
    for d in range(len(dimensions) - 1):
        index, position = divmod(index, dimensions[d, 0])
        total += position * dimensions[d, 1 + operand]
    return total + index * dimensions[-1, 1 + operand]


class Operands(NamedTuple):
    """Gives compiled functions of a Site and an index along its row. Calls share what they can."""

    inputs: int
    fusion: Fusion
    types: tuple[str, ...]

    def reader(self, k: int) -> Function:
        return _reader(k, self.types[k])

    def writer(self, name: str) -> Function:
        k = self._number(name)
        return _writer(k, self.types[k])

    def row_reader(self) -> Function:
        names = self.fusion.row_fields
        return _record(names, tuple(map(self._option, names)))

    def entry_reader(self, names: tuple[str, ...]) -> Function:
        return _record(names, tuple(map(self._entry, names)))

    def _entry(self, name: str) -> Function:
        if name == "causal":
            return _is_seen
        read = self._option(name)
        return jit(lambda site, index: index == read(site, 0)) if name == "targets" else read

    def _option(self, name: str) -> Function:
        if name == "classes":
            return _length
        if name in self.fusion.scalars:
            return _scalar(self.fusion.scalars.index(name))
        return self.reader(self._number(name))

    def _number(self, name: str) -> int:
        return self.inputs + ("out", *self.fusion.operands).index(name)


_is_seen = jit(lambda site, index: index < site.origins[-1])
_length = jit(lambda site, index: site.length)


@cache
def _scalar(slot: int) -> Function:
    return jit(lambda site, index: site.scalars[slot])


@cache
def _reader(k: int, dtype: str) -> Function:
    read = elements.reader(dtype)
    return jit(lambda site, index: read(site.origins[k] + offset(index, site.reduced, k)))


@cache
def _writer(k: int, dtype: str) -> Function:
    write = elements.writer(dtype)
    return jit(lambda site, index, y: write(site.origins[k] + offset(index, site.reduced, k), y))


@cache
def _record(names: tuple[str, ...], fields: tuple[Function, ...]) -> Function:
    """Return a function that gives each field's value, in a named tuple."""
    record, values = _record_type(names), _values(fields)
    return jit(lambda site, index: record(*values(site, index))) if fields else values


@cache
def _record_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Record", names)


@cache
def _values(fields: tuple[Function, ...]) -> Function:
    if not fields:
        return jit(lambda site, index: ())
    earlier, last = _values(fields[:-1]), fields[-1]
    return jit(lambda site, index: (*earlier(site, index), last(site, index)))

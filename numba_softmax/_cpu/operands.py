"""Finding a row's elements, and its options, in the operands of a call on the CPU."""

from collections import namedtuple
from collections.abc import Mapping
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
    """Makes compiled functions of a Site and an index along its row."""

    inputs: int
    fusion: Fusion
    types: tuple[str, ...]

    def reader(self, k: int) -> Function:
        read = elements.reader(self.types[k])
        return jit(lambda site, index: read(site.origins[k] + offset(index, site.reduced, k)))

    def writer(self, name: str) -> Function:
        k = self._number(name)
        write = elements.writer(self.types[k])
        return jit(
            lambda site, index, y: write(site.origins[k] + offset(index, site.reduced, k), y)
        )

    def row_reader(self) -> Function:
        return _record({name: self._option(name) for name in self.fusion.row_fields})

    def entry_reader(self, fields: tuple[str, ...]) -> Function:
        return _record({name: self._entry(name) for name in fields})

    def _entry(self, name: str) -> Function:
        if name == "causal":
            return jit(lambda site, index: index < site.origins[-1])
        read = self._option(name)
        return jit(lambda site, index: index == read(site, 0)) if name == "targets" else read

    def _option(self, name: str) -> Function:
        if name == "classes":
            return jit(lambda site, index: site.length)
        if name in self.fusion.scalars:
            slot = self.fusion.scalars.index(name)
            return jit(lambda site, index: site.scalars[slot])
        return self.reader(self._number(name))

    def _number(self, name: str) -> int:
        return self.inputs + ("out", *self.fusion.operands).index(name)


def _record(fields: Mapping[str, Function]) -> Function:
    """Return a function that gives each field's value, in a named tuple."""
    record = namedtuple("Record", list(fields))  # type: ignore[misc]

    def extended(earlier: Function, field: Function) -> Function:
        return jit(lambda site, index: (*earlier(site, index), field(site, index)))

    values = nothing = jit(lambda site, index: ())
    for field in fields.values():
        values = extended(values, field)
    return jit(lambda site, index: record(*values(site, index))) if fields else nothing

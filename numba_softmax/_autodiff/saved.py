"""What a forward pass keeps for its derivatives."""

from typing import NamedTuple

from .._options.table import Options
from .._problem.shapes import reduced_axes
from .._support.dtypes import Array
from .calls import Arrays, Call, DType, row_shape

Types = dict[str, tuple[tuple[int, ...], DType]]  # Shapes and element types, by name.


class Saved(NamedTuple):
    call: Call
    types: Types  # Of "x", and of each option whose derivative is wanted.
    arrays: Arrays  # Those that are needed, among the operands and the outputs.

    @property
    def axes(self) -> tuple[int, ...]:
        return reduced_axes(self.call.axis, len(self.types["x"][0]))

    def per_row(self, array: Array) -> Array:
        """Reshape an array with a value for each row, so that it broadcasts against `x`."""
        shape = self.types["x"][0]
        return array if array.ndim == len(shape) else array.reshape(row_shape(shape, self.axes))

    def options(self, *names: str) -> Options:
        """Return those of the named options that the call has."""
        values = dict(self.call.scalars) | self.arrays
        return {name: values[name] for name in names if name in values}

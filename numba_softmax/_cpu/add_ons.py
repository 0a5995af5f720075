"""How an add-on gives the CPU path code of its own. The core never imports an add-on.

An add-on appends to one of the two lists here as it is imported.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from .._operations.fused import FusedOperation
from .._operations.interface import Function, Math, RowOp
from .._problem.layout import Layout
from .units import OwnUnit, TileMaths


class CpuProgram(Protocol):
    """A call on the CPU, with everything worked out but its arrays and scalars."""

    def compute(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[float]) -> None:
        """Compute the outputs among `arrays`, which are the layout's operands, from the others."""


class OwnPrograms(Protocol):
    """Runs some operations entirely by itself, in place of the driver loop and the tile maths.

    `swapped` says for each operand whether it is in the other byte order.
    """

    def serves(self, operation: FusedOperation) -> bool:
        """Return whether the other methods apply to this operation."""

    def program(self, layout: Layout, swapped: tuple[bool, ...], max_threads: int) -> CpuProgram:
        """Return the program for a call. It must also be right if the result is an input."""

    def unit(self, layout: Layout, swapped: tuple[bool, ...]) -> OwnUnit:
        """Return the unit of compiled code that this program runs."""

    def function(self, unit: OwnUnit) -> Function:
        """Return the Python function that is compiled for such a unit. It may import Numba."""


class RowSelector(Protocol):
    """Works out a row's stats from the whole row, in place of the tile maths' reduction."""

    def serves(self, operation: FusedOperation) -> bool:
        """Return whether the other methods apply to this operation."""

    def scratch_bytes(self, acc_dtype: str) -> int:
        """Return how much memory it needs in each thread's workspace."""

    def row_stats(self, unit: TileMaths, op: RowOp, math: Math) -> Function:
        """Return the compiled function `(tile, row in the tile) -> row stats`."""


OWN_PROGRAMS: list[OwnPrograms] = []
ROW_SELECTORS: list[RowSelector] = []


def own_programs_of(operation: FusedOperation) -> OwnPrograms | None:
    return next((each for each in OWN_PROGRAMS if each.serves(operation)), None)


def row_selector_of(operation: FusedOperation) -> RowSelector | None:
    return next((each for each in ROW_SELECTORS if each.serves(operation)), None)

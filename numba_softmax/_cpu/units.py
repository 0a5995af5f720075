"""The *units*: the CPU's pieces of compiled code, each of which is one function of integers.

The classes here only name a unit, and import no Numba. A unit's `repr` is its key in the disk
cache, its `str` is for messages, and `arguments` is how many integers its function takes.
`code.py` gets a unit's machine code, and `compiled/` has its source.
"""

from typing import NamedTuple, Protocol

from .._operations.fused import FusedOperation
from .._options.table import is_in_float64

# The tile maths nests one more function for each row output, and the compiler recurses through all.
MAX_ROW_OUTPUTS = 20


class Routine(NamedTuple):
    """A unit that is the same for every call."""

    name: str
    arguments: int

    def __str__(self) -> str:
        return f"the {self.name}"


DRIVER_LOOP = Routine("driver loop", arguments=3)  # (workspace, first task, end task)
COPIER = Routine("copier", arguments=3)  # (workspace, first task, end task): see `copy.py`.
POOL_LEADER = Routine("pool's leader", arguments=2)  # (the pool's memory, the `Job`)
POOL_WORKER = Routine("pool's worker", arguments=1)  # (the thread's `Worker` record)


class Converter(NamedTuple):
    """The unit that copies a two-dimensional block of numbers from one type to another.

    It is `convert(source, its two strides, target, its two strides, outer count, inner count)`.
    A type whose name starts with ">" is in the other byte order than the machine's.
    """

    source: str
    target: str
    arguments: int = 8

    def __str__(self) -> str:
        return f"a copy from {self.source} to {self.target}"


class Fields(NamedTuple):
    """For each tuple that a row has, the number of the field array that holds its first field."""

    max: int  # The row's maximum within the tile, or its two maxima.
    sums: int  # The running sums within the tile, or the running state of a `Combination`.
    stats: int  # The row stats.
    stack: int  # A stack of states that wait to be combined: see `push` in the driver loop.


class TileMaths(NamedTuple):
    """The unit that does one phase of an operation on a tile: `tile_maths(workspace, phase)`."""

    operation: FusedOperation
    acc_dtype: str
    along: bool  # Whether its inner loops go along a row, and not across the rows.
    arguments: int = 2

    def __str__(self) -> str:
        return f"{self.operation} in {self.acc_dtype}, {'along' if self.along else 'across'} rows"

    @property
    def prepared(self) -> tuple[str, ...]:
        """The names of the buffers for what `prepare` returns, one for each of its numbers."""
        size = self.operation.sizes.element if self.operation.prepares else 0
        return tuple(f"prepared_{k}" for k in range(size))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each `Operand` record: the arrays, the scalars, and the prepared buffers."""
        fusion = self.operation.fusion
        scalars = (*fusion.scalars, "classes") if fusion.has_classes else fusion.scalars
        return (*self.operation.operands, *scalars, *self.prepared)

    @property
    def fields(self) -> Fields:
        sizes = self.operation.sizes
        maxima = 2  # There is always room for two.
        stats = maxima + max(sizes.sums, sizes.state)
        return Fields(max=0, sums=maxima, stats=stats, stack=stats + sizes.stats)

    def dtype_of(self, name: str) -> str:
        """Return the type of the numbers in an operand's view."""
        if self.operation.holds_indices(name):
            return "int64"
        return "float64" if name == "classes" or is_in_float64(name) else self.acc_dtype


class OwnUnit(Protocol):
    """An add-on's unit, which takes the place of the driver loop, converters and tile maths."""

    @property
    def operation(self) -> FusedOperation: ...

    @property
    def acc_dtype(self) -> str: ...

    @property
    def arguments(self) -> int: ...

    def __hash__(self) -> int: ...


Unit = Routine | Converter | TileMaths | OwnUnit

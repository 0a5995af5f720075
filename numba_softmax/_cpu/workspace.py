"""The memory that one thread works in, as Python and the compiled code both see it.

A *panel* is some rows that are worked on together, and a *tile* is a stretch of those rows that
fits in the L1 cache. There are three kinds of compilation unit, each one function, so that each
is compiled only for what it depends on:

- the *driver loop* finds each panel's tiles in the operands, and is the same for every call;
- a *converter* copies a tile between an operand and a buffer, and depends on their two types;
- the *steps* do an operation's maths. They see each operand through a *view* that is contiguous and
  of the accumulator type: the buffer, or the operand itself if it is like that already.

A workspace is a `HEADER`, a buffer for each operand, and the *field arrays*. Those hold the tuples
that each row has, such as its state, with one array for each field, so that loops over the rows
vectorise.
"""

from typing import NamedTuple

import numpy as np

from .._operations.fused import FusedOperation
from .._plan.table import CPU_MAX_COLUMNS
from .._problem.options import option

MAX_OPERANDS = 48
CACHE_LINE = 64
# Elements in a field array. It is padded, or all of them would share the same cache sets.
FIELD_LENGTH = CPU_MAX_COLUMNS + CACHE_LINE // 4

# An operand's role: read or written, with a value for each row or for each element, or neither.
ROW_INPUT, ROW_OUTPUT, ELEMENT_INPUT, ELEMENT_OUTPUT, PREPARED = range(5)
PREPARE, REDUCE, COMBINE, FINALIZE, STORE = range(5)  # The steps.
# What the driver loop does. A panel that threads share in parts takes the last three in turn.
FULL, PARTIAL, MERGE, APPLY = range(4)

_FOR_EACH_OPERAND = (
    "given",  # Its address, or a scalar's value.
    "is_scalar",
    "role",
    "converter",  # That unit's address.
    "itemsize",  # In its view.
    "is_direct",  # Whether it is its own view, and needs no buffer.
    "row_stride",  # Strides and offsets are in bytes.
    "element_stride",
    "buffer",  # Its offset in the workspace.
    # These change as the driver loop goes.
    "panel_address",
    "tile_address",
    "view_address",
    "view_pitch",  # Its stride in the outer loop.
)
_FOR_THE_CALL = (
    "operands",
    "fields",  # The offset of the field arrays.
    "steps",  # The address of that unit,
    "copy",  # and of the converter from the accumulator type to itself.
    "acc_itemsize",
    "state_size",
    "stack",  # The first field array of a stack of states.
    "along",  # Whether the inner loop runs along a row, and not across the rows.
    "reduces",  # Not if the state is given.
    "stores",  # Whether there is a result for each element.
    "targets",  # That operand's number if the steps need each row's target element, or else 0.
    "length",
    "panels",
    "max_rows",  # In a panel.
    "tiles",  # For each panel.
    "parts",  # Tasks that share a panel.
    "part_tiles",
    "panel_loop",  # The addresses of two `LOOP` tables.
    "tile_loop",
    "first_valid_length",  # In a causal call: that of the first row,
    "valid_length_step",  # and how it grows from row to row of a panel.
    # These change as the driver loop goes.
    "rows",  # In the current panel.
    "valid_length",  # Of its first row.
    "elements",  # Of each row, in the current tile.
    "begin",  # The first one's index in its row.
    "level",  # The top of the stack.
)
HEADER = np.dtype(
    [(name, np.int64, MAX_OPERANDS) for name in _FOR_EACH_OPERAND]
    + [(name, np.int64) for name in _FOR_THE_CALL]
)

# One dimension of a loop nest. A table of them starts with the innermost.
LOOP = np.dtype(
    [
        ("count", np.int64),
        ("step", np.int64),  # Indices in each of those.
        ("size", np.int64),
        ("is_blocked", np.int64),  # Whether this is the one dimension that lies within a tile.
        ("is_last", np.int64),
        ("valid_length_step", np.int64),
        ("strides", np.int64, MAX_OPERANDS),
    ]
)


class DriverLoop(NamedTuple):
    """`driver_loop(workspace, the parts' states, mode, first task, end task)`"""

    arguments: int = 5


class Converter(NamedTuple):
    """`convert(source, its two strides, target, its two strides, outer count, inner count)`

    A type that starts with ">" is in the other byte order.
    """

    source: str
    target: str
    arguments: int = 8


class Fields(NamedTuple):
    """The first field array of each of a row's tuples."""

    max: int
    sums: int  # The running sums, or the running state of a fold.
    stats: int
    stack: int


class Steps(NamedTuple):
    """`steps(workspace, which)`"""

    operation: FusedOperation
    acc_dtype: str
    along: bool
    arguments: int = 2

    @property
    def prepared(self) -> tuple[str, ...]:
        """The names of the buffers that hold what `prepare` gives."""
        size = self.operation.sizes.element if self.operation.prepares else 0
        return tuple(f"prepared_{k}" for k in range(size))

    @property
    def names(self) -> tuple[str, ...]:
        """The operands in memory, then the scalars, then the prepared buffers."""
        fusion = self.operation.fusion
        scalars = fusion.scalars + ("classes",) * fusion.has("targets")
        return (*self.operation.operands, *scalars, *self.prepared)

    @property
    def fields(self) -> Fields:
        sizes = self.operation.sizes
        stats = 1 + max(sizes.sums, sizes.state)
        return Fields(max=0, sums=1, stats=stats, stack=stats + sizes.stats)

    def dtype_of(self, name: str) -> str:
        """Return the type in an operand's view."""
        return "float64" if name == "classes" or option(name).is_index else self.acc_dtype


Unit = DriverLoop | Converter | Steps

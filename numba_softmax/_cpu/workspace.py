"""The memory that one thread works in, as Python and the compiled code both see it.

A *panel* is some rows that are worked on together, and a *tile* is a stretch of those rows that
fits in the L1 cache. There are several kinds of compilation unit, each one function, so that each
is compiled only for what it depends on:

- the *driver loop* finds each panel's tiles in the operands, and is the same for every call;
- a *converter* copies a tile between an operand and a buffer, and depends on their two types;
- the *tile maths* applies an operation to a tile, one *phase* at a time. It sees each operand
  through a *view* that is contiguous and of the accumulator type: the buffer, or the operand itself
  if that needs no conversion;
- an add-on may have a unit of its own in place of all three: see `add_ons.py`;
- the *copier* moves a host array to or from pinned memory, on its way through a GPU;
- the pool's *leader* and *worker* share a call's tasks among threads.

A *task* is a panel, or a part of one. A *batch* is the tasks that a thread claims at once, and a
*job* is all the tasks that one call from Python does.

A workspace starts with the call's *description*: a `Header`, an `Operand` for each, two tables of
`Loop`, and the arrays and scalars that were given. A buffer for each operand follows, and then
the *field arrays*. The field arrays hold the tuples that each row has, such as its state, with one
array for each field, so that loops over the rows vectorise. A selection's `Scratch` comes last.
No large array is on the stack, since a caller's thread may have as little as 128 KiB of it.
"""

from typing import NamedTuple, Protocol

import numpy as np

from .._operations.fused import FusedOperation
from .._options.table import is_in_float64
from .._plan.table import CPU_MAX_COLUMNS

MAX_ROW_OUTPUTS = 20  # Each output nests one more function, and the compiler recurses through them.

CACHE_LINE = 64
# Elements in a field array. Without the padding, all field arrays would share the same cache sets.
FIELD_LENGTH = CPU_MAX_COLUMNS + CACHE_LINE // 4

# The roles and phases are NumPy integers, because Numba compiles a function again for each Python
# integer constant that is passed to it.

# An operand's role: read or written, with a value for each row or for each element, or neither.
ROW_INPUT, ROW_OUTPUT, ELEMENT_INPUT, ELEMENT_OUTPUT, PREPARED = np.arange(5)
PREPARE, REDUCE, COMBINE, FINALIZE, STORE = np.arange(5)  # The phases of the tile maths.
# What the driver loop does. A panel that threads share in parts takes the last three in turn.
FULL, PARTIAL, MERGE, APPLY = range(4)


class Header(NamedTuple):
    """Every field of a record is an int64. Offsets count bytes from the workspace's start."""

    mode: int
    part_states: int  # The address of the parts' states, where threads share a panel.
    operands: int  # The number of `Operand` records.
    given: int  # The offset of the call's arrays and scalars, 8 bytes for each.
    panel_loop: int  # The offset of the table of `Loop` that finds a panel.
    tile_loop: int  # The offset of the table of `Loop` that finds a tile in a panel.
    fields: int  # The offset of the field arrays.
    scratch: int  # The offset of a selection's `Scratch`.
    tile_maths: int  # The address of the `TileMaths` unit.
    copy: int  # The address of the converter from the accumulator type to itself.
    acc_itemsize: int
    state_size: int
    stack: int  # The first field array of a stack of states.
    along: int  # Whether the inner loop runs along a row, and not across the rows.
    reduces: int  # Whether rows are reduced. They are not if the state is given.
    selects: int
    stores: int  # Whether there is a result for each element, or for each that is picked.
    k: int  # The number of the operand `k` if the operation picks elements, or else 0.
    targets: int  # The number of the operand `targets`, or 0 if there is none.
    # The number of the operand `ignore_index` if ignored rows need not be read, or else 0.
    ignore_index: int
    reads_target: int  # Whether the tile maths needs the element at each row's target.
    length: int
    panels: int
    max_rows: int  # In a panel.
    tiles: int  # For each panel.
    parts: int  # Tasks that share a panel.
    part_tiles: int
    first_valid_length: int  # The first row's valid length, in a causal call.
    valid_length_growth: int  # How much the valid length grows from row to row of a panel.
    # These change as the driver loop goes.
    rows: int = 0  # In the current panel.
    valid_length: int = 0  # Of the current panel's first row.
    is_ignored: int = 0  # Whether all the panel's rows are ignored, so that no element is read.
    elements: int = 0  # Of each row, in the current tile.
    begin: int = 0  # The index in its row of the tile's first element.
    level: int = 0  # The top of the stack.


class Operand(NamedTuple):
    role: int
    is_array: int
    converter: int  # The address of the operand's `Converter` unit.
    itemsize: int  # Of an element in the operand's view.
    is_direct: int  # Whether the operand is its own view, and needs no buffer.
    row_stride: int  # In bytes.
    element_stride: int
    buffer: int  # The offset of the operand's buffer.
    # These change as the driver loop goes.
    panel_address: int = 0
    tile_address: int = 0
    view_address: int = 0
    view_pitch: int = 0  # The view's stride in the outer loop.


class Loop(NamedTuple):
    """One dimension of a loop nest, innermost first. A stride for each operand follows it."""

    iterations: int
    block_length: int  # Indices in each iteration.
    size: int
    is_blocked: int  # Whether this is the one dimension that lies within a tile.
    is_last: int
    valid_length_growth: int


HEADER_BYTES = 8 * len(Header._fields)
OPERAND_BYTES = 8 * len(Operand._fields)
LOOP_BYTES = 8 * len(Loop._fields)


class Routine(NamedTuple):
    """A unit that is the same for every call."""

    name: str
    arguments: int

    def __str__(self) -> str:
        return f"the {self.name}"


DRIVER_LOOP = Routine("driver loop", arguments=3)  # (workspace, first task, end task)
COPIER = Routine("copier", arguments=3)  # (workspace, first task, end task): see `copy.py`.
POOL_LEADER = Routine("pool's leader", arguments=2)  # (pool, job)
POOL_WORKER = Routine("pool's worker", arguments=1)  # (its own record)


class Converter(NamedTuple):
    """`convert(source, its two strides, target, its two strides, outer count, inner count)`

    A type that starts with ">" is in the other byte order.
    """

    source: str
    target: str
    arguments: int = 8

    def __str__(self) -> str:
        return f"a copy from {self.source} to {self.target}"


class CopyHeader(NamedTuple):
    """A copy's description starts so. A `CopyLoop` for each dimension follows, innermost first."""

    target: int  # The `id` of each array.
    source: int
    dimensions: int  # At least two. A task takes a block of the first two.
    memmove: int  # That function's address, if the first dimension is contiguous in both arrays.
    converter: int  # Otherwise that of a `Converter`.


class CopyLoop(NamedTuple):
    size: int
    block_length: int
    target_stride: int
    source_stride: int


class Fields(NamedTuple):
    """The first field array of each of a row's tuples."""

    max: int  # One maximum, or two.
    sums: int  # The running sums, or the running state of a fold.
    stats: int
    stack: int


class TileMaths(NamedTuple):
    """`tile_maths(workspace, phase)`"""

    operation: FusedOperation
    acc_dtype: str
    along: bool
    arguments: int = 2

    def __str__(self) -> str:
        return f"{self.operation} in {self.acc_dtype}, {'along' if self.along else 'across'} rows"

    @property
    def prepared(self) -> tuple[str, ...]:
        """The names of the buffers that hold what `prepare` gives."""
        size = self.operation.sizes.element if self.operation.prepares else 0
        return tuple(f"prepared_{k}" for k in range(size))

    @property
    def names(self) -> tuple[str, ...]:
        """The operands in memory, then the scalars, then the prepared buffers."""
        fusion = self.operation.fusion
        scalars = fusion.scalars + ("classes",) * fusion.has_classes
        return (*self.operation.operands, *scalars, *self.prepared)

    @property
    def fields(self) -> Fields:
        sizes = self.operation.sizes
        maxima = 2
        stats = maxima + max(sizes.sums, sizes.state)
        return Fields(max=0, sums=maxima, stats=stats, stack=stats + sizes.stats)

    def dtype_of(self, name: str) -> str:
        """Return the type in an operand's view."""
        if self.operation.holds_indices(name):
            return "int64"
        return "float64" if name == "classes" or is_in_float64(name) else self.acc_dtype


class OwnUnit(Protocol):
    """An add-on's unit. Its `repr` is its key in the disk cache, and its `str` is for messages."""

    @property
    def operation(self) -> FusedOperation: ...

    @property
    def acc_dtype(self) -> str: ...

    @property
    def arguments(self) -> int:
        """How many integers its function takes."""

    def __hash__(self) -> int: ...


Unit = Routine | Converter | TileMaths | OwnUnit

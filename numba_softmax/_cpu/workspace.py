"""A *workspace*: the memory that one thread works in, as Python and the compiled code see it.

    Header                      -+
    an Operand for each          |  The call's *description*. Python writes it, and each thread
    the panels' table of Loop    |  gets a copy, in which it also keeps track of where it is.
    the tiles' table of Loop     |
    the arrays and the scalars  -+
    a buffer for each operand       One tile of it, converted to the type of its view.
    the field arrays                The tuples that each row of a panel has, such as its state.
    scratch                         Only for a selection.

There is one *field array* for each field of those tuples, with an element for each row, so that
loops over the rows vectorise. None of this is on the stack, since a caller's thread may have as
little as 128 KiB of that.

Every field of every record here is an int64. Offsets count bytes from the workspace's start.
"""

from typing import NamedTuple

import numpy as np

from .pool_memory import SPACING
from .table import CPU_MAX_COLUMNS

CACHE_LINE = 64
# The elements in a field array: the most rows in a panel, and a cache line of float32 as padding.
# Without the padding, all the field arrays would compete for the same cache sets.
FIELD_LENGTH = CPU_MAX_COLUMNS + CACHE_LINE // 4

# The roles and phases are NumPy integers, because Numba compiles a function again for each Python
# integer constant that is passed to it.

# An operand's *role*: whether it is read or written, and has a value for each row or each element.
# The two that are for rows must come first. PREPARED is a buffer with no array behind it, which
# holds what the operation's `prepare` makes of the input.
ROW_INPUT, ROW_OUTPUT, ELEMENT_INPUT, ELEMENT_OUTPUT, PREPARED = np.arange(5)
# The *phases*, of which the tile maths does one in each call: see `compiled/tile_maths.py`.
PREPARE, REDUCE, COMBINE, FINALIZE, STORE = np.arange(5)
# The driver loop's modes. FULL does all of a panel's work. Panels that are cut into parts take
# three passes: PARTIAL reduces each part, MERGE combines the parts' states, APPLY stores results.
FULL, PARTIAL, MERGE, APPLY = range(4)


class Header(NamedTuple):
    """What the driver loop needs to know of a call, apart from its operands and loops."""

    # `Program.compute` writes these two for each pass.
    mode: int
    part_states: int  # The address of the parts' states, which all threads share. 0 in mode FULL.

    operands: int  # The number of `Operand` records.
    given: int  # The offset of the call's arrays and scalars: an `id` or a float64 for each.
    panel_loop: int  # The offset of the table of `Loop` that finds a panel.
    tile_loop: int  # The offset of the table of `Loop` that finds a tile in a panel.
    fields: int  # The offset of the field arrays.
    scratch: int  # The offset of a selection's scratch memory.
    tile_maths: int  # The address of the `TileMaths` unit.
    copy: int  # The address of the converter that copies states to and from `part_states`.
    acc_itemsize: int  # The bytes in a number of the accumulator type.
    state_size: int  # The number of fields in a state.
    stack: int  # The number of the field array at which the stack of states begins.
    along: int  # Whether the inner loop goes along a row, and not across the rows.
    reduces: int  # Whether rows are reduced. They are not if their states are given as options.
    selects: int  # Whether the operation is a selection, whose one tile holds whole rows.
    stores: int  # Whether there is a result for each element, or for each one that top-k picks.
    # The next three are indices of operands. 0 means none, since operand 0 is the first input.
    k: int  # Top-k's `k`.
    targets: int
    ignore_index: int  # It is 0 too if ignored rows have to be read anyway.
    reads_target: int  # Whether the tile maths needs the element at each row's target.
    length: int  # The elements in a row.
    panels: int  # The number of panels.
    max_rows: int  # The rows in a panel that is full.
    tiles: int  # The number of tiles in a panel.
    parts: int  # The number of parts in a panel.
    part_tiles: int  # The number of tiles in a part.
    first_valid_length: int  # In a causal call, how many elements the very first row sees.
    valid_length_growth: int  # How many more each row of a panel sees than the row before.

    # The driver loop changes the rest as it goes.
    rows: int = 0  # In the current panel.
    valid_length: int = 0  # Of the current panel's first row.
    is_ignored: int = 0  # Whether all the panel's rows are ignored, so that no element is read.
    elements: int = 0  # How many of each row's elements are in the current tile.
    begin: int = 0  # The index in its row of the tile's first element.
    level: int = 0  # The place on the stack of states that the next phase writes to.


class Operand(NamedTuple):
    """One array, scalar or prepared buffer, in the order of `TileMaths.names`."""

    role: int
    is_array: int
    converter: int  # The address of the operand's `Converter` unit, or 0 if it needs none.
    itemsize: int  # Of an element in the operand's view.
    is_direct: int  # Whether the operand's own memory is its view, so that nothing is converted.
    row_stride: int  # The bytes from one of a panel's rows to the next, in the operand's memory.
    element_stride: int  # Likewise from one of a tile's elements to the next in its row.
    buffer: int  # The offset of the operand's buffer.

    # The driver loop changes the rest as it goes.
    panel_address: int = 0  # Where the current panel starts in the operand's memory,
    tile_address: int = 0  # and where the current tile does.
    view_address: int = 0
    view_pitch: int = 0  # The view's stride in the outer loop, in bytes.


class Loop(NamedTuple):
    """One dimension of a `LoopNest`. In a table, each is followed by a stride for each operand."""

    iterations: int
    block_length: int  # The indices in one iteration: 1, unless the dimension is blocked.
    size: int  # The indices in the whole dimension.
    is_blocked: int  # Whether this is the one dimension that lies within a panel or a tile.
    is_last: int  # Whether it ends the table, which goes from the innermost dimension outwards.
    valid_length_growth: int  # How much a row's valid length grows with each index.


HEADER_BYTES = 8 * len(Header._fields)
OPERAND_BYTES = 8 * len(Operand._fields)
LOOP_BYTES = 8 * len(Loop._fields)


class CopyHeader(NamedTuple):
    """The start of the copier's workspace. A `CopyLoop` for each dimension follows it."""

    target: int  # The `id` of the NumPy array that is written,
    source: int  # and of the one that is read.
    dimensions: int  # At least two, innermost first. A task takes a block of the first two.
    memmove: int  # That function's address, if the first dimension is contiguous in both arrays.
    converter: int  # Otherwise, the address of a `Converter`.


class CopyLoop(NamedTuple):
    """One dimension of a copy."""

    size: int
    block_length: int  # The indices in one task.
    target_stride: int
    source_stride: int


class AlignedMemory:
    """Memory for workspaces, aligned so that no other memory shares its first cache line."""

    def __init__(self, size: int) -> None:
        memory = np.empty(size + SPACING, np.uint8)
        aligned = memory[-memory.ctypes.data % SPACING :][:size]
        self.size = size
        self.bytes = aligned.data
        self.address = aligned.ctypes.data

"""The driver loop: taking panels through the tile maths, a tile at a time.

It is compiled once, for all operations and types. It learns the call from the workspace's records,
and reaches the tile maths and the converters through their addresses there. For a whole panel:

    load_panel                        find the panel, and convert its rows' options
    for each tile:
        load_tile                     convert its inputs; phase PREPARE
        phase REDUCE                  its rows' states go on the stack
        push                          phase COMBINE, as often as states can pair up
    finalize                          phase FINALIZE; convert the row outputs
    for each tile:
        load_tile                     again, unless the panel has only one tile
        phase STORE, convert          its results
"""

from functools import partial

from ..workspace import (
    APPLY,
    COMBINE,
    ELEMENT_INPUT,
    ELEMENT_OUTPUT,
    FIELD_LENGTH,
    FINALIZE,
    FULL,
    LOOP_BYTES,
    MERGE,
    PARTIAL,
    PREPARE,
    REDUCE,
    ROW_INPUT,
    ROW_OUTPUT,
    STORE,
)
from .intrinsics import call_c, header_at, loader, loop_at, operand_in
from .jit import jit

WorkspaceAddress = int
load_int64 = loader("int64")
load_float64 = loader("float64")
# The offset of the data pointer in a NumPy array object, which NumPy's C API fixes.
DATA_POINTER = object.__basicsize__
# These are not forced inline. Most are called from several places, and a call costs little beside
# the work on a whole tile.
subroutine = partial(jit, is_inlined=False)


def driver_loop(workspace: WorkspaceAddress, first: int, end: int) -> None:
    """Do the tasks in `range(first, end)`, in the header's mode.

    The tasks are numbered through the first parts of all the panels, then the second, and so on.
    The mode MERGE has only one task for each panel.
    """
    header = header_at(workspace)
    mode = header.mode
    for task in range(first, end):
        part, panel = divmod(task, header.panels)
        load_panel(workspace, panel)
        tiles = range(part * header.part_tiles, min((part + 1) * header.part_tiles, header.tiles))
        is_loaded = False  # Whether the task's only tile is in the views.

        # Get the state of the task's rows to the bottom of the stack.
        if mode == MERGE:
            for n in range(header.parts):
                copy_state(workspace, panel + n * header.panels, to_stack=True)
                push(workspace, n, header.parts)
        elif mode == APPLY:
            copy_state(workspace, panel, to_stack=True)
        elif header.selects:  # A selection reduces its row in the FINALIZE phase.
            load_tile(workspace, 0)
            is_loaded = True
        elif header.reduces and header.is_ignored:
            header.elements = 0  # Reducing no elements gives the state of an empty row.
            run_phase(workspace, REDUCE)
        elif header.reduces:
            for n, tile in enumerate(tiles):
                load_tile(workspace, tile)
                run_phase(workspace, REDUCE)
                push(workspace, n, len(tiles))
            is_loaded = len(tiles) == 1
        header.level = 0

        # Then save that state for a later pass, or compute the outputs from it.
        if mode in (PARTIAL, MERGE):  # A merged state replaces the first part's state.
            copy_state(workspace, task, to_stack=False)
        if mode != PARTIAL:
            finalize(workspace, stores_row_outputs=part == 0 and mode != APPLY)
        if mode in (FULL, APPLY) and header.stores:
            for tile in tiles:
                if not is_loaded:
                    load_tile(workspace, tile)
                run_phase(workspace, STORE)
                convert(workspace, ELEMENT_OUTPUT)


@subroutine
def load_panel(workspace: WorkspaceAddress, panel: int) -> None:
    """Find a panel in every operand, and put its rows' options in the views."""
    header = header_at(workspace)
    for k in range(header.operands):
        operand = operand_in(workspace, k)
        given = workspace + header.given + 8 * k  # A scalar's value, or an array's `id`.
        operand.tile_address = (
            load_int64(load_int64(given, 0) + DATA_POINTER, 0) if operand.is_array else given
        )
    _, rows, growth = advance(workspace, header.panel_loop, panel)
    header.rows = rows
    header.valid_length = header.first_valid_length + growth
    for k in range(header.operands):
        operand = operand_in(workspace, k)
        operand.panel_address = operand.tile_address
    convert(workspace, ROW_INPUT)

    header.is_ignored = header.ignore_index != 0
    if header.ignore_index:
        targets = operand_in(workspace, header.targets).view_address
        ignore_index = load_float64(operand_in(workspace, header.ignore_index).view_address, 0)
        for r in range(rows):
            header.is_ignored &= load_float64(targets, r) == ignore_index


@subroutine
def load_tile(workspace: WorkspaceAddress, tile: int) -> None:
    """Put one of the panel's tiles in the views, and prepare its elements."""
    header = header_at(workspace)
    for k in range(header.operands):
        operand = operand_in(workspace, k)
        operand.tile_address = operand.panel_address
    begin, elements, _ = advance(workspace, header.tile_loop, tile)
    header.begin = begin
    header.elements = elements
    convert(workspace, ELEMENT_INPUT)
    run_phase(workspace, PREPARE)


@subroutine
def push(workspace: WorkspaceAddress, n: int, count: int) -> None:
    """Keep the state that is on top of the stack. It is number `n`, from 0, of `count` states.

    States are combined in pairs, then pairs of pairs, as the digits of a binary counter carry. So
    rounding errors grow only with the logarithm of a row's length. The last push combines all that
    is left, which leaves one state at the bottom of the stack.
    """
    header = header_at(workspace)
    is_last = n == count - 1
    while header.level and (n & 1 or is_last):
        header.level -= 1
        run_phase(workspace, COMBINE)
        n >>= 1
    header.level += 1


@subroutine
def finalize(workspace: WorkspaceAddress, stores_row_outputs: bool) -> None:
    """Turn the state at the bottom of the stack into row stats and row outputs."""
    header = header_at(workspace)
    for k in range(header.operands):
        if header.reads_target and operand_in(workspace, k).role == ELEMENT_INPUT:
            gather_targets(workspace, k)
    run_phase(workspace, FINALIZE)
    if stores_row_outputs:
        convert(workspace, ROW_OUTPUT)


@subroutine
def gather_targets(workspace: WorkspaceAddress, k: int) -> None:
    """Make operand `k`'s view a tile with one element for each row: that at the row's target."""
    header = header_at(workspace)
    operand = operand_in(workspace, k)
    targets = operand_in(workspace, header.targets).view_address
    view = workspace + operand.buffer
    operand.view_address = view
    operand.view_pitch = operand.itemsize
    for r in range(header.rows):
        target = load_float64(targets, r)
        if 0 <= target < header.length and not header.is_ignored:
            offset = r * operand.row_stride + int(target) * operand.element_stride
            source = operand.panel_address + offset
            call_c(operand.converter, (source, 0, 0, view + r * operand.itemsize, 0, 0, 1, 1))


@subroutine
def convert(workspace: WorkspaceAddress, role: int) -> None:
    """Copy the operands that have this `role`: inputs into their views, or outputs out of theirs.

    It also points the views at the current panel or tile: those of all the per-row operands if the
    role is per row, and otherwise those of all the others. So converting the inputs also tells the
    tile maths where to write its outputs.
    """
    header = header_at(workspace)
    per_row = role <= ROW_OUTPUT
    for k in range(header.operands):
        operand = operand_in(workspace, k)
        if (operand.role <= ROW_OUTPUT) != per_row:
            continue
        # The copy has two loops, over the rows and over the elements. Each is a count and a stride.
        rows = header.rows, operand.row_stride
        count = 1 if per_row else header.elements
        if header.k and operand.role == ELEMENT_OUTPUT:  # Top-k stores `k` for each row.
            count = int(load_float64(operand_in(workspace, header.k).view_address, 0))
        elements = count, operand.element_stride
        is_along = header.along != 0 and not per_row
        outer, pitch = rows if is_along else elements
        inner, stride = elements if is_along else rows
        # The two ends of the copy. Each is an address, an outer stride and an inner stride.
        memory = operand.tile_address, pitch, stride
        buffer = workspace + operand.buffer, inner * operand.itemsize, operand.itemsize
        # Ignored rows are not read. Their view is the buffer, whatever that happens to hold, since
        # the tile maths discards what it computes from them.
        is_skipped = operand.role == ELEMENT_INPUT and header.is_ignored != 0
        is_direct = operand.is_direct != 0 and not is_skipped
        operand.view_address, operand.view_pitch, _ = memory if is_direct else buffer
        if operand.role == role and not is_direct and not is_skipped:
            is_input = role in (ROW_INPUT, ELEMENT_INPUT)
            source, target = (memory, buffer) if is_input else (buffer, memory)
            call_c(operand.converter, (*source, *target, outer, inner))


@subroutine
def copy_state(workspace: WorkspaceAddress, task: int, to_stack: bool) -> None:
    """Copy a panel's states between a task's place in `part_states` and the top of the stack."""
    header = header_at(workspace)
    itemsize = header.acc_itemsize
    stack_pitch = FIELD_LENGTH * itemsize
    top_of_stack = header.stack + header.level * header.state_size
    on_stack = workspace + header.fields + top_of_stack * stack_pitch, stack_pitch, itemsize
    saved_pitch = header.max_rows * itemsize
    saved = header.part_states + task * header.state_size * saved_pitch, saved_pitch, itemsize
    source, target = (saved, on_stack) if to_stack else (on_stack, saved)
    call_c(header.copy, (*source, *target, header.state_size, header.rows))


@subroutine
def advance(workspace: WorkspaceAddress, table: int, index: int) -> tuple[int, int, int]:
    """Add to each operand's `tile_address` the offset of iteration `index` of a loop nest.

    `table` is the offset of the nest's `Loop` records. Return the iteration's first index in the
    blocked dimension, how many indices it has there, and how much the valid length has grown.
    """
    operands = header_at(workspace).operands
    address = workspace + table
    begin = length = growth = 0
    while True:
        loop = loop_at(address)
        strides = address + LOOP_BYTES
        index, position = divmod(index, loop.iterations)
        position *= loop.block_length
        if loop.is_blocked:
            begin = position
            length = min(loop.block_length, loop.size - begin)
        growth += position * loop.valid_length_growth
        for k in range(operands):
            operand_in(workspace, k).tile_address += position * load_int64(strides, k)
        if loop.is_last:
            return begin, length, growth
        address = strides + 8 * operands


@jit
def run_phase(workspace: WorkspaceAddress, phase: int) -> None:
    call_c(header_at(workspace).tile_maths, (workspace, phase))

"""Making a call's description: the records at the start of each thread's workspace."""

import struct
from functools import cache
from itertools import chain
from typing import NamedTuple, SupportsInt

from .._options.table import is_per_element
from .._problem.layout import Layout
from .._support.dtypes import SIZES
from .._support.integers import round_up
from . import workspace
from .add_ons import row_selector_of
from .code import address_of
from .pool_memory import SPACING
from .tiling import CpuTiling, LoopNest
from .units import MAX_ROW_OUTPUTS, Converter, TileMaths, Unit
from .workspace import CACHE_LINE, Header, Loop, Operand


class WorkspaceSetup(NamedTuple):
    constants: bytes  # The header after `part_states`, the operands' records, the loop tables.
    workspace_bytes: int


class _OperandKind(NamedTuple):
    """The fields of an operand's record that do not depend on any shape."""

    role: int
    is_array: bool
    converter: Converter
    itemsize: int
    may_be_direct: bool
    per_element: bool


def describe(
    layout: Layout, tiling: CpuTiling, swapped: tuple[bool, ...], *, in_place: bool
) -> WorkspaceSetup:
    operation = layout.operation
    acc_dtype = layout.acc_dtype
    maths = TileMaths(operation, acc_dtype, tiling.along)
    kinds = _operand_kinds(maths, layout.dtypes, swapped, in_place)
    tile_maths = address_of(maths)  # It comes first, so that a message of a compile names it.
    count = len(kinds)
    no_strides = (0,) * (count - len(layout.dtypes))  # For the scalars and the prepared buffers.
    panel_loops = _loop_table(tiling.panels, no_strides)
    tile_loops = _loop_table(tiling.tiles, no_strides)
    panel_loop = workspace.HEADER_BYTES + count * workspace.OPERAND_BYTES
    tile_loop = panel_loop + 8 * len(panel_loops)
    given = tile_loop + 8 * len(tile_loops)
    size = given + 8 * (count + 1)  # The row's length is given even if it is no operand.

    rows = tiling.panels.block_length
    row_strides = tiling.panels.blocked_dimension.strides + no_strides
    element_strides = tiling.tiles.blocked_dimension.strides + no_strides
    operands = []
    used = round_up(size, CACHE_LINE)
    for kind, row_stride, element_stride in zip(kinds, row_strides, element_strides, strict=True):
        role, is_array, converter, itemsize, may_be_direct, per_element = kind
        inner_stride = element_stride if tiling.along and per_element else row_stride
        is_direct = may_be_direct and inner_stride == itemsize
        is_copied = role != workspace.PREPARED and (operation.reads_target or not is_direct)
        convert = address_of(converter) if is_copied else 0
        operands.append(
            Operand(role, is_array, convert, itemsize, is_direct, row_stride, element_stride, used)
        )
        used += round_up(
            rows * (tiling.tiles.block_length if per_element else 1) * itemsize, CACHE_LINE
        )

    stack = maths.fields.stack
    state_size = operation.sizes.state
    stack_depth = tiling.tiles.iterations.bit_length() + 1
    field_bytes = (stack + state_size * stack_depth) * workspace.FIELD_LENGTH * SIZES[acc_dtype]
    selector = row_selector_of(operation)
    scratch_bytes = selector.scratch_bytes(acc_dtype) if selector else 0
    header = Header(
        mode=0,
        part_states=0,
        operands=count,
        given=given,
        panel_loop=panel_loop,
        tile_loop=tile_loop,
        fields=used,
        scratch=used + field_bytes,
        tile_maths=tile_maths,
        copy=address_of(Converter(acc_dtype, acc_dtype)) if tiling.parts > 1 else 0,
        acc_itemsize=SIZES[acc_dtype],
        state_size=state_size,
        stack=stack,
        along=tiling.along,
        reduces=operation.reduces,
        selects=operation.selects,
        stores=not operation.per_row or operation.picks,
        k=maths.names.index("k") if operation.picks else 0,
        targets=maths.names.index("targets") if operation.fusion.has("targets") else 0,
        ignore_index=maths.names.index("ignore_index") if operation.skips_ignored_rows else 0,
        reads_target=operation.reads_target,
        length=layout.length,
        panels=tiling.panels.iterations,
        max_rows=rows,
        tiles=tiling.tiles.iterations,
        parts=tiling.parts,
        part_tiles=tiling.part_tiles,
        first_valid_length=layout.valid_length,
        valid_length_growth=tiling.panels.blocked_dimension.valid_length_growth,
    )
    numbers = (*header[2:], *chain(*operands), *panel_loops, *tile_loops)
    constants = struct.pack(f"{len(numbers)}q", *numbers)
    return WorkspaceSetup(constants, round_up(header.scratch + scratch_bytes, SPACING))


def described_units(layout: Layout, tiling: CpuTiling, swapped: tuple[bool, ...]) -> list[Unit]:
    """Return the units that `describe` may ask for, with any `out` and any number of threads."""
    maths = TileMaths(layout.operation, layout.acc_dtype, tiling.along)
    kinds = _operand_kinds(maths, layout.dtypes, swapped, False)
    converters = [kind.converter for kind in kinds if kind.role != workspace.PREPARED]
    return [maths, *converters, Converter(layout.acc_dtype, layout.acc_dtype)]


@cache
def _operand_kinds(
    maths: TileMaths, dtypes: tuple[str, ...], swapped: tuple[bool, ...], in_place: bool
) -> tuple[_OperandKind, ...]:
    if (outputs := len(maths.operation.row_outputs)) > MAX_ROW_OUTPUTS:
        raise ValueError(
            f"the operation {maths.operation.name!r} has {outputs} row outputs or fields of its "
            f"state, but the CPU path takes at most {MAX_ROW_OUTPUTS}"
        )
    kinds = []
    for k, name in enumerate(maths.names):
        role = int(_role(maths, k))
        is_array = k < len(dtypes)
        dtype = ">" * swapped[k] + dtypes[k] if is_array else "float64"
        view_dtype = maths.dtype_of(name)
        is_input = role in (workspace.ROW_INPUT, workspace.ELEMENT_INPUT)
        converter = Converter(dtype, view_dtype) if is_input else Converter(view_dtype, dtype)
        # A loop that reads and writes the same memory would fall back to one element at a time.
        may_be_direct = dtype == view_dtype and not (in_place and name == "out")
        per_element = role not in (workspace.ROW_INPUT, workspace.ROW_OUTPUT)
        itemsize = SIZES[view_dtype]
        kinds.append(_OperandKind(role, is_array, converter, itemsize, may_be_direct, per_element))
    return tuple(kinds)


def _role(maths: TileMaths, k: int) -> SupportsInt:
    operation = maths.operation
    name = maths.names[k]
    if name in operation.row_outputs:
        return workspace.ELEMENT_OUTPUT if operation.picks else workspace.ROW_OUTPUT
    if name == "out":
        return workspace.ELEMENT_OUTPUT
    if name in maths.prepared:
        return workspace.PREPARED
    per_element = k < len(operation.inputs) or is_per_element(name)
    return workspace.ELEMENT_INPUT if per_element else workspace.ROW_INPUT


def _loop_table(nest: LoopNest, no_strides: tuple[int, ...]) -> list[int]:
    table: list[int] = []
    for n, (dimension, count) in enumerate(zip(nest.dimensions, nest.counts, strict=True)):
        table += Loop(
            iterations=count,
            block_length=nest.block_length if n == nest.blocked else 1,
            size=dimension.size,
            is_blocked=n == nest.blocked,
            is_last=n == len(nest.dimensions) - 1,
            valid_length_growth=dimension.valid_length_growth,
        )
        table += dimension.strides + no_strides
    return table

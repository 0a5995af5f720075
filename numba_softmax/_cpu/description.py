"""Making a call's *description*: the records at the start of each thread's workspace.

`workspace.py` has the map. This file works out all that is the same in every call with one layout.
"""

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

_INT64_BYTES = 8


class WorkspaceSetup(NamedTuple):
    # The description, without the header's first two fields and without the arrays and scalars.
    constants: bytes
    workspace_bytes: int  # For one thread.


class _OperandKind(NamedTuple):
    """The fields of an operand's record that do not depend on any shape."""

    role: int
    is_array: bool
    converter: Converter
    itemsize: int
    may_be_direct: bool  # Whether it can be its own view, if its strides allow that too.
    per_element: bool


def describe(
    layout: Layout, tiling: CpuTiling, swapped: tuple[bool, ...], *, in_place: bool
) -> WorkspaceSetup:
    """Lay out a workspace, and load the units whose addresses go in it."""
    operation = layout.operation
    acc_dtype = layout.acc_dtype
    maths = TileMaths(operation, acc_dtype, tiling.along)
    kinds = _operand_kinds(maths, layout.dtypes, swapped, in_place)
    # Load this unit first, so that if a compile is announced or refused, the message names it.
    tile_maths = address_of(maths)

    # The offsets of the description's sections.
    count = len(kinds)
    no_strides = (0,) * (count - len(layout.dtypes))  # For the scalars and the prepared buffers.
    panel_loops = _loop_table(tiling.panels, no_strides)
    tile_loops = _loop_table(tiling.tiles, no_strides)
    panel_loop = workspace.HEADER_BYTES + count * workspace.OPERAND_BYTES
    tile_loop = panel_loop + _INT64_BYTES * len(panel_loops)
    given = tile_loop + _INT64_BYTES * len(tile_loops)
    # One more scalar, the row's length, is passed even if the operation has no operand for it.
    description_bytes = given + _INT64_BYTES * (count + 1)

    # The operands' records. Each operand gets a buffer, after the description.
    rows = tiling.panels.block_length
    row_strides = tiling.panels.blocked_dimension.strides + no_strides
    element_strides = tiling.tiles.blocked_dimension.strides + no_strides
    operands = []
    used = round_up(description_bytes, CACHE_LINE)
    for kind, row_stride, element_stride in zip(kinds, row_strides, element_strides, strict=True):
        role, is_array, converter, itemsize, may_be_direct, per_element = kind
        inner_stride = element_stride if tiling.along and per_element else row_stride
        is_direct = may_be_direct and inner_stride == itemsize
        # The elements at the targets are gathered by a converter, even from a direct operand.
        is_copied = role != workspace.PREPARED and (operation.reads_target or not is_direct)
        operands.append(
            Operand(
                role=role,
                is_array=is_array,
                converter=address_of(converter) if is_copied else 0,
                itemsize=itemsize,
                is_direct=is_direct,
                row_stride=row_stride,
                element_stride=element_stride,
                buffer=used,
            )
        )
        values_in_a_row = tiling.tiles.block_length if per_element else 1
        used += round_up(rows * values_in_a_row * itemsize, CACHE_LINE)

    # The field arrays. The stack holds at most a state for each bit of the count of tiles, and one
    # more that has just been reduced.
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
        stores=not operation.is_read_only or operation.picks,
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
    """Return one for each of `maths.names`. `dtypes` and `swapped` cover only the arrays."""
    if (outputs := len(maths.operation.row_outputs)) > MAX_ROW_OUTPUTS:
        raise ValueError(
            f"the operation {maths.operation.name!r} has {outputs} row outputs or fields of its "
            f"state, but the CPU path takes at most {MAX_ROW_OUTPUTS}"
        )
    kinds = []
    for k, name in enumerate(maths.names):
        role = int(_role(maths, k))
        is_array = k < len(dtypes)
        dtype = dtypes[k] if is_array else "float64"
        if is_array and swapped[k]:
            dtype = f">{dtype}"
        view_dtype = maths.dtype_of(name)
        is_input = role in (workspace.ROW_INPUT, workspace.ELEMENT_INPUT)
        converter = Converter(dtype, view_dtype) if is_input else Converter(view_dtype, dtype)
        # In place, the result goes through its buffer. A loop that read and wrote the same memory
        # would fail the compiler's check for overlap, and run one element at a time.
        may_be_direct = dtype == view_dtype and not (in_place and name == "out")
        per_element = role not in (workspace.ROW_INPUT, workspace.ROW_OUTPUT)
        kinds.append(
            _OperandKind(
                role=role,
                is_array=is_array,
                converter=converter,
                itemsize=SIZES[view_dtype],
                may_be_direct=may_be_direct,
                per_element=per_element,
            )
        )
    return tuple(kinds)


def _role(maths: TileMaths, k: int) -> SupportsInt:
    operation = maths.operation
    name = maths.names[k]
    if name in operation.row_outputs:  # Top-k has `k` of each for a row, stored like elements.
        return workspace.ELEMENT_OUTPUT if operation.picks else workspace.ROW_OUTPUT
    if name == "out":
        return workspace.ELEMENT_OUTPUT
    if name in maths.prepared:
        return workspace.PREPARED
    per_element = k < len(operation.inputs) or is_per_element(name)
    return workspace.ELEMENT_INPUT if per_element else workspace.ROW_INPUT


def _loop_table(nest: LoopNest, no_strides: tuple[int, ...]) -> list[int]:
    """Return a `Loop` for each dimension, each followed by a stride for every operand."""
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

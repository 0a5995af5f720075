"""Moving a *tile*, many short rows that are contiguous, between global and shared memory.

Each input has a region of shared memory for its tile, and so has the result. A tile's address
modulo 16 is the same in shared memory as in global memory, so all but its ends can be copied in
aligned vectors. Options and row outputs have no tile, and stay in global memory.

A tile can also hold columns, if whole slabs fit in it. A *slab* is the columns that lie side by
side in memory, such as `x[k]` where the middle axis of three is reduced.
"""

from collections.abc import Callable
from functools import cache
from typing import Protocol

from ..._operations.interface import Function
from ..._plan.config import RECIPROCAL_BITS, KernelConfig, Params
from ..._problem.layout import VECTOR_BYTES
from ..._support.dtypes import SIZES
from ..arch import (
    assume_int32,
    call_each,
    copier,
    cuda,
    device,
    is_below,
    pdl_sync,
    unroll,
    with_index,
)
from .indexing import IDLE, offset_of, row_address, shared_region, small_divmod
from .row_options import row_options_reader
from .view import RowView, valid_length_of


class TileCopier(Protocol):
    def __call__(self, params: Params, first_row: int, rows: int, /) -> None:
        """Copy the tile of `rows` rows that starts at `first_row`. The whole block must call it."""


class TileRowViewer(Protocol):
    def __call__(self, params: Params, first_row: int, rows: int, row: int, lane: int) -> RowView:
        """Return one lane's view of a row in shared memory. `row` counts from the tile's start."""


def tile_loader(config: KernelConfig) -> TileCopier:
    """Return the function that starts to copy the inputs' tiles to shared memory.

    It first waits for the stream's previous kernel, so nothing before it may access global memory.
    The tiles can be read after `wait_for_copies` and a barrier.
    """
    return unroll(_tile_copier(config, inward=True), len(config.operation.inputs))


def tile_storer(config: KernelConfig) -> TileCopier:
    """Return the function that copies the result's tile to global memory, if there is one."""
    if config.operation.is_read_only:
        return call_each([])
    return with_index(_tile_copier(config, inward=False), config.operation.out_index)


def tile_row_viewer(config: KernelConfig) -> TileRowViewer:
    tile_addresses = _tile_addresser(config)
    tiled_operands = config.operation.leading_operand + 1  # The inputs, and any result tile.
    is_causal = config.operation.fusion.causal
    stores_elements = not config.operation.is_read_only
    read_options = row_options_reader(config)
    # A tile of columns starts where a slab does, so a column's number in the tile gives its slab.
    # That number is small, and 32 bits are enough for the division.
    has_slabs = config.is_columns and config.kept_rank == 2

    @device
    def origin(operand: int, params: Params, first_row: int, row: int) -> int:
        """Return where a row of the tile starts: in shared memory, if the operand has a tile."""
        kept = params.kept
        strides = kept.strides[operand]
        if operand < tiled_operands:
            first = tile_addresses(operand, params, first_row)[1]
        elif has_slabs:
            first = row_address(operand, params, first_row)
        else:
            return row_address(operand, params, first_row + row)
        if not has_slabs:
            return first + offset_of(row, kept, strides)
        slab_width = kept.shape[0]
        # This shortens the width's 63-bit reciprocal to the kind that `small_divmod` takes.
        reciprocal = (kept.reciprocals[0] >> (63 - RECIPROCAL_BITS)) + 1
        slab, column = small_divmod(row, slab_width, reciprocal)
        return first + column * strides[0] + slab * strides[-1]

    row_addresses = unroll(origin, len(config.dtypes))

    @device
    def row_view(params: Params, first_row: int, rows: int, row: int, lane: int) -> RowView:
        has_row = is_below(row, rows)
        length = assume_int32(params.length)
        if stores_elements:
            length = length if has_row else 0
        else:
            # Nothing is stored for each element, so a group with no row may read row 0 instead. The
            # length is then the same in every round, and its checks move out of the kernel's loop.
            row = row if has_row else 0
        origins = row_addresses(params, first_row, row)
        return RowView(
            origins=origins,
            options=read_options(params, origins, has_row),
            valid_length=valid_length_of(params, first_row + row) if is_causal else 0,
            is_read=True,
            begin=0,
            body_begin=0,
            end=length,
            body_vectors=length,  # In a tile, a vector is one element.
            first_vector=lane,
            stride=0,
            own_fragments=1,
            thread=lane if has_row else IDLE,
        )

    return row_view


@cache
def _tile_addresser(config: KernelConfig) -> Callable[[int, Params, int], tuple[int, int]]:
    """Return the function that says where an operand's tile starts, in global and shared memory."""
    itemsizes = tuple(SIZES[dtype] for dtype in config.dtypes)

    @device
    def tile_addresses(operand: int, params: Params, first_row: int) -> tuple[int, int]:
        in_global = params.addresses[operand] + first_row * params.length * itemsizes[operand]
        return in_global, shared_region(params, operand) + (in_global & (VECTOR_BYTES - 1))

    return tile_addresses


def _tile_copier(config: KernelConfig, *, inward: bool) -> Function:
    """Return `copy(operand, params, first_row, rows)`, which all of a block's threads call."""
    itemsizes = tuple(SIZES[dtype] for dtype in config.dtypes)
    tile_addresses = _tile_addresser(config)
    wait_for_previous_kernel = pdl_sync(config.capability)
    spaces = ("shared", "global") if inward else ("global", "shared")
    copy_vector = copier(*spaces, VECTOR_BYTES, config.capability)
    copy_byte = copier(*spaces, 1, config.capability)

    @device
    def copy(operand: int, params: Params, first_row: int, rows: int) -> None:
        in_global, in_shared = tile_addresses(operand, params, first_row)
        to = in_shared if inward else in_global
        source = in_global if inward else in_shared
        size = rows * params.length * itemsizes[operand]
        head = min(-source & (VECTOR_BYTES - 1), size)  # The bytes before the first aligned vector.
        body = (size - head) & -VECTOR_BYTES  # The bytes in whole vectors.

        offset = head + cuda.threadIdx.x * VECTOR_BYTES
        if inward and operand == 0:  # This is the kernel's first access to global memory.
            wait_for_previous_kernel()
        while assume_int32(offset) < assume_int32(head + body):
            copy_vector(to + offset, source + offset, True)
            offset += cuda.blockDim.x * VECTOR_BYTES
        # The head and the tail have under 32 bytes together, so no thread copies more than a byte.
        offset = cuda.threadIdx.x + (body if cuda.threadIdx.x >= head else 0)
        copy_byte(to + offset, source + offset, offset < size)

    return copy

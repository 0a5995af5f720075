"""Finding the segments of a block's part from the offsets, and viewing a segment as a row.

The *boundaries* of a part are the starts of its spans, and its end. Each part has a *directory* in
scratch memory, which all the rows share. For each boundary, it has the number of the first segment
that starts there or later. So its first and last entries bound the segments that the part owns.

Every offset is clamped to the axis as it is read, so that wrong ones cannot lead out of bounds.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol

from ..._cuda.arch import device, pdl_sync, reader, udivmod, unroll
from ..._cuda.io.indexing import IDLE, Origins, row_address
from ..._cuda.io.row_options import row_options_reader
from ..._cuda.io.view import RowView
from ..._plan.config import KernelConfig, Params
from ..._problem.layout import is_per_element
from ..plan import DIRECTORY_BYTES, DIRECTORY_ENTRY_BYTES, slots_bytes
from ..table import SPANS_PER_PART


class Part(NamedTuple):
    """The stretch of the axis that a block takes, as one lane sees it."""

    origins: Origins  # The address at which the lane's row starts, in each operand.
    has_row: bool  # False for a lane beyond the last row, which only takes part in reductions.
    has_first_row: bool  # Whether row 0 is among the block's rows. That block writes the directory.
    number: int  # Which part of the axis this is, from 0.
    begin: int  # The index of its first element.
    end: int  # The next part's `begin`, which may be past the end of the axis.
    span_length: int
    directory: int  # The address of its directory.
    # The address of the slots of part 0 of the same rows. Those of their other parts follow.
    slots: int


class Segment(NamedTuple):
    number: int  # Its index in the offsets.
    begin: int  # The index of its first element.
    size: int


class SegmentViewer(Protocol):
    def __call__(
        self,
        params: Params,
        part: Part,
        segment: Segment,
        begin: int,
        end: int,
        thread: int,
        takes_it: bool,
    ) -> RowView:
        """Return one thread's view of the elements from `begin` to `end` of a segment.

        The view's row is the segment, so indices count from the segment's start. `thread` is the
        thread's number among those that share it. The view is empty unless the thread `takes_it`.
        """


@cache
def part_finder(config: KernelConfig) -> Callable[[Params, int, int], Part]:
    """Return `find_part(params, block, lane)`. `block` is a block's number in the third launch.

    Neighbouring blocks take the same part of neighbouring rows.

    The call waits for the stream's previous kernel, so nothing before it may access global memory.
    """
    threads_across = config.threads_across
    bytes_per_block = slots_bytes(config)
    row_addresses = unroll(row_address, len(config.dtypes))
    wait_for_previous_kernel = pdl_sync(config.capability)

    @device
    def find_part(params: Params, block: int, lane: int) -> Part:
        wait_for_previous_kernel()
        blocks_across = udivmod(params.rows + threads_across - 1, threads_across)[0]
        number, block_across = udivmod(block, blocks_across)
        row = block_across * threads_across + udivmod(lane, threads_across)[1]
        begin = number * params.part_length
        all_slots = params.scratch + params.parts * DIRECTORY_BYTES
        return Part(
            origins=row_addresses(params, row),
            has_row=row < params.rows,
            has_first_row=block_across == 0,
            number=number,
            begin=begin,
            end=begin + params.part_length,
            span_length=udivmod(params.part_length, SPANS_PER_PART)[0],
            directory=params.scratch + number * DIRECTORY_BYTES,
            slots=all_slots + block_across * params.parts * bytes_per_block,
        )

    return find_part


@device
def directory_address(part: Part, boundary: int) -> int:
    """Return the address of an entry. Span `s` lies between boundaries `s` and `s + 1`."""
    return part.directory + boundary * DIRECTORY_ENTRY_BYTES


_read_number = reader("global", "int64", 1, "int64")


@device
def first_segment_at(part: Part, boundary: int) -> int:
    """Return an entry of the directory, once the first launch has filled it."""
    return _read_number(directory_address(part, boundary), True)[0]


@cache
def slots_addresser(config: KernelConfig) -> Callable[[Part, int], int]:
    """Return `slots_of(part, number)`: the address of the slots of that part of the same rows."""
    bytes_per_block = slots_bytes(config)
    return device(lambda part, number: part.slots + number * bytes_per_block)


def segment_searcher(config: KernelConfig) -> Callable[[Params, int], int]:
    """Return `first_segment_from(params, index)`, a binary search of the offsets.

    It gives the number of the first segment that starts at `index` or later.
    """
    read_offset = offset_reader(config)

    @device
    def first_segment_from(params: Params, index: int) -> int:
        low = 0
        high = params.segments
        while low < high:
            middle = (low + high) >> 1
            if read_offset(params, middle, True) < index:
                low = middle + 1
            else:
                high = middle
        return low

    return first_segment_from


@cache
def segment_finder(config: KernelConfig) -> Callable[[Params, int, bool], Segment]:
    """Return `find_segment(params, number, exists)`. Unless it `exists`, a segment is empty."""
    read_offset = offset_reader(config)

    @device
    def find_segment(params: Params, number: int, exists: bool) -> Segment:
        begin = read_offset(params, number, exists)
        return Segment(number, begin, max(read_offset(params, number + 1, exists) - begin, 0))

    return find_segment


@device
def piece_of(segment: Segment, part: Part) -> tuple[int, int]:
    """Return `(begin, end)` of the segment's piece in a part, counted from the segment's start."""
    return max(part.begin - segment.begin, 0), min(part.end - segment.begin, segment.size)


def segment_viewer(config: KernelConfig, warps: int = 1) -> SegmentViewer:
    """Return `view_of`, for a segment that the config's lanes in each of `warps` warps share."""
    lanes = config.lanes_per_row
    vectors = config.vectors
    stride = warps * lanes * vectors
    read_options = row_options_reader(config)
    operands = range(len(config.dtypes))
    goes_by_elements = tuple(is_per_element(config.operation, operand) for operand in operands)
    follows_order = tuple(map(config.operation.follows_order, config.operation.operands))

    @device
    def origin(operand: int, params: Params, part: Part, segment: Segment) -> int:
        """Return the address of the segment's first element, or of its one value, in an operand."""
        if follows_order[operand]:  # The positions in `order` count from the start of the axis.
            return part.origins[operand]
        index = segment.begin if goes_by_elements[operand] else segment.number
        return part.origins[operand] + index * params.reduced.strides[operand][0]

    origins_of = unroll(origin, len(operands))

    @device
    def view_of(
        params: Params,
        part: Part,
        segment: Segment,
        begin: int,
        end: int,
        thread: int,
        takes_it: bool,
    ) -> RowView:
        has_row = part.has_row & takes_it
        origins = origins_of(params, part, segment)
        size = max(end - begin, 0) if has_row else 0
        warp, lane = udivmod(thread, lanes)
        first_vector = warp * lanes * vectors + lane
        return RowView(
            origins=origins,
            options=read_options(params, origins, has_row),
            valid_length=0,
            is_read=True,
            begin=begin,
            body_begin=begin,
            end=begin + size,
            body_vectors=size,  # Of one element each.
            first_vector=first_vector,
            stride=stride,
            own_fragments=udivmod(size - first_vector + stride - 1, stride)[0],
            thread=thread if has_row else IDLE,
        )

    return view_of


@cache
def offset_reader(
    config: KernelConfig, *, clamped: bool = True
) -> Callable[[Params, int, bool], int]:
    """Return `read_offset(params, number, exists)`, which gives 0 unless the offset `exists`."""
    operand = config.operation.operands.index("offsets")
    read = reader("global", config.dtypes[operand], 1, "int64")

    @device
    def read_offset(params: Params, number: int, exists: bool) -> int:
        address = params.addresses[operand] + number * params.reduced.strides[operand][0]
        offset = read(address, exists)[0]
        return int(min(max(offset, 0), params.length) if clamped else offset)

    return read_offset

"""The two launches before `ragged.py`'s. In both, a warp takes what will be a block's part.

The first fills the part's directory, and reduces the part's *pieces* of the segments that are
longer than a part. There are at most two: of one that started earlier, and of the last of its own.
In the second, the part in which a long segment starts combines all of its pieces.

The first launch also writes NaN where the offsets do not cover the axis: see `io/uncovered.py`.
"""

import math

from ..._cuda.arch import cuda, device, no_unroll, reader, udivmod, writer
from ..._cuda.columns import Columns
from ..._cuda.operation import operation_for
from ..._cuda.reduce.buffer import slot_reader, slot_writer
from ..._cuda.reduce.warp import FULL_MASK, warp_reduce
from ..._cuda.storage import streamed
from ..._operations.interface import Function, State
from ..._plan.config import WARP, KernelConfig, Params
from ..._plan.table import FIRST_CHAIN_LENGTH
from ..._support.dtypes import DTYPES
from ..plan import SLOTS_PER_PART
from ..table import SPANS_PER_PART
from .segments import (
    Part,
    Segment,
    directory_address,
    first_segment_at,
    offset_reader,
    part_finder,
    piece_of,
    segment_finder,
    segment_searcher,
    segment_viewer,
    slots_addresser,
)

# A part's slots: for each of the two pieces, and for the whole of the segment that starts in it.
EARLIER_PIECE, OWN_PIECE, OWN_WHOLE = range(SLOTS_PER_PART)


def pieces_kernel(config: KernelConfig) -> Function:
    find_part = part_finder(config)
    first_segment_from = segment_searcher(config)
    write_number = writer("global", "int64", 1, "int64", config.capability)
    find_segment = segment_finder(config)
    spoil_uncovered = uncovered_spoiler(config)
    reduce_piece_if_long = _piece_reducer(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        warp, lane = udivmod(cuda.grid(1), WARP)
        part = find_part(params, warp, lane)
        if part.number >= params.parts:
            return
        boundary = min(lane, SPANS_PER_PART)
        number = first_segment_from(params, part.begin + boundary * part.span_length)
        first = cuda.shfl_sync(FULL_MASK, number, 0)
        end = cuda.shfl_sync(FULL_MASK, number, SPANS_PER_PART)
        is_finished = spoil_uncovered(params, part, first, end, lane)
        entry = 0 if is_finished else number  # A directory of zeros lists no segment.
        writes_entry = part.has_first_row & (lane == boundary)
        write_number(directory_address(part, boundary), writes_entry, (entry,))

        earlier = find_segment(params, first - 1, first > 0)
        own = find_segment(params, end - 1, end > first)
        reduce_piece_if_long(params, part, earlier, lane, EARLIER_PIECE)
        reduce_piece_if_long(params, part, own, lane, OWN_PIECE)

    return kernel


def merge_kernel(config: KernelConfig) -> Function:
    find_part = part_finder(config)
    find_segment = segment_finder(config)
    merge_pieces = _piece_merger(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        warp, lane = udivmod(cuda.grid(1), WARP)
        part = find_part(params, warp, lane)
        if part.number >= params.parts:
            return
        end = first_segment_at(part, SPANS_PER_PART)
        own = find_segment(params, end - 1, end > first_segment_at(part, 0))
        if own.size > params.part_length:
            merge_pieces(params, part, own, lane)

    return kernel


def long_state_reader(config: KernelConfig) -> Function:
    """Return `read(params, part, segment)`, for a later launch: a whole long segment's state."""
    slots_of = slots_addresser(config)
    read_slot = slot_reader("global", operation_for(config).reduction, Columns.of(config))

    @device
    def read(params: Params, part: Part, segment: Segment) -> State:
        owner = udivmod(segment.begin, params.part_length)[0]
        return read_slot(slots_of(part, owner), OWN_WHOLE, SLOTS_PER_PART)

    return read


def _piece_reducer(config: KernelConfig) -> Function:
    reduction = operation_for(config).reduction
    threads_across = config.threads_across
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    view_of = segment_viewer(config)
    load_and_reduce = streamed(config).load_and_reduce
    reduce = warp_reduce(reduction, config.lanes_per_row, Columns.of(config))
    slots_of = slots_addresser(config)
    write_slot = slot_writer("global", reduction, Columns.of(config))

    @device
    def reduce_if_long(params: Params, part: Part, segment: Segment, lane: int, slot: int) -> None:
        if segment.size > params.part_length:
            along = udivmod(lane, threads_across)[0]
            begin, end = piece_of(segment, part)
            view = view_of(params, part, segment, begin, end, along, True)
            values = cuda.local.array(fragment_shape, acc_dtype)
            state = reduce(load_and_reduce(params, view, values), view.options)
            write_slot(slots_of(part, part.number), slot, state, along == 0)

    return reduce_if_long


def _piece_merger(config: KernelConfig) -> Function:
    """The lanes take the pieces in turn. They combine them in growing runs, as `online.py` does."""
    reduction = operation_for(config).reduction
    identity = reduction.identity
    combine = reduction.combine
    threads_across = config.threads_across
    lanes = config.lanes_per_row
    view_of = segment_viewer(config)
    reduce = warp_reduce(reduction, lanes, Columns.of(config))
    slots_of = slots_addresser(config)
    read_slot = slot_reader("global", reduction, Columns.of(config))
    write_slot = slot_writer("global", reduction, Columns.of(config))

    @device
    def merge_pieces(params: Params, part: Part, segment: Segment, lane: int) -> None:
        along = udivmod(lane, threads_across)[0]
        options = view_of(params, part, segment, 0, segment.size, along, True).options
        end = udivmod(segment.begin + segment.size - 1, params.part_length)[0] + 1
        state: State = identity
        first = part.number + along
        run = FIRST_CHAIN_LENGTH
        while first < end:
            of_run = identity
            for number in range(first, min(first + run * lanes, end), lanes):
                slot = OWN_PIECE if number == part.number else EARLIER_PIECE
                of_piece = read_slot(slots_of(part, number), slot, SLOTS_PER_PART)
                of_run = combine(of_run, of_piece, options)
            state = combine(state, of_run, options)
            first += run * lanes
            run += 1
        write_slot(slots_of(part, part.number), OWN_WHOLE, reduce(state, options), along == 0)

    return merge_pieces


# ---- Writing NaN where a ragged call's offsets do not go from 0 to the length of the axis.
#
# On the host that is an error, but on a GPU a check would have to wait. It happens when `groups_of`
# is given an id outside its `count`, which sorts before the first segment or after the last.


def uncovered_spoiler(config: KernelConfig) -> Function:
    """Return `spoil(params, part, first, end, lane)`, which a whole warp calls.

    `first` and `end` bound the numbers of the segments that start in the part. The call returns
    whether it has written all the results of those segments.

    Where each element has a result, only the elements in no segment get NaN. Where each segment has
    one, they all get NaN, since any of them may be the one that lacks an element.
    """
    per_row = config.operation.per_row
    threads_across = config.threads_across
    read_offset = offset_reader(config, clamped=False)
    write_nans = _nan_writer(config)

    @device
    def spoil(params: Params, part: Part, first: int, end: int, lane: int) -> bool:
        covered_begin = read_offset(params, 0, True)
        covered_end = read_offset(params, params.segments, True)
        if (covered_begin == 0) & (covered_end == params.length):
            return False
        along = udivmod(lane, threads_across)[0]
        if per_row:
            write_nans(params, part, first + along, end, 0, 0)
        else:
            part_end = min(part.end, params.length)
            write_nans(params, part, part.begin + along, part_end, covered_begin, covered_end)
        return per_row

    return spoil


def _nan_writer(config: KernelConfig) -> Function:
    """Return `write_nans(params, part, index, end, skip_begin, skip_end)`, for one lane's row."""
    operation = config.operation
    out = operation.out_index
    lanes = config.lanes_per_row
    nan = DTYPES[config.acc_dtype].type(math.nan)
    write = writer("global", config.dtypes[out], 1, config.acc_dtype, config.capability)
    position_of = _position_reader(config)

    @device
    def write_nans(
        params: Params, part: Part, index: int, end: int, skip_begin: int, skip_end: int
    ) -> None:
        while index < end:
            no_unroll()
            offset = position_of(params, index) * params.reduced.strides[out][0]
            is_skipped = (skip_begin <= index) & (index < skip_end)
            write(part.origins[out] + offset, part.has_row & (not is_skipped), (nan,))
            index += lanes

    return write_nans


def _position_reader(config: KernelConfig) -> Function:
    """Return `position_of(params, index)`: where along the axis the result of `index` lies."""
    if not config.operation.follows_order("out"):
        return device(lambda params, index: index)
    order = config.operation.operands.index("order")
    read = reader("global", config.dtypes[order], 1, "int64")

    @device
    def position_of(params: Params, index: int) -> int:
        address = params.addresses[order] + index * params.reduced.strides[order][0]
        return int(min(max(read(address, True)[0], 0), params.length - 1))

    return position_of

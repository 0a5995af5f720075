"""The two launches before the one in `ragged.py`. In both, a warp takes one part of the axis.

A segment is *long* if it is longer than a part, and its *piece* in a part is the elements that it
has there. A part has at most two such pieces: one of a segment that started in an earlier part, and
one of the last segment that starts in the part itself.

    first launch     Fill the part's directory, and store the state of each of those pieces.
                     Also write NaN where the offsets do not cover the axis.
    second launch    If a long segment starts in the part, combine the states of all its pieces.
"""

import math
from collections.abc import Callable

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

# A part's three slots hold the states of its two pieces, and the state of the whole long segment
# that starts in it.
EARLIER_PIECE, OWN_PIECE, OWN_WHOLE = range(SLOTS_PER_PART)


def pieces_kernel(config: KernelConfig) -> Function:
    """The first launch."""
    find_part = part_finder(config)
    first_segment_from = segment_searcher(config)
    write_number = writer("global", "int64", 1, "int64", config.capability)
    find_segment = segment_finder(config)
    write_nan_if_uncovered = _uncovered_nan_writer(config)
    reduce_piece_if_long = _piece_reducer(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        warp, lane = udivmod(cuda.grid(1), WARP)
        part = find_part(params, warp, lane)
        if part.number >= params.parts:
            return
        boundary = min(lane, SPANS_PER_PART)  # Each of the first lanes searches for one entry.
        number = first_segment_from(params, part.begin + boundary * part.span_length)
        # The part owns the segments from `first` up to `end`.
        first = cuda.shfl_sync(FULL_MASK, number, 0)
        end = cuda.shfl_sync(FULL_MASK, number, SPANS_PER_PART)
        is_finished = write_nan_if_uncovered(params, part, first, end, lane)
        # A directory of zeros lists no segment, so the third launch leaves the NaNs alone.
        entry = 0 if is_finished else number
        writes_entry = part.has_first_row & (lane == boundary)
        write_number(directory_address(part, boundary), writes_entry, (entry,))

        earlier = find_segment(params, first - 1, first > 0)
        own = find_segment(params, end - 1, end > first)
        reduce_piece_if_long(params, part, earlier, lane, EARLIER_PIECE)
        reduce_piece_if_long(params, part, own, lane, OWN_PIECE)

    return kernel


def merge_kernel(config: KernelConfig) -> Function:
    """The second launch."""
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


def long_state_reader(config: KernelConfig) -> Callable[[Params, Part, Segment], State]:
    """Return `read(params, part, segment)`, which gives the third launch a long segment's state."""
    slots_of = slots_addresser(config)
    read_slot = slot_reader("global", operation_for(config).reduction, Columns.of(config))

    @device
    def read(params: Params, part: Part, segment: Segment) -> State:
        owner = udivmod(segment.begin, params.part_length)[0]
        return read_slot(slots_of(part, owner), OWN_WHOLE, SLOTS_PER_PART)

    return read


def _piece_reducer(config: KernelConfig) -> Callable[[Params, Part, Segment, int, int], None]:
    """Return `reduce_if_long(params, part, segment, lane, slot)`, which stores a piece's state."""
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


def _piece_merger(config: KernelConfig) -> Callable[[Params, Part, Segment, int], None]:
    """Return `merge_pieces(params, part, segment, lane)`, which stores a long segment's state.

    The lanes take the pieces in turn. To limit the rounding error, a lane combines its pieces in
    chains, each longer than the last, and then the chains' states. The online kernel does the same.
    """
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
        # The segment has a piece in each part from this one up to `end`.
        end = udivmod(segment.begin + segment.size - 1, params.part_length)[0] + 1
        state: State = identity
        first = part.number + along
        chain_length = FIRST_CHAIN_LENGTH
        while first < end:
            of_chain = identity
            for number in range(first, min(first + chain_length * lanes, end), lanes):
                slot = OWN_PIECE if number == part.number else EARLIER_PIECE
                of_piece = read_slot(slots_of(part, number), slot, SLOTS_PER_PART)
                of_chain = combine(of_chain, of_piece, options)
            state = combine(state, of_chain, options)
            first += chain_length * lanes
            chain_length += 1
        write_slot(slots_of(part, part.number), OWN_WHOLE, reduce(state, options), along == 0)

    return merge_pieces


# ---- Offsets that do not go from 0 to the length of the axis
#
# For arrays on the host that is an error. On a GPU the check would have to wait, so the results get
# NaN instead. It happens when `groups_of` is given an id outside its `count`: that element sorts
# before the first segment or after the last.


def _uncovered_nan_writer(config: KernelConfig) -> Callable[[Params, Part, int, int, int], bool]:
    """Return `write_nan_if_uncovered(params, part, first, end, lane)`, which a whole warp calls.

    The part owns the segments from `first` up to `end`. The call returns whether it has written all
    the results of those segments.

    If each element has a result, only the elements that are in no segment get NaN. If each segment
    has one, they all get NaN, since any of them may be the one that lacks an element.
    """
    per_segment = config.operation.is_read_only
    threads_across = config.threads_across
    read_offset = offset_reader(config, clamped=False)
    write_nans = _nan_writer(config)

    @device
    def write_nan_if_uncovered(params: Params, part: Part, first: int, end: int, lane: int) -> bool:
        covered_begin = read_offset(params, 0, True)
        covered_end = read_offset(params, params.segments, True)
        if (covered_begin == 0) & (covered_end == params.length):
            return False
        along = udivmod(lane, threads_across)[0]
        if per_segment:
            write_nans(params, part, first + along, end, 0, 0)
        else:
            part_end = min(part.end, params.length)
            write_nans(params, part, part.begin + along, part_end, covered_begin, covered_end)
        return per_segment

    return write_nan_if_uncovered


def _nan_writer(config: KernelConfig) -> Callable[[Params, Part, int, int, int, int], None]:
    """Return `write_nans(params, part, index, end, skip_begin, skip_end)`.

    Each lane starts at its own `index`. Together the lanes write NaN to their rows' results up to
    `end`, except for those from `skip_begin` up to `skip_end`.
    """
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


def _position_reader(config: KernelConfig) -> Callable[[Params, int], int]:
    """Return `position_of(params, index)`: where along the axis the result for `index` lies.

    That is `order[index]` if the results follow `order`, clamped to the axis, and else `index`.
    """
    if not config.operation.follows_order("out"):
        return device(lambda params, index: index)
    order = config.operation.operands.index("order")
    read = reader("global", config.dtypes[order], 1, "int64")

    @device
    def position_of(params: Params, index: int) -> int:
        address = params.addresses[order] + index * params.reduced.strides[order][0]
        return int(min(max(read(address, True)[0], 0), params.length - 1))

    return position_of

"""The main kernel for segments, the ragged groups of `segment_softmax`. It is the third launch.

Segments differ in size, so the blocks share out the elements and not the segments. Each block takes
an equal *part* of the axis, and owns the segments that start in it. A part is cut into equal
*spans*, as many as the block has warps:

    parts      | block 0                           | block 1
    spans      |                 |                 |                 |
    segments   |a |b|c    |d                   |e|f                                   |g

A segment is reduced as any row is, by as many threads as suit its size:

    tiny, like `b`               one lane, with 32 segments side by side in the warp
    short, up to a few dozen     a few lanes
    up to a span                 a whole warp
    up to a part, like `d`       the whole block that owns it, even where it reaches into the next
    long, like `f`               every block whose part it covers, each taking its own *piece*

Two earlier launches, in `long_segments.py`, find each part's segments and reduce the long ones. So
no block waits for another, and the order of every sum is fixed.

With the option `order`, from `groups_of`, the axis in the picture is that of the sorted elements.
Each access looks up in `order` where its element really lies.

Where neighbours in memory belong to different rows, a warp takes several rows side by side, as the
strided kernel does. Fewer of its lanes then lie along the axis, and it takes fewer segments at
once. In the code, `along` is a lane's number along the axis, and `across` says which row it has.
"""

from collections.abc import Callable

from ..._cuda.arch import cuda, device, udivmod
from ..._cuda.columns import Columns
from ..._cuda.operation import operation_for
from ..._cuda.reduce.block import block_reduce
from ..._cuda.reduce.buffer import shared_buffers
from ..._cuda.reduce.warp import FULL_MASK, warp_reduce
from ..._cuda.storage import row_storage
from ..._operations.interface import Function
from ..._plan.config import WARP, KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..plan import tiny_and_short_configs
from ..table import SPANS_PER_PART
from .long_segments import long_state_reader
from .segments import (
    Part,
    Segment,
    first_segment_at,
    part_finder,
    piece_of,
    segment_finder,
    segment_viewer,
)


def ragged_kernel(config: KernelConfig) -> Function:
    find_part = part_finder(config)
    do_block_segments = _block_segments(config)
    do_warp_segments = _warp_segments(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        warp, lane = udivmod(cuda.threadIdx.x, WARP)
        part = find_part(params, cuda.blockIdx.x, lane)
        do_block_segments(params, part, lane)
        do_warp_segments(params, part, warp, lane)

    return kernel


def _block_segments(config: KernelConfig) -> Callable[[Params, Part, int], None]:
    """Return `do_block_segments(params, part, lane)`, for the segments that are longer than a span.

    Such a segment must cross a boundary between spans, and is then the last to start before that
    boundary. So lane `b` looks at the last segment before boundary `b`, and a ballot collects those
    that are long enough. Every warp does this for itself, and finds the same segments.
    """
    threads_across = config.threads_across
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    find_segment = segment_finder(config)
    view_of = segment_viewer(config, warps=SPANS_PER_PART)
    load_and_reduce, finalize_and_store = row_storage(config)
    reduce = block_reduce(operation_for(config).reduction, Columns.of(config))
    read_long_state = long_state_reader(config)

    @device
    def is_for_block(params: Params, part: Part, segment: Segment, boundary: int) -> bool:
        if boundary == 0:
            # It started in an earlier part. That part's block takes all of it, unless it is long.
            return segment.size > params.part_length and segment.begin + segment.size > part.begin
        # A segment may cross several boundaries, and must be taken only once.
        is_first_crossing = segment.begin >= part.begin + (boundary - 1) * part.span_length
        return is_first_crossing and segment.size > part.span_length

    @device
    def do_block_segments(params: Params, part: Part, lane: int) -> None:
        thread = udivmod(cuda.threadIdx.x, threads_across)[0]
        values = cuda.local.array(fragment_shape, acc_dtype)
        number = first_segment_at(part, min(lane, SPANS_PER_PART)) - 1
        last_before = find_segment(params, number, (lane <= SPANS_PER_PART) & (number >= 0))
        waiting = _lanes_where(is_for_block(params, part, last_before, lane))
        call_index = 0  # It counts the block's reductions.
        while waiting:
            segment = find_segment(params, first_segment_at(part, cuda.ffs(waiting) - 1) - 1, True)
            waiting = _without_lowest(waiting)
            is_long = segment.size > params.part_length
            begin, end = piece_of(segment, part) if is_long else (0, segment.size)
            view = view_of(params, part, segment, begin, end, thread, True)
            if is_long:
                state = read_long_state(params, part, segment)
            else:
                state = load_and_reduce(params, view, values)
                state = reduce(state, view.options, shared_buffers(params), call_index)
                call_index += 1
            finalize_and_store(params, view, values, state, state)

    return do_block_segments


def _warp_segments(config: KernelConfig) -> Callable[[Params, Part, int, int], None]:
    """Return `do_warp_segments(params, part, warp, lane)`, for the part's other segments.

    The warps take *batches* of them in turn. A batch has one segment for each lane along the axis.
    Each lane looks up the size of its segment, and ballots then tell the whole warp which segments
    are tiny, which are short, and which need all its lanes.
    """
    threads_across = config.threads_across
    batch_size = config.lanes_per_row
    tiny_config, short_config = tiny_and_short_configs(config)
    # With many rows side by side, a short segment has one lane too, so tiny ones need no code.
    has_tiny = tiny_config != short_config
    max_tiny_size = tiny_config.vectors
    max_short_size = short_config.lanes_per_row * short_config.vectors
    short_at_once = batch_size // short_config.lanes_per_row
    find_segment = segment_finder(config)
    do_tiny = _segment_in_lanes(tiny_config)
    do_short = _chosen_segments(short_config, batch_size)
    do_in_whole_warp = _chosen_segments(config, batch_size)

    @device
    def do_warp_segments(params: Params, part: Part, warp: int, lane: int) -> None:
        along, across = udivmod(lane, threads_across)
        first = first_segment_at(part, 0) + warp * batch_size
        end = first_segment_at(part, SPANS_PER_PART)
        while first < end:
            segment = find_segment(params, first + along, first + along < end)
            is_for_warp = (segment.number < end) & (segment.size <= part.span_length)
            is_tiny = is_for_warp & (segment.size <= max_tiny_size)
            waiting = _lanes_where(is_for_warp & (across == 0))
            short = _lanes_where(segment.size <= max_short_size)
            tiny = _lanes_where(is_tiny & (across == 0))
            # A few tiny segments are not worth a pass of their own, and go with the short ones.
            if has_tiny and cuda.popc(tiny) >= short_at_once:
                do_tiny(params, part, segment, 0, is_tiny)
                waiting &= ~tiny
            do_short(params, part, first, waiting & short, along)
            do_in_whole_warp(params, part, first, waiting & ~short, along)
            first += SPANS_PER_PART * batch_size

    return do_warp_segments


def _chosen_segments(
    config: KernelConfig, batch_size: int
) -> Callable[[Params, Part, int, int, int], None]:
    """Return `do_chosen(params, part, first, waiting, along)`, for some segments of a batch.

    `first` is the number of the batch's first segment, and `waiting` is a ballot of the lanes whose
    segments are to be done. The warp splits into groups of the config's lanes, and in each round
    every group takes one of those segments.
    """
    threads_across = config.threads_across
    lanes = config.lanes_per_row
    groups = batch_size // lanes
    find_segment = segment_finder(config)
    do_segment = _segment_in_lanes(config)

    @device
    def do_chosen(params: Params, part: Part, first: int, waiting: int, along: int) -> None:
        own_group, thread = udivmod(along, lanes)
        while waiting:
            own = waiting  # After the loop, its lowest bit is that of this group's segment.
            for group in range(groups):
                own = waiting if group == own_group else own
                waiting = _without_lowest(waiting)
            number = first + udivmod(max(cuda.ffs(own) - 1, 0), threads_across)[0]
            do_segment(params, part, find_segment(params, number, own != 0), thread, own != 0)

    return do_chosen


def _segment_in_lanes(config: KernelConfig) -> Callable[[Params, Part, Segment, int, bool], None]:
    """Return `do_segment(params, part, segment, thread, takes_it)`, for a group of a warp's lanes.

    `thread` is the lane's number in its group. The whole warp must call it, for the shuffles' sake.
    A group that has no segment passes `takes_it` as false.
    """
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    view_of = segment_viewer(config)
    load_and_reduce, finalize_and_store = row_storage(config)
    reduce = warp_reduce(operation_for(config).reduction, config.lanes_per_row, Columns.of(config))

    @device
    def do_segment(
        params: Params, part: Part, segment: Segment, thread: int, takes_it: bool
    ) -> None:
        view = view_of(params, part, segment, 0, segment.size, thread, takes_it)
        values = cuda.local.array(fragment_shape, acc_dtype)
        thread_state = load_and_reduce(params, view, values)
        finalize_and_store(params, view, values, thread_state, reduce(thread_state, view.options))

    return do_segment


@device
def _lanes_where(condition: bool) -> int:
    """Return a ballot: bit `i` says whether the condition is true in lane `i`."""
    # Numba's result is signed, so without the mask lane 31 would set all the higher bits as well.
    return cuda.ballot_sync(FULL_MASK, condition) & FULL_MASK


@device
def _without_lowest(bits: int) -> int:
    """Clear the lowest bit that is set."""
    return bits & (bits - 1)

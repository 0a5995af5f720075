"""Segments: the ragged groups of `segment_softmax`. Blocks share out elements, and not segments.

Each block takes one part of the axis, and each of its warps one *span* of that. A warp owns the
segments that start in its span:

    parts      | block 0                           | block 1
    spans      | warp 0          | warp 1          | warp 0          | warp 1
    segments   |a |b|c    |d                   |e|f                                   |g

A segment is a row like any other, and gets as many threads as suit its size:

    up to a few dozen elements   a few lanes, with several segments side by side in the warp
    up to a span                 the whole warp
    up to a part, like `d`       the whole block
    longer, like `f`             every block whose part it covers

Two earlier launches, in `long_segments.py`, find each span's segments and reduce the long ones. So
no block waits for another, and the order of every sum is fixed.

Where neighbours in memory belong to different rows, a warp takes several rows side by side, as in
`strided.py`. Then fewer of its lanes lie along the axis.
"""

from ..._operations.interface import Function
from ..._plan.config import WARP, KernelConfig, Params
from ..._plan.ragged import for_short_segments
from ..._plan.table import SPANS_PER_PART
from ..._support.dtypes import DTYPES
from ..arch import cuda, device, pdl_sync, udivmod
from ..columns import Columns
from ..io.segments import (
    Part,
    Segment,
    directory_reader,
    part_finder,
    piece_of,
    segment_finder,
    segment_viewer,
)
from ..operation import operation_for
from ..reduce.block import block_reduce
from ..reduce.buffer import shared_buffers
from ..reduce.warp import FULL_MASK, warp_reduce
from .long_segments import long_state_reader
from .storage import row_storage


def ragged_kernel(config: KernelConfig) -> Function:
    wait_for_previous_kernel = pdl_sync(config.capability)
    find_part = part_finder(config)
    do_block_segments = _block_segments(config)
    do_warp_segments = _warp_segments(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        wait_for_previous_kernel()
        span, lane = udivmod(cuda.threadIdx.x, WARP)
        part = find_part(params, cuda.blockIdx.x, lane)
        do_block_segments(params, part, lane)
        do_warp_segments(params, part, span, lane)

    return kernel


def _block_segments(config: KernelConfig) -> Function:
    """Return the function for the segments that are longer than a span.

    Each of those crosses a boundary between spans, so a lane looks at each boundary. All the warps
    do that, and find the same segments.
    """
    threads_across = config.threads_across
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    first_segment_at = directory_reader(config)
    find_segment = segment_finder(config)
    view_of = segment_viewer(config, warps=SPANS_PER_PART)
    load_and_reduce, finalize_and_store = row_storage(config)
    reduce = block_reduce(operation_for(config).reduction, Columns.of(config))
    read_long_state = long_state_reader(config)

    @device
    def is_for_block(params: Params, part: Part, segment: Segment, boundary: int) -> bool:
        if boundary == 0:  # It started in an earlier part, whose block takes it unless it is long.
            return segment.size > params.part_length and segment.begin + segment.size > part.begin
        span_length = udivmod(params.part_length, SPANS_PER_PART)[0]
        is_first_crossing = segment.begin >= part.begin + (boundary - 1) * span_length
        return is_first_crossing and segment.size > span_length

    @device
    def do_block_segments(params: Params, part: Part, lane: int) -> None:
        thread = udivmod(cuda.threadIdx.x, threads_across)[0]
        values = cuda.local.array(fragment_shape, acc_dtype)
        number = first_segment_at(part, min(lane, SPANS_PER_PART)) - 1
        crossing = find_segment(params, number, (lane <= SPANS_PER_PART) & (number >= 0))
        waiting = _lanes_where(is_for_block(params, part, crossing, lane))
        reductions = 0
        while waiting:
            segment = find_segment(params, first_segment_at(part, cuda.ffs(waiting) - 1) - 1, True)
            waiting &= waiting - 1
            is_long = segment.size > params.part_length
            begin, end = piece_of(segment, part) if is_long else (0, segment.size)
            view = view_of(params, part, segment, begin, end, thread, True)
            if is_long:
                state = read_long_state(params, part, segment)
            else:
                state = load_and_reduce(params, view, values)
                state = reduce(state, view.options, shared_buffers(params), reductions)
                reductions += 1
            finalize_and_store(params, view, values, state, state)

    return do_block_segments


def _warp_segments(config: KernelConfig) -> Function:
    """Return the function for the segments that a warp owns, and that are at most a span long."""
    threads_across = config.threads_across
    short_config = for_short_segments(config)
    short_lanes = short_config.lanes_per_row
    max_short_size = short_lanes * short_config.vectors
    at_once = config.lanes_per_row // short_lanes
    first_segment_at = directory_reader(config)
    find_segment = segment_finder(config)
    do_in_few_lanes = _segment_in_lanes(short_config)
    do_in_whole_warp = _segment_in_lanes(config)

    @device
    def do_warp_segments(params: Params, part: Part, span: int, lane: int) -> None:
        span_length = udivmod(params.part_length, SPANS_PER_PART)[0]
        along, across = udivmod(lane, threads_across)
        place, thread = udivmod(along, short_lanes)
        first = first_segment_at(part, span)
        end = first_segment_at(part, span + 1)
        following = find_segment(params, first + place, first + place < end)
        while first < end:
            segment = following
            number = segment.number + at_once
            following = find_segment(params, number, number < end)  # It loads in the meantime.
            is_for_warp = (segment.number < end) & (segment.size <= span_length)
            is_short = segment.size <= max_short_size
            do_in_few_lanes(params, part, segment, thread, is_for_warp & is_short)

            waiting = _lanes_where(is_for_warp & (not is_short) & (thread == 0) & (across == 0))
            while waiting:
                number = first + udivmod(cuda.ffs(waiting) - 1, short_lanes * threads_across)[0]
                waiting &= waiting - 1
                do_in_whole_warp(params, part, find_segment(params, number, True), along, True)
            first += at_once

    return do_warp_segments


def _segment_in_lanes(config: KernelConfig) -> Function:
    """Return the function in which the config's lanes do a whole segment. All 32 must call it."""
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
    """Return a bit for each lane of the warp, with no sign."""
    return cuda.ballot_sync(FULL_MASK, condition) & FULL_MASK

"""Segments: the ragged groups of `segment_softmax`. Warps share out the elements, not the segments.

Each warp takes one *span* of the axis, and owns the segments that start in it:

    spans      | warp 0          | warp 1          | warp 2          | warp 3
    segments   |a |b|c    |d                                |e|f |g

A short segment goes to one lane, and a longer one to all the lanes together. One that is longer
than a span, like `d`, is shared by the warps whose spans it covers, in three launches: each reduces
its own piece, the owner combines the pieces, and each stores its own results. So no warp waits for
another, and the order of every sum is fixed.

Where neighbours in memory belong to different rows, a warp takes several rows side by side, as in
`strided.py`. Then fewer of its lanes lie along the axis.
"""

from ..._operations.interface import Function, State
from ..._plan.config import SLOTS_PER_SPAN, WARP, KernelConfig, Params
from ..._plan.table import FIRST_RUN, MAX_LANE_SEGMENT
from ..arch import cuda, device, pdl_sync, udivmod
from ..columns import Columns
from ..io.segments import Segment, SpanView, segment_finder, segment_storer, span_viewer
from ..operation import operation_for
from ..reduce.buffer import slot_reader, slot_writer
from ..reduce.stretch import stretch_reducer
from ..reduce.warp import warp_reduce

# A span's slots in scratch memory: for its piece of a long segment that started before it, for its
# piece of one that it owns, and for the whole of that one.
EARLIER_PIECE, OWN_PIECE, OWN_WHOLE = range(SLOTS_PER_SPAN)


def ragged_kernel(config: KernelConfig) -> Function:
    wait_for_previous_kernel = pdl_sync(config.capability)
    span_view = span_viewer(config)
    find_segment = segment_finder(config)
    on_long_segment = {"first": _piece_reducer, "second": _piece_merger, "third": _piece_storer}
    do_long_segment = on_long_segment[config.which_launch](config)
    do_own_segments = _own_segments(config)
    is_last_launch = config.which_launch == "third"

    @device
    def do_if_long(params: Params, view: SpanView, number: int, is_own: bool) -> None:
        segment = find_segment(params, view, number)
        if segment.end - segment.begin > params.part_length and segment.end > view.begin:
            do_long_segment(params, view, segment, is_own)

    @cuda.jit
    def kernel(params: Params) -> None:
        wait_for_previous_kernel()
        warp, lane = udivmod(cuda.grid(1), WARP)
        view = span_view(params, warp, lane)
        if view.span >= params.parts:
            return
        # Only the segment before the first of its own, and the last of its own, can be long.
        if view.first_segment > 0:
            do_if_long(params, view, view.first_segment - 1, is_own=False)
        if view.end_segment > view.first_segment:
            do_if_long(params, view, view.end_segment - 1, is_own=True)
        if is_last_launch:
            do_own_segments(params, view)

    return kernel


def _own_segments(config: KernelConfig) -> Function:
    """Return the function that does all of the segments that a warp owns, but for a long one."""
    lanes = config.lanes_per_row
    find_segment = segment_finder(config)
    reduce_stretch = stretch_reducer(config)
    reduce = warp_reduce(operation_for(config).reduction, lanes, Columns.of(config))
    store = segment_storer(config)

    @device
    def do_own_segments(params: Params, view: SpanView) -> None:
        # A lane for each short segment.
        for number in range(view.first_segment + view.along, view.end_segment, lanes):
            segment = find_segment(params, view, number)
            begin = segment.begin
            end = segment.end
            if end - begin <= MAX_LANE_SEGMENT:
                state = reduce_stretch(params, view, begin, end, 1, segment.options)
                store(params, view, segment, state, begin, end, step=1, is_leader=True)

        # All the lanes for each of the others.
        for number in range(view.first_segment, view.end_segment):
            segment = find_segment(params, view, number)
            begin = segment.begin + view.along
            end = segment.end
            if MAX_LANE_SEGMENT < end - segment.begin <= params.part_length:
                state = reduce_stretch(params, view, begin, end, lanes, segment.options)
                state = reduce(state, segment.options)
                store(params, view, segment, state, begin, end, lanes, view.along == 0)

    return do_own_segments


def _piece_reducer(config: KernelConfig) -> Function:
    reduction = operation_for(config).reduction
    lanes = config.lanes_per_row
    reduce_stretch = stretch_reducer(config)
    reduce = warp_reduce(reduction, lanes, Columns.of(config))
    write_slot = slot_writer("global", reduction, Columns.of(config))

    @device
    def reduce_piece(params: Params, view: SpanView, segment: Segment, is_own: bool) -> None:
        begin = max(segment.begin, view.begin) + view.along
        end = min(segment.end, view.end)
        state = reduce_stretch(params, view, begin, end, lanes, segment.options)
        slot = view.span * SLOTS_PER_SPAN + (OWN_PIECE if is_own else EARLIER_PIECE)
        write_slot(view.slots, slot, reduce(state, segment.options), view.along == 0)

    return reduce_piece


def _piece_merger(config: KernelConfig) -> Function:
    """The lanes take the pieces in turn. They combine them in growing runs, as `online.py` does."""
    reduction = operation_for(config).reduction
    identity = reduction.identity
    combine = reduction.combine
    lanes = config.lanes_per_row
    reduce = warp_reduce(reduction, lanes, Columns.of(config))
    read_slot = slot_reader("global", reduction, Columns.of(config))
    write_slot = slot_writer("global", reduction, Columns.of(config))

    @device
    def merge_pieces(params: Params, view: SpanView, segment: Segment, is_own: bool) -> None:
        if not is_own:
            return
        end_span = udivmod(segment.end - 1, params.part_length)[0] + 1
        state: State = identity
        first = view.span + view.along
        run = FIRST_RUN
        while first < end_span:
            of_run = identity
            for span in range(first, min(first + run * lanes, end_span), lanes):
                slot = span * SLOTS_PER_SPAN + (OWN_PIECE if span == view.span else EARLIER_PIECE)
                of_run = combine(of_run, read_slot(view.slots, slot, slot + 1), segment.options)
            state = combine(state, of_run, segment.options)
            first += run * lanes
            run += 1
        slot = view.span * SLOTS_PER_SPAN + OWN_WHOLE
        write_slot(view.slots, slot, reduce(state, segment.options), view.along == 0)

    return merge_pieces


def _piece_storer(config: KernelConfig) -> Function:
    lanes = config.lanes_per_row
    read_slot = slot_reader("global", operation_for(config).reduction, Columns.of(config))
    store = segment_storer(config)

    @device
    def store_piece(params: Params, view: SpanView, segment: Segment, is_own: bool) -> None:
        slot = udivmod(segment.begin, params.part_length)[0] * SLOTS_PER_SPAN + OWN_WHOLE
        state = read_slot(view.slots, slot, slot + 1)
        begin = max(segment.begin, view.begin) + view.along
        end = min(segment.end, view.end)
        store(params, view, segment, state, begin, end, lanes, is_own & (view.along == 0))

    return store_piece

"""The strided kernel's reduction, which has to know which slots share a column.

Each thread writes its slots' states to shared memory, laid out as the rows of one step are:

    position   0 1 2 | 3 4 5 | 6 7 8 | 9 10 11        three columns, four rows in a step
    column     0 1 2 | 0 1 2 | 0 1 2 | 0  1  2

A few lanes then gather each column, as in `gather.py`. Where a column has several blocks, each
sends the result to the others, which gather those in the same way. The state of a whole column ends
up at its first position, for every thread to read.
"""

from functools import cache
from typing import NamedTuple

from ...._operations.interface import Function, OptionValues, Real, Reduction, State
from ...._plan.config import (
    BANK_ROW_BYTES_LOG2,
    END_ELEMENTS,
    SHARED_HEADER,
    WARP,
    KernelConfig,
    Params,
    state_bytes,
)
from ...._problem.layout import VECTOR_BYTES
from ...arch import (
    assume_int32,
    assume_uniform,
    call_each,
    cast_like,
    cluster_wait,
    cuda,
    device,
    grid_sync,
    is_below,
    mbarrier_expect,
    mbarrier_wait,
    no_unroll,
    remote_state_writer,
    shared_base,
    state_reader,
    state_writer,
    unroll,
    zipped,
)
from ...columns import Columns
from ...io.fold import FoldView, Strip, element_viewer, end_sizer, owns_slot, wrap_counter
from ...io.store import row_output_storer
from ...operation import operation_for
from ...reduce.warp import max_with_partner, partner_combiner, shuffle_each


class ColumnReduce(NamedTuple):
    reduce: Function  # (params, strip, view, the slots' own states)
    states_of_slots: Function  # (params, view) -> the state of each slot's whole column


class ColumnStates(NamedTuple):
    """Where the states are in shared memory: those of the slab's ends, and then the positions."""

    end_address: Function  # (the end's number)
    address: Function  # (position)
    read: Function  # (position, is_on) -> its state, or else the identity


def column_states(config: KernelConfig) -> ColumnStates:
    return _column_states(operation_for(config).reduction)


@cache
def _column_states(reduction: Reduction) -> ColumnStates:
    identity = reduction.identity
    size = state_bytes(identity)
    padded = padder(size)

    @device
    def end_address(end: int) -> int:
        return shared_base() + SHARED_HEADER + end * size

    @device
    def address(position: int) -> int:
        return end_address(2 * END_ELEMENTS) + padded(position * size)

    if not identity:
        return ColumnStates(end_address, address, device(lambda position, is_on: identity))
    read = state_reader("shared", identity)
    return ColumnStates(end_address, address, device(lambda at, is_on: read(address(at), is_on)))


def column_reduce(config: KernelConfig) -> ColumnReduce:
    is_flat = config.fold == "flat"
    wraps = wrap_counter(config)
    read_column = column_states(config).read

    @device
    def state_of_slot(e: int, params: Params, view: FoldView) -> State:
        if is_flat:
            return read_column(
                view.column + e - wraps(params, view.column, e) * params.slab_width, True
            )
        return read_column(e - view.owned_begin, owns_slot(view, e))

    reduce = _reducer(config) if config.operation.reduces else call_each([])
    return ColumnReduce(reduce, Columns.of(config).collect(state_of_slot))


def parts_merger(config: KernelConfig) -> Function:
    """Return `merge(params, strip)`, in which each block along y gathers some columns' parts.

    A column's state then takes the place of its first part's, or else gives its row outputs.
    """
    is_last = config.operation.per_row and config.which_launch == "merge"
    single = config.of_single_elements
    deliver = _row_output_storer(single) if is_last else _scratch_writer(config, as_first_part=True)
    gather = _gatherer(config, "global", deliver)
    scratch_address = _scratch_addresser(config)

    @device
    def merge(params: Params, strip: Strip) -> None:
        fold = params.fold
        first = assume_int32(cuda.blockIdx.y * fold.merged_columns)
        end = min(assume_int32(first + fold.merged_columns), strip.width)
        gather(
            params,
            strip,
            scratch_address(params, strip, 0),
            fold.parts,
            first,
            end,
            fold.merge_lanes_log2,
        )

    return merge


def _reducer(config: KernelConfig) -> Function:
    in_cluster = config.scope == "cluster"
    has_parts = config.scope != "block"
    gathers_slots = config.which_launch != "second"
    gathers_parts = has_parts and config.which_launch != "first"
    syncs_grid = config.is_cooperative
    stores_elements = not config.operation.per_row
    size = state_bytes(operation_for(config).reduction.identity)
    position_address = column_states(config).address
    part_address = _cluster_addresser(config) if in_cluster else _scratch_addresser(config)
    write_slots = _slots_writer(config)
    finish = _finisher(config)
    send = _sender(config) if in_cluster else _scratch_writer(config) if has_parts else finish
    gather_slots = _gatherer(config, "shared", send, of_slots=True)
    merge = parts_merger(config)
    gather_parts = _gatherer(config, "shared" if in_cluster else "global", finish)

    @device
    def reduce(params: Params, strip: Strip, view: FoldView, slot_states: State) -> None:
        fold = params.fold
        if gathers_slots:
            write_slots(params, view, slot_states)
            cuda.syncthreads()
            if in_cluster:
                cluster_wait()  # For every block's prologue.
            gather_slots(
                params,
                strip,
                position_address(0),
                fold.step_length,
                0,
                strip.width,
                fold.lanes_log2,
            )
        if in_cluster:
            if stores_elements:  # Whole columns' states will overwrite what the gather has read.
                cuda.syncthreads()
            if cuda.threadIdx.x == 0:
                mbarrier_expect(shared_base(), fold.parts * strip.width * size)
            mbarrier_wait(shared_base(), 0)
        if syncs_grid:
            grid_sync()
            if fold.merged_columns:
                merge(params, strip)
                grid_sync()
        if gathers_parts:
            parts = 1 if fold.merged_columns else fold.parts
            gather_parts(
                params,
                strip,
                part_address(params, strip, 0),
                parts,
                0,
                strip.width,
                fold.part_lanes_log2,
            )
        if stores_elements:
            cuda.syncthreads()

    return reduce


def _gatherer(
    config: KernelConfig, space: str, deliver: Function, *, of_slots: bool = False
) -> Function:
    """Return `gather(params, strip, address, count, first, end, lanes_log2)`.

    At `address` are `count` states for each of the strip's columns, a whole strip's at a time. The
    block combines those of the columns from `first` to `end`. Each lane of a column then calls
    `deliver(params, strip, view, lane, lanes, state)`.
    """
    reduction = operation_for(config).reduction
    size = state_bytes(reduction.identity)
    read_states = states_reader(reduction, space, of_slots)
    with_ends = of_slots and config.has_ends
    reduce_lanes = lanes_reducer(reduction)
    column_view = element_viewer(config.of_single_elements)
    add_ends = _ends_adder(config) if with_ends else call_each([])

    @device
    def gather(
        params: Params,
        strip: Strip,
        address: int,
        count: int,
        first: int,
        end: int,
        lanes_log2: int,
    ) -> None:
        lanes = assume_int32(1 << (lanes_log2 & (WARP - 1)))
        lane = cuda.threadIdx.x & (lanes - 1)
        pitch = params.fold.strip_width * size
        warp_place = first + assume_uniform((cuda.threadIdx.x & -WARP) >> lanes_log2)
        while is_below(warp_place, end):
            no_unroll()
            place = warp_place + ((cuda.threadIdx.x & (WARP - 1)) >> lanes_log2)
            is_on = is_below(place, end)
            view = column_view(params, strip, assume_int32(place), 0, is_on)
            start, stop = place * size + lane * pitch, count * pitch if is_on else 0
            a, b, c, d = read_states(address, start, stop, lanes * pitch, view.options)
            if with_ends and is_on & (lane == 0) & (cuda.blockIdx.y == 0):
                d = add_ends(params, strip, view, d)
            state = reduce_lanes(a, b, c, d, lanes, view.options)
            if is_on:
                deliver(params, strip, view, lane, lanes, state)
            warp_place += cuda.blockDim.x >> lanes_log2

    return gather


def _slots_writer(config: KernelConfig) -> Function:
    may_wrap = config.fold == "flat"
    vector_size = config.vector_size
    address = column_states(config).address
    write = state_writer("shared", operation_for(config).reduction.identity)
    of_slot = Columns.of(config).getter

    @device
    def write_slot(e: int, params: Params, view: FoldView, states: State) -> None:
        position = view.position + e
        if may_wrap:  # A thread that had to skip its first vector is one step further on.
            positions = params.fold.threads * vector_size
            position -= 0 if is_below(position, positions) else positions
        is_owned = owns_slot(view, e)
        write(address(position), is_owned, of_slot(states, e))

    return unroll(write_slot, vector_size)


def _ends_adder(config: KernelConfig) -> Function:
    """Return the function that combines a column's state with those of its elements at the ends."""
    reduction = operation_for(config).reduction
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    end_address = column_states(config).end_address
    read = state_reader("shared", reduction.identity)
    end_sizes = end_sizer(config)

    @device
    def add_ends(params: Params, strip: Strip, view: FoldView, state: State) -> State:
        head, tail = end_sizes(params, strip)
        width = params.slab_width
        from_start, from_end = view.column, width - 1 - view.column
        while (from_start < head) | (from_end < tail):
            no_unroll()
            of_head = read(end_address(from_start), from_start < head)
            of_tail = read(end_address(END_ELEMENTS + from_end), from_end < tail)
            state = as_state(combine(state, combine(of_head, of_tail, view.options), view.options))
            from_start += width
            from_end += width
        return state

    return add_ends


def _finisher(config: KernelConfig) -> Function:
    """Return the `deliver` for a whole column's state."""
    stores_elements = not config.operation.per_row
    address = column_states(config).address
    write = state_writer("shared", operation_for(config).reduction.identity)
    store_row_outputs = _row_output_storer(config.of_single_elements)

    @device
    def finish(
        params: Params, strip: Strip, view: FoldView, lane: int, lanes: int, state: State
    ) -> None:
        if stores_elements:
            write(address(view.position), lane == 0, state)
        if cuda.blockIdx.y == 0:
            store_row_outputs(params, strip, view, lane, lanes, state)

    return finish


def _row_output_storer(single: KernelConfig) -> Function:
    if not single.operation.row_outputs:
        return call_each([])
    finalize = operation_for(single).finalize
    store = row_output_storer(single)

    @device
    def store_row_outputs(
        params: Params, strip: Strip, view: FoldView, lane: int, lanes: int, state: State
    ) -> None:
        if lane == 0:
            store(params, view, finalize(state, state, view.options))

    return store_row_outputs


def _cluster_addresser(config: KernelConfig) -> Function:
    """Return `address(params, strip, part)`, where one block's states arrive in every block."""
    size = state_bytes(operation_for(config).reduction.identity)

    @device
    def address(params: Params, strip: Strip, part: int) -> int:
        fold = params.fold
        return shared_base() + SHARED_HEADER + fold.blocks_offset + part * fold.strip_width * size

    return address


def _sender(config: KernelConfig) -> Function:
    """Return the `deliver` with which a column's lanes send its state to every block."""
    identity = operation_for(config).reduction.identity
    size = state_bytes(identity)
    address = _cluster_addresser(config)
    write_remote = remote_state_writer(identity)

    @device
    def send(
        params: Params, strip: Strip, view: FoldView, lane: int, lanes: int, state: State
    ) -> None:
        to = address(params, strip, cuda.blockIdx.y) + view.position * size
        block = lane
        while is_below(block, params.fold.parts):
            no_unroll()
            write_remote(block, to, shared_base(), state)
            block += lanes

    return send


def _scratch_addresser(config: KernelConfig) -> Function:
    """Return `address(params, strip, part)`, of one block's states in global memory."""
    size = state_bytes(operation_for(config).reduction.identity)

    @device
    def address(params: Params, strip: Strip, part: int) -> int:
        fold = params.fold
        return params.scratch + (strip.number * fold.parts + part) * fold.strip_width * size

    return address


def _scratch_writer(config: KernelConfig, *, as_first_part: bool = False) -> Function:
    """Return the `deliver` for one part's state in global memory."""
    identity = operation_for(config).reduction.identity
    size = state_bytes(identity)
    address = _scratch_addresser(config)
    write = state_writer("global", identity)

    @device
    def write_part(
        params: Params, strip: Strip, view: FoldView, lane: int, lanes: int, state: State
    ) -> None:
        to = address(params, strip, 0 if as_first_part else cuda.blockIdx.y) + view.position * size
        write(to, lane == 0, state)

    return write_part


# ---- A few lanes *gather* a column: they read its states from memory, and reduce them to one.
#
# The rest of the block waits meanwhile, so what counts is the length of the chain of instructions.

WARP_STEPS = WARP.bit_length() - 1
Four = tuple[State, State, State, State]


@cache
def padder(size: int) -> Function:
    """Return `padded(offset)`, which leaves a gap after each row of shared memory's banks.

    A thread's slots are neighbours, so without the gaps a warp's writes would meet in a few banks.
    """
    gap = min(size, VECTOR_BYTES)
    return device(lambda offset: offset + (assume_int32(offset) >> BANK_ROW_BYTES_LOG2) * gap)


@cache
def states_reader(reduction: Reduction, space: str, is_padded: bool) -> Function:
    """Return the function that turns the states at `address + range(start, stop, step)` into four.

    It reads four at a time, so that their latencies overlap.
    """
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    read_state = state_reader(space, reduction.identity)
    padded = padder(state_bytes(reduction.identity))

    @device
    def read(address: int, offset: int, stop: int) -> State:
        at = address + (padded(offset) if is_padded else assume_int32(offset))
        return read_state(at, is_below(offset, stop))

    @device
    def read_four(address: int, offset: int, stop: int, step: int) -> Four:
        return (
            read(address, offset, stop),
            read(address, offset + step, stop),
            read(address, offset + 2 * step, stop),
            read(address, offset + 3 * step, stop),
        )

    @device
    def read_states(address: int, start: int, stop: int, step: int, row: OptionValues) -> Four:
        a, b, c, d = read_four(address, start, stop, step)
        offset = start + 4 * step
        while is_below(offset, stop):
            no_unroll()
            e, f, g, h = read_four(address, offset, stop, step)
            a, b = as_state(combine(a, e, row)), as_state(combine(b, f, row))
            c, d = as_state(combine(c, g, row)), as_state(combine(d, h, row))
            offset += 4 * step
        return a, b, c, d

    return read_states


@cache
def lanes_reducer(reduction: Reduction) -> Function:
    """Return `reduce(a, b, c, d, lanes, options)`, over four states in each of a run of `lanes`.

    All 32 lanes must call it together, with the same power of two.
    """
    return _max_then_sum(reduction) if reduction.rescale else _with_combine(reduction)


def _max_then_sum(reduction: Reduction) -> Function:
    """As in `warp.py`. No exponential waits for another."""
    rescale = reduction.rescale
    assert rescale is not None
    as_state = cast_like(reduction.identity)
    add_each = zipped(device(lambda a, b: a + b))

    @device
    def reduce(a: State, b: State, c: State, d: State, lanes: int, row: OptionValues) -> State:
        of_ab, of_cd = max(a[0], b[0]), max(c[0], d[0])
        row_max: Real = max(of_ab, of_cd)
        owns_max = True
        for step in range(WARP_STEPS):
            if not is_below(1 << step, lanes):
                break
            row_max, owns_max = max_with_partner(row_max, owns_max, cuda.threadIdx.x, 1 << step)

        in_ab, in_cd = owns_max & (of_ab >= of_cd), owns_max & (of_ab < of_cd)
        sums_ab = add_each(
            rescale(a, row_max, in_ab & (a[0] >= b[0]), row),
            rescale(b, row_max, in_ab & (a[0] < b[0]), row),
        )
        sums_cd = add_each(
            rescale(c, row_max, in_cd & (c[0] >= d[0]), row),
            rescale(d, row_max, in_cd & (c[0] < d[0]), row),
        )
        sums = add_each(sums_ab, sums_cd)
        for step in range(WARP_STEPS):
            if not is_below(1 << step, lanes):
                break
            sums = add_each(sums, shuffle_each(sums, 1 << step))
        return as_state((row_max, *sums))

    return reduce


def _with_combine(reduction: Reduction) -> Function:
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    combine_with_partner = partner_combiner(reduction)

    @device
    def reduce(a: State, b: State, c: State, d: State, lanes: int, row: OptionValues) -> State:
        state = as_state(combine(combine(a, b, row), combine(c, d, row), row))
        distance = 1
        while is_below(distance, lanes):
            no_unroll()
            state = combine_with_partner(state, distance, row)
            distance *= 2
        return state

    return reduce

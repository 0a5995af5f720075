"""Filters, sampling and top-k: one read of the row, and then a look at a few places.

    first launch     a few lanes for each run of 128 elements, all over the GPU
                     | run 0 | run 1 | run 2 | ...    ->  each run's maximum and sum

    second launch    a block for each row, which reads those, and again the runs that matter

A short row's block does both in one launch. What the block does with the runs is in
`_operations/selection/`.
"""

from ..._cuda.arch import (
    assume_int32,
    call_each,
    cuda,
    device,
    shared_base,
    state_reader,
    state_writer,
    udivmod,
    unroll,
)
from ..._cuda.io.load import row_loader
from ..._cuda.io.store import row_output_storer
from ..._cuda.io.view import row_viewer
from ..._cuda.kernels.online import first_pass_for
from ..._cuda.operation import operation_for
from ..._cuda.reduce.thread import thread_reducer
from ..._cuda.reduce.warp import warp_reduce
from ..._operations.interface import Function, OptionValues, State
from ..._plan.config import SHARED_HEADER, WARP, KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..maths.team import Arrays, RowData
from .team import block_team

SUMMARIES_AT_ONCE = 8  # That a thread loads.


def summaries_kernel(config: KernelConfig) -> Function:
    lanes = config.lanes_per_row
    slot_bytes = config.slot_bytes
    reduce_run = _run_reducer(config)
    write = state_writer("global", operation_for(config).reduction.identity)

    @cuda.jit
    def kernel(params: Params) -> None:
        run, lane = udivmod(cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x, lanes)
        state = reduce_run(params, run, lane)
        slot = cuda.blockIdx.x * params.parts + run
        write(params.scratch + slot * slot_bytes, (lane == 0) & (run < params.parts), state)

    return kernel


def selection_kernel(config: KernelConfig) -> Function:
    op = operation_for(config)
    assert op.selection is not None
    summariser = _own_summaries if config.which_launch == "only" else _stored_summaries
    select = op.selection(block_team(config, lambda arrays: summariser(config, arrays)))
    row_view = row_viewer(config)
    store_row_outputs = call_each([]) if config.operation.picks else row_output_storer(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        view = row_view(params, row=cuda.blockIdx.x, part=0, thread=cuda.threadIdx.x)
        data = RowData(
            (params, view),
            assume_int32(params.length),
            assume_int32(params.part_length),
            assume_int32(params.parts),
            assume_int32(params.bins),
            shared_base() + SHARED_HEADER + params.region_bytes,
        )
        store_row_outputs(params, view, select(data, view.options))

    return kernel


def _run_reducer(config: KernelConfig) -> Function:
    """Return `reduce(params, run, lane)`, which gives the state of a run of the block's row."""
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load = row_loader(config)
    reduce_thread = thread_reducer(config)
    reduce_rest = first_pass_for(config._replace(head_tail_size=0))
    reduction = operation_for(config).reduction
    combine = reduction.combine
    reduce_lanes = warp_reduce(reduction, config.lanes_per_row)

    @device
    def reduce(params: Params, run: int, lane: int) -> State:
        view = row_view(params, row=cuda.blockIdx.x, part=run, thread=lane)
        values = cuda.local.array(fragment_shape, acc_dtype)
        load(params, view, values)
        state = reduce_thread(values, view.options)
        if params.fragments > 1:  # Only a very long row's runs have more.
            state = combine(state, reduce_rest(params, view, values, first=1), view.options)
        return reduce_lanes(state, view.options)

    return reduce


def _own_summaries(config: KernelConfig, arrays: Arrays) -> Function:
    lanes = config.lanes_per_row
    reduce_run = _run_reducer(config)
    put_max, put_others = arrays.run_max.put, arrays.run_others.put

    @device
    def summarise(data: RowData, row: OptionValues) -> None:
        item = assume_int32(cuda.threadIdx.x)
        while (item & -WARP) < data.runs * lanes:  # The same for a whole warp, as shuffles need.
            run, lane = udivmod(item, lanes)
            run_max, others = reduce_run(data.place[0], run, lane)
            if (lane == 0) & (run < data.runs):
                put_max(data, run, run_max)
                put_others(data, run, others)
            item = assume_int32(item + cuda.blockDim.x)

    return summarise


def _stored_summaries(config: KernelConfig, arrays: Arrays) -> Function:
    slot_bytes = config.slot_bytes
    identity = operation_for(config).reduction.identity
    read = state_reader("global", identity)
    put_max, put_others = arrays.run_max.put, arrays.run_others.put

    @device
    def load_one(n: int, data: RowData, first: int) -> State:
        run = assume_int32(first + n * cuda.blockDim.x)
        slot = cuda.blockIdx.x * data.runs + run
        return read(data.place[0].scratch + slot * slot_bytes, run < data.runs)

    load = unroll(load_one, SUMMARIES_AT_ONCE)

    @device
    def summarise(data: RowData, row: OptionValues) -> None:
        run = assume_int32(cuda.threadIdx.x)
        while run < data.runs:
            states = load(data, run)
            for n in range(SUMMARIES_AT_ONCE):
                run_max, others = states[n]
                if run < data.runs:
                    put_max(data, run, run_max)
                    put_others(data, run, others)
                run = assume_int32(run + cuda.blockDim.x)

    return summarise

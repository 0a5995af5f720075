"""The kernels for filters, draws and top-k on long rows: one full read, and then a few runs again.

    first launch     A few lanes take each run of 128 elements, with blocks all over the GPU.
                     | run 0 | run 1 | run 2 | ...    ->  each run's maximum and sum, in scratch

    second launch    A block takes each row. It loads those summaries, and reads again only the runs
                     that matter.

If one block can read a row quickly enough, it does both in a single launch. What the block does
with the summaries is in `../maths/`. In `Params`, a run is a *part* of its row.
"""

from collections.abc import Callable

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
from ..maths.arrays import Arrays, RowData
from ..maths.team import Team
from .team import BlockTeam, SummariseRuns

SUMMARIES_AT_ONCE = 8  # How many loads of stored summaries a thread has in flight.


def summaries_kernel(config: KernelConfig) -> Function:
    """The first launch. The grid's x is the row, and its y counts blocks along the row."""
    lanes = config.lanes_per_row
    slot_bytes = config.slot_bytes
    reduce_run = _run_reducer(config)
    write = state_writer("global", operation_for(config).reduction.identity)

    @cuda.jit
    def kernel(params: Params) -> None:
        run, lane = udivmod(cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x, lanes)
        state = reduce_run(params, run, lane)
        slot = cuda.blockIdx.x * params.parts + run  # Scratch has one for each run of each row.
        write(params.scratch + slot * slot_bytes, (lane == 0) & (run < params.parts), state)

    return kernel


def selection_kernel(config: KernelConfig) -> Function:
    """The second launch, or the only one. A block is the team of one row."""
    op = operation_for(config)
    assert op.selection is not None
    run_summariser = _summariser_of_row if config.which_launch == "only" else _summaries_loader
    team: Team = BlockTeam(config, run_summariser)
    select = op.selection(team)
    row_view = row_viewer(config)
    # `softmax_top_k` stores its picks inside `select`, and has nothing left to store after it.
    store_row_outputs = call_each([]) if config.operation.picks else row_output_storer(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        view = row_view(params, row=cuda.blockIdx.x, part=0, thread=cuda.threadIdx.x)
        data = RowData(
            source=(params, view),
            length=assume_int32(params.length),
            run_length=assume_int32(params.part_length),
            runs=assume_int32(params.parts),
            bins=assume_int32(params.bins),
            memory=shared_base() + SHARED_HEADER + params.region_bytes,  # After the buffer.
        )
        store_row_outputs(params, view, select(data, view.options))

    return kernel


def _run_reducer(config: KernelConfig) -> Callable[[Params, int, int], State]:
    """Return `reduce(params, run, lane)`, which gives the summary of a run of the block's row."""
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
        if params.fragments > 1:  # A fragment covers `RUN` elements, and few runs are longer.
            state = combine(state, reduce_rest(params, view, values, first=1), view.options)
        return reduce_lanes(state, view.options)

    return reduce


def _summariser_of_row(config: KernelConfig, arrays: Arrays) -> SummariseRuns:
    """Return `summarise_runs` for a single launch, in which the block reads the row itself."""
    lanes = config.lanes_per_row
    reduce_run = _run_reducer(config)
    put_max, put_others = arrays.run_max.put, arrays.run_others.put

    @device
    def summarise_runs(data: RowData, row: OptionValues) -> None:
        thread_in_row = assume_int32(cuda.threadIdx.x)  # As if each run had lanes of its own.
        # A warp goes on while its first run exists, since a shuffle needs all of its lanes.
        while (thread_in_row & -WARP) < data.runs * lanes:
            run, lane = udivmod(thread_in_row, lanes)
            run_max, others = reduce_run(data.source[0], run, lane)
            if (lane == 0) & (run < data.runs):
                put_max(data, run, run_max)
                put_others(data, run, others)
            thread_in_row = assume_int32(thread_in_row + cuda.blockDim.x)

    return summarise_runs


def _summaries_loader(config: KernelConfig, arrays: Arrays) -> SummariseRuns:
    """Return `summarise_runs` for a second launch, which copies what the first has stored."""
    slot_bytes = config.slot_bytes
    identity = operation_for(config).reduction.identity
    read = state_reader("global", identity)
    put_max, put_others = arrays.run_max.put, arrays.run_others.put

    @device
    def load_one(n: int, data: RowData, first: int) -> State:
        run = assume_int32(first + n * cuda.blockDim.x)
        slot = cuda.blockIdx.x * data.runs + run
        return read(data.source[0].scratch + slot * slot_bytes, run < data.runs)

    load = unroll(load_one, SUMMARIES_AT_ONCE)

    @device
    def summarise_runs(data: RowData, row: OptionValues) -> None:
        run = assume_int32(cuda.threadIdx.x)
        while run < data.runs:
            states = load(data, run)
            for n in range(SUMMARIES_AT_ONCE):
                run_max, others = states[n]
                if run < data.runs:
                    put_max(data, run, run_max)
                    put_others(data, run, others)
                run = assume_int32(run + cuda.blockDim.x)

    return summarise_runs

"""A block for each row, which it streams through its registers twice: the online softmax.

Block `b` takes row `b`, one fragment for each thread at a time, laid out as in `block.py`:

    | fragment 0 of every thread | fragment 1 of every thread | ...

The first pass keeps a running state, such as a maximum and a sum. The second reads the row again
and stores the results. An operation with one result for each row needs only the first.
"""

from ..._operations.interface import Function, RowStats, State
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import call_each, cuda, device, pdl_sync
from ..columns import Columns
from ..io.load import EVICT_FIRST, body_loader, head_tail_loader
from ..io.store import body_storer, head_tail_storer, row_output_storer
from ..io.view import Fragment, RowView, row_viewer
from ..operation import operation_for
from ..reduce.block import block_reduce
from ..reduce.buffer import shared_buffers
from ..reduce.thread import thread_reducer

FIRST_RUN = 16  # Fragments. See `first_pass_for`.


def online_kernel(config: KernelConfig) -> Function:
    op = operation_for(config)
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    wait_for_previous_kernel = pdl_sync(config.capability)
    row_view = row_viewer(config)
    load_head_and_tail = head_tail_loader(config)
    first_pass = first_pass_for(config)
    reduce = block_reduce(op.reduction)
    finalize = op.finalize
    store_head_and_tail = head_tail_storer(config)
    store_row_outputs = row_output_storer(config)
    second_pass = second_pass_for(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        wait_for_previous_kernel()
        view = row_view(params, cuda.blockIdx.x, 0, cuda.threadIdx.x)
        values = cuda.local.array(fragment_shape, acc_dtype)

        load_head_and_tail(params, view, values)  # These stay in registers throughout.
        own = first_pass(params, view, 0, values)
        state = reduce(own, view.options, shared_buffers(params), 0)
        stats = finalize(state, state, view.options)

        store_head_and_tail(params, view, values, stats)
        store_row_outputs(params, view, stats)
        second_pass(params, view, 0, values, stats)

    return kernel


def first_pass_for(config: KernelConfig) -> Function:
    """Return the pass that reduces a thread's fragments from `first` on, and its head and tail.

    Rounding errors grow with the length of a chain of `combine`. So fragments are combined in runs,
    each one longer than the last, which keeps every chain near the square root of their number.
    """
    columns = Columns.of(config)
    reduction = operation_for(config).reduction
    identity = columns.repeat(reduction.identity)
    if not config.reduces:
        return device(lambda params, view, first, values: identity)
    combine = columns.each(reduction.combine)
    load_body = body_loader(config, "global")
    reduce_body = thread_reducer(config, config.body)
    reduce_head_and_tail = thread_reducer(config, config.head_and_tail)
    has_head_and_tail = config.head_tail_size > 0

    @device
    def first_pass(params: Params, view: RowView, first: int, values: Fragment) -> State:
        state = identity
        run = FIRST_RUN
        while first < view.fragments:
            of_run = identity
            for fragment in range(first, min(first + run, view.fragments)):
                load_body(params, view, fragment, values)
                of_run = combine(of_run, reduce_body(values, view.options), view.options)
            state = combine(state, of_run, view.options)
            first += run
            run += 1
        if has_head_and_tail:
            return combine(state, reduce_head_and_tail(values, view.options), view.options)
        return state

    return first_pass


def second_pass_for(config: KernelConfig) -> Function:
    """Return the pass that reads the fragments from `first` on again, and stores their results."""
    if config.operation.per_row:
        return call_each([])
    load_body = body_loader(config, EVICT_FIRST)
    store_body = body_storer(config)

    @device
    def second_pass(
        params: Params, view: RowView, first: int, values: Fragment, stats: RowStats
    ) -> None:
        # Backwards, since what was read last is the likeliest to be in the L2 cache still.
        for fragment in range(view.fragments - 1, first - 1, -1):
            load_body(params, view, fragment, values)
            store_body(params, view, fragment, values, stats)

    return second_pass

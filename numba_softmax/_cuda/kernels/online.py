"""A block for each row, which it streams through its registers twice: the online softmax.

Block `b` takes row `b`. The row may be of any length, since each thread takes as many fragments as
it needs, one at a time. The threads lie over each stretch of the row as in `block.py`:

    | fragment 0 of every thread | fragment 1 of every thread | ...

The first pass keeps a running state, such as a maximum and a sum. The second reads the row again
and stores the results. An operation with one result for each row needs only the first.

A plan that says that a row "is streamed" runs `online_kernel`. The two passes are defined below
it, and the other kernels use them too for rows that they stream. A plan that says that a row stays,
partly or wholly, "in the shared memory" runs `partly_staged_kernel`, at the end of this file.
"""

from typing import Protocol

from ..._operations.interface import Function, RowStats, State
from ..._plan.config import KernelConfig, Params
from ..._plan.table import FIRST_CHAIN_LENGTH
from ..._support.dtypes import DTYPES
from ..arch import cuda, device
from ..columns import Columns
from ..io.load import EVICT_FIRST, body_loader, head_tail_loader
from ..io.store import body_storer, head_tail_storer, row_output_storer
from ..io.view import Fragment, View, row_viewer
from ..operation import operation_for
from ..reduce.block import block_reduce
from ..reduce.buffer import shared_buffers
from ..reduce.thread import thread_reducer
from ..staging import staged_storer, staging_pass_for


def online_kernel(config: KernelConfig) -> Function:
    op = operation_for(config)
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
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
        view = row_view(params, row=cuda.blockIdx.x, part=0, thread=cuda.threadIdx.x)
        values = cuda.local.array(fragment_shape, acc_dtype)

        # The few elements at the row's unaligned ends stay in registers through both passes.
        load_head_and_tail(params, view, values)
        thread_state = first_pass(params, view, values, first=0)
        row_state = reduce(thread_state, view.options, shared_buffers(params), call_index=0)
        # The second pass computes its exponentials anew, relative to the row's maximum. So the
        # row's state takes the place of the thread's own.
        stats = finalize(row_state, row_state, view.options)

        store_head_and_tail(params, view, values, stats)
        store_row_outputs(params, view, stats)
        second_pass(params, view, values, stats, first=0)

    return kernel


class FirstPass(Protocol):
    def __call__(self, params: Params, view: View, values: Fragment, first: int) -> State:
        """Load and reduce the calling thread's fragments, from number `first` on, one at a time.

        Return the thread's own state, which includes the head and tail elements in `values`.
        """


class SecondPass(Protocol):
    def __call__(
        self, params: Params, view: View, values: Fragment, stats: RowStats, first: int
    ) -> None:
        """Load the calling thread's fragments again, from number `first` on, and store results."""


def first_pass_for(config: KernelConfig) -> FirstPass:
    """Return the first pass. It does nothing in a second launch, or if nothing is reduced.

    Rounding errors grow with the number of states that are combined one after another. So the
    fragments are combined in short *chains*, and each chain's result is then combined into the
    thread's state. Each chain is one fragment longer than the last, so both the number of chains
    and their length grow only as the square root of the number of fragments.
    """
    columns = Columns.of(config)
    reduction = operation_for(config).reduction
    identity = columns.repeat(reduction.identity)
    if not config.reduces:
        return device(lambda params, view, values, first: identity)
    combine = columns.each(reduction.combine)
    load_body = body_loader(config, "global")
    reduce_body = thread_reducer(config, config.body)
    reduce_head_and_tail = thread_reducer(config, config.head_and_tail)
    has_head_and_tail = config.head_tail_size > 0

    @device
    def first_pass(params: Params, view: View, values: Fragment, first: int) -> State:
        state = identity
        chain_length = FIRST_CHAIN_LENGTH
        while first < view.own_fragments:
            of_chain = identity
            for fragment in range(first, min(first + chain_length, view.own_fragments)):
                load_body(params, view, fragment, values)
                of_fragment = reduce_body(values, view.options)
                of_chain = combine(of_chain, of_fragment, view.options)
            state = combine(state, of_chain, view.options)
            first += chain_length
            chain_length += 1
        if has_head_and_tail:
            return combine(state, reduce_head_and_tail(values, view.options), view.options)
        return state

    return first_pass


def second_pass_for(config: KernelConfig) -> SecondPass:
    """Return the second pass. It does nothing if the operation has one result for each row."""
    if config.operation.is_read_only:
        return device(lambda params, view, values, stats, first: None)
    load_body = body_loader(config, EVICT_FIRST)
    store_body = body_storer(config)

    @device
    def second_pass(
        params: Params, view: View, values: Fragment, stats: RowStats, first: int
    ) -> None:
        # Backwards, since what was read last is the likeliest to be in the L2 cache still.
        for fragment in range(view.own_fragments - 1, first - 1, -1):
            load_body(params, view, fragment, values)
            store_body(params, view, fragment, values, stats)

    return second_pass


def partly_staged_kernel(config: KernelConfig) -> Function:
    """The online kernel for a row of which a good share fits in the block's shared memory.

    Each thread *stages* its first fragments: it keeps them in shared memory between the two passes.
    Only its other fragments are read from global memory twice.

        | staged: read once | staged: read once | streamed: read twice | streamed: read twice | ...
    """
    op = operation_for(config)
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load_head_and_tail = head_tail_loader(config)
    stage_and_reduce = staging_pass_for(config)
    first_pass = first_pass_for(config)
    combine = op.reduction.combine
    reduce = block_reduce(op.reduction)
    finalize = op.finalize
    store_head_and_tail = head_tail_storer(config)
    store_row_outputs = row_output_storer(config)
    second_pass = second_pass_for(config)
    store_staged = staged_storer(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        view = row_view(params, row=cuda.blockIdx.x, part=0, thread=cuda.threadIdx.x)
        values = cuda.local.array(fragment_shape, acc_dtype)
        staged = min(view.own_fragments, params.staged_fragments)

        load_head_and_tail(params, view, values)
        of_staged = stage_and_reduce(params, view, values, staged)
        of_streamed = first_pass(params, view, values, first=staged)
        thread_state = combine(of_staged, of_streamed, view.options)
        row_state = reduce(thread_state, view.options, shared_buffers(params), call_index=0)
        stats = finalize(row_state, row_state, view.options)

        store_head_and_tail(params, view, values, stats)
        store_row_outputs(params, view, stats)
        second_pass(params, view, values, stats, first=staged)
        store_staged(params, view, values, stats, staged)

    return kernel

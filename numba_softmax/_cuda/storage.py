"""Where a thread keeps its elements between the reduction and the store.

They stay in registers, or stay in shared memory, or are *streamed*: not kept, and read again from
global memory. That choice decides what a kernel does before it reduces across threads, and what it
does afterwards. A `RowStorage` has those two halves, so one kernel can serve every choice:

    thread_state = load_and_reduce(params, view, values)
    row_state = reduce(thread_state, ...)  # The kernel's own: over a block, a cluster or the grid.
    finalize_and_store(params, view, values, thread_state, row_state)

In a thread that takes several columns, `thread_state` and `row_state` are tuples, with a state for
each column.
"""

from typing import NamedTuple, Protocol

from .._operations.interface import State
from .._plan.config import KernelConfig, Params
from .arch import device
from .columns import Columns
from .io.load import head_tail_loader, row_loader
from .io.store import head_tail_storer, row_output_storer, row_storer
from .io.view import Fragment, View
from .kernels.online import first_pass_for, second_pass_for
from .operation import operation_for
from .reduce.thread import thread_reducer
from .staging import staged_storer, staging_pass_for


class LoadAndReduce(Protocol):
    def __call__(self, params: Params, view: View, values: Fragment) -> State:
        """Load all of the calling thread's elements, and return the thread's own state."""


class FinalizeAndStore(Protocol):
    def __call__(
        self, params: Params, view: View, values: Fragment, thread_state: State, row_state: State
    ) -> None:
        """Compute the row stats, and store the results of all of the calling thread's elements.

        `values` and `thread_state` must be as `load_and_reduce` left them.
        """


class RowStorage(NamedTuple):
    load_and_reduce: LoadAndReduce
    finalize_and_store: FinalizeAndStore


def row_storage(config: KernelConfig) -> RowStorage:
    """Return the two halves for the storage that the plan has chosen."""
    if config.storage == "registers":
        return in_registers(config)
    if config.storage == "streamed":
        return streamed(config)
    return in_shared_memory(config)


def in_registers(config: KernelConfig) -> RowStorage:
    """Each thread has one fragment, which stays in `values`, as in `kernels/warp.py`."""
    load = row_loader(config)
    thread_reduce = thread_reducer(config)
    finalize = Columns.of(config).each(operation_for(config).finalize)
    store = row_storer(config)

    @device
    def load_and_reduce(params: Params, view: View, values: Fragment) -> State:
        load(params, view, values)
        return thread_reduce(values, view.options)

    @device
    def finalize_and_store(
        params: Params, view: View, values: Fragment, thread_state: State, row_state: State
    ) -> None:
        store(params, view, values, finalize(thread_state, row_state, view.options))

    return RowStorage(load_and_reduce, finalize_and_store)


def in_shared_memory(config: KernelConfig) -> RowStorage:
    """Each thread stages its fragments in shared memory, as `staging.py` describes.

    If the storage is "partly_shared", only the thread's first fragments fit there. The others are
    streamed, as in `kernels/online.py`. The elements of the row's head and tail stay in `values`.
    """
    op = operation_for(config)
    columns = Columns.of(config)
    is_partly_staged = config.storage == "partly_shared"
    has_head_and_tail = config.head_tail_size > 0
    stage_and_reduce = staging_pass_for(config)
    load_head_and_tail = head_tail_loader(config)
    reduce_head_and_tail = thread_reducer(config, config.head_and_tail)
    first_pass = first_pass_for(config)
    combine = columns.each(op.reduction.combine)
    finalize = columns.each(op.finalize)
    store_head_and_tail = head_tail_storer(config)
    store_row_outputs = row_output_storer(config)
    store_staged = staged_storer(config)
    second_pass = second_pass_for(config)

    @device
    def load_and_reduce(params: Params, view: View, values: Fragment) -> State:
        staged = min(view.own_fragments, params.staged_fragments)
        load_head_and_tail(params, view, values)
        state = stage_and_reduce(params, view, values, staged)
        if is_partly_staged:  # `first_pass` takes in the head and the tail too.
            return combine(state, first_pass(params, view, values, first=staged), view.options)
        if has_head_and_tail:
            return combine(state, reduce_head_and_tail(values, view.options), view.options)
        return state

    @device
    def finalize_and_store(
        params: Params, view: View, values: Fragment, thread_state: State, row_state: State
    ) -> None:
        staged = min(view.own_fragments, params.staged_fragments)
        # No exponential is kept in registers, so the row's state takes the place of the thread's.
        stats = finalize(row_state, row_state, view.options)
        store_head_and_tail(params, view, values, stats)
        store_row_outputs(params, view, stats)
        if is_partly_staged:
            second_pass(params, view, values, stats, first=staged)
        store_staged(params, view, values, stats, staged)

    return RowStorage(load_and_reduce, finalize_and_store)


def streamed(config: KernelConfig) -> RowStorage:
    """The row is read twice, as in `kernels/online.py`. Only its head and tail stay in `values`."""
    load_head_and_tail = head_tail_loader(config)
    first_pass = first_pass_for(config)
    finalize = Columns.of(config).each(operation_for(config).finalize)
    store_head_and_tail = head_tail_storer(config)
    store_row_outputs = row_output_storer(config)
    second_pass = second_pass_for(config)
    stores = config.which_launch != "first"  # The first of two launches only reduces.

    @device
    def load_and_reduce(params: Params, view: View, values: Fragment) -> State:
        load_head_and_tail(params, view, values)
        return first_pass(params, view, values, first=0)

    @device
    def finalize_and_store(
        params: Params, view: View, values: Fragment, thread_state: State, row_state: State
    ) -> None:
        if stores:
            stats = finalize(row_state, row_state, view.options)
            store_head_and_tail(params, view, values, stats)
            store_row_outputs(params, view, stats)
            second_pass(params, view, values, stats, first=0)

    return RowStorage(load_and_reduce, finalize_and_store)

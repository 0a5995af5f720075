"""From each thread's states to the state of each whole column, with a function for each scope.

In every scope, a block first *reduces its part*: its threads write their states to their slots, and
a few lanes gather each column. If the strip has several parts, the results go to the parts' slots,
and a second gather *finishes the columns*:

    block          threads' slots -> whole column
    cluster        threads' slots -> parts' slots in every block's shared memory -> whole column
    grid           threads' slots -> parts' slots in scratch -> (merge) -> whole column
    two launches   as a grid, but a new launch takes the place of each grid-wide sync

`slots.py` says where the slots are, and `gather.py` how a column is gathered.

In a grid, every block needs every column of its strip. With many parts, it would be slow for each
block to read all the parts' slots. So the blocks first *merge* them: each block gathers a few of
the columns, and writes their states back as those of part 0. Only part 0 is then left to read.
"""

from collections.abc import Callable
from typing import Protocol

from ...._operations.interface import State
from ...._plan.config import KernelConfig, Params, state_bytes
from ...arch import (
    assume_int32,
    call_each,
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
    state_writer,
)
from ...io.fold import FoldView
from ...io.store import row_output_storer
from ...io.view import Fragment
from ...operation import operation_for
from .ends import end_state_writer
from .gather import Destination, part_slots_gatherer, thread_slots_gatherer
from .slots import (
    PartAddress,
    parts_in_scratch,
    parts_in_shared_memory,
    shared_slots,
    thread_states_writer,
)
from .views import Strip

StripFunction = Callable[[Params, Strip], None]


class ColumnReduce(Protocol):
    """A device function that reduces a strip's columns. Every thread of the block must call it.

    A thread passes a state for each component of its vectors, and its element from the slab's ends.
    """

    def __call__(
        self,
        params: Params,
        strip: Strip,
        view: FoldView,
        thread_states: State,
        end_value: Fragment,
    ) -> object: ...


def column_reduce(config: KernelConfig) -> ColumnReduce:
    """Return the reduction for the config's scope.

    It stores each column's row outputs. If the operation has a result for each element, it also
    leaves the whole columns' states in shared memory, for `column_states_reader`. The first of two
    launches does neither: it only writes the parts' slots.
    """
    if not config.operation.reduces:
        return call_each([])  # A device function that does nothing.
    reduce = _reduce_for_scope(config)
    if config.operation.is_read_only or config.which_launch == "first":
        return reduce

    @device
    def reduce_and_wait(
        params: Params, strip: Strip, view: FoldView, thread_states: State, end_value: Fragment
    ) -> None:
        reduce(params, strip, view, thread_states, end_value)
        cuda.syncthreads()  # After this, any thread may read any column's state.

    return reduce_and_wait


# ---- A reduction for each scope


def _reduce_for_scope(config: KernelConfig) -> ColumnReduce:
    if config.scope == "block":
        return _block_reduce(config)
    if config.scope == "cluster":
        return _cluster_reduce(config)
    if config.is_cooperative:
        return _grid_reduce(config)
    return _first_launch(config) if config.which_launch == "first" else _second_launch(config)


def _block_reduce(config: KernelConfig) -> ColumnReduce:
    """One block has the whole strip, so the state of its part of a column is that of the column."""
    return _part_reducer(config, _to_whole_column(config))


def _cluster_reduce(config: KernelConfig) -> ColumnReduce:
    """Each block stores its part's states into the shared memory of every block, itself too.

    As in `_cuda/reduce/cluster.py`, those stores count their bytes on the receiver's mbarrier, so a
    block waits only for its own slots to fill. The mbarrier is at `shared_base()`.
    """
    stores_elements = not config.operation.is_read_only
    size = state_bytes(operation_for(config).reduction.identity)
    reduce_part = _part_reducer(config, _to_every_block(config))
    finish_columns = _columns_finisher(config, "shared", parts_in_shared_memory(config))

    @device
    def reduce(
        params: Params, strip: Strip, view: FoldView, thread_states: State, end_value: Fragment
    ) -> None:
        reduce_part(params, strip, view, thread_states, end_value)
        if stores_elements:  # `finish_columns` overwrites slots that `reduce_part` reads.
            cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            mbarrier_expect(shared_base(), params.fold.parts * strip.width * size)
        mbarrier_wait(shared_base(), 0)
        finish_columns(params, strip)

    return reduce


def _grid_reduce(config: KernelConfig) -> ColumnReduce:
    """The blocks of a cooperative grid pass their parts' states through global memory."""
    reduce_part = _part_reducer(config, _to_own_part(config))
    merge = parts_merger(config)
    finish_columns = _columns_finisher(config, "global", parts_in_scratch(config))

    @device
    def reduce(
        params: Params, strip: Strip, view: FoldView, thread_states: State, end_value: Fragment
    ) -> None:
        reduce_part(params, strip, view, thread_states, end_value)
        grid_sync()
        if params.fold.merged_columns:
            merge(params, strip)
            grid_sync()
        finish_columns(params, strip)

    return reduce


def _first_launch(config: KernelConfig) -> ColumnReduce:
    """The first of two launches does what a cooperative grid does before its first sync."""
    return _part_reducer(config, _to_own_part(config))


def _second_launch(config: KernelConfig) -> ColumnReduce:
    """The second launch does what a grid does after its last sync. It ignores `thread_states`."""
    finish_columns = _columns_finisher(config, "global", parts_in_scratch(config))

    @device
    def reduce(
        params: Params, strip: Strip, view: FoldView, thread_states: State, end_value: Fragment
    ) -> None:
        finish_columns(params, strip)

    return reduce


# ---- What those are made of: reducing a part, merging the parts, and finishing the columns


def _part_reducer(config: KernelConfig, destination: Destination) -> ColumnReduce:
    """Return the reduction within a block, which gives the state of its part of each column."""
    vectors_wrap = config.vectors_wrap
    in_cluster = config.scope == "cluster"
    write_end_state = end_state_writer(config)
    write_thread_states = thread_states_writer(config)
    slot_address = shared_slots(config).address
    gather = thread_slots_gatherer(config, destination)

    @device
    def reduce_part(
        params: Params, strip: Strip, view: FoldView, thread_states: State, end_value: Fragment
    ) -> None:
        fold = params.fold
        if vectors_wrap:
            write_end_state(params, strip, end_value)
        write_thread_states(params, view, thread_states)
        cuda.syncthreads()
        if in_cluster:  # The destination is in other blocks, whose mbarriers must be set up first.
            cluster_wait()
        gather(
            params,
            strip,
            address=slot_address(0),
            count=fold.lap_length,
            first_column=0,
            end_column=strip.width,
            lanes_log2=fold.lanes_log2,
        )

    return reduce_part


def _columns_finisher(config: KernelConfig, space: str, part_address: PartAddress) -> StripFunction:
    """Return the gather of the parts' slots, which gives the state of each whole column.

    After a merge there is only part 0 to read.
    """
    gather = part_slots_gatherer(config, space, _to_whole_column(config))

    @device
    def finish_columns(params: Params, strip: Strip) -> None:
        parts = 1 if params.fold.merged_columns else params.fold.parts
        gather(
            params,
            strip,
            address=part_address(params, strip, 0),
            count=parts,
            first_column=0,
            end_column=strip.width,
            lanes_log2=params.fold.part_lanes_log2,
        )

    return finish_columns


def parts_merger(config: KernelConfig) -> StripFunction:
    """Return `merge(params, strip)`, in which each block along y gathers `merged_columns` columns.

    A column's state goes to its slot of part 0. But if the merge is a launch of its own and the
    operation has only row outputs, the merge stores those, and no second launch is needed.
    """
    is_last_launch = config.operation.is_read_only and config.which_launch == "merge"
    destination = _to_row_outputs(config) if is_last_launch else _to_first_part(config)
    gather = part_slots_gatherer(config, "global", destination)
    part_address = parts_in_scratch(config)

    @device
    def merge(params: Params, strip: Strip) -> None:
        fold = params.fold
        first_column = assume_int32(cuda.blockIdx.y * fold.merged_columns)
        end_column = min(assume_int32(first_column + fold.merged_columns), strip.width)
        gather(
            params,
            strip,
            address=part_address(params, strip, 0),
            count=fold.parts,
            first_column=first_column,
            end_column=end_column,
            lanes_log2=fold.merge_lanes_log2,
        )

    return merge


# ---- The destinations of a gathered state


def _to_whole_column(config: KernelConfig) -> Destination:
    """Write a whole column's state to its first slot. Part 0's block also stores row outputs."""
    stores_elements = not config.operation.is_read_only
    slot_address = shared_slots(config).address
    write = state_writer("shared", operation_for(config).reduction.identity)
    to_row_outputs = _to_row_outputs(config)

    @device
    def to_whole_column(
        params: Params, strip: Strip, column_view: FoldView, lane: int, lanes: int, state: State
    ) -> None:
        if stores_elements:
            write(slot_address(column_view.slot), lane == 0, state)
        if cuda.blockIdx.y == 0:
            to_row_outputs(params, strip, column_view, lane, lanes, state)

    return to_whole_column


def _to_row_outputs(config: KernelConfig) -> Destination:
    """Store the outputs that have one value for a whole column, such as its logsumexp."""
    if not config.operation.row_outputs:
        return call_each([])
    single = config.of_single_elements
    finalize = operation_for(single).finalize
    store_row_outputs = row_output_storer(single)

    @device
    def to_row_outputs(
        params: Params, strip: Strip, column_view: FoldView, lane: int, lanes: int, state: State
    ) -> None:
        if lane == 0:
            store_row_outputs(params, column_view, finalize(state, state, column_view.options))

    return to_row_outputs


def _to_every_block(config: KernelConfig) -> Destination:
    """Write the state to this part's slot in each block of the cluster.

    All the column's lanes have the state, so they divide the blocks among them.
    """
    identity = operation_for(config).reduction.identity
    size = state_bytes(identity)
    part_address = parts_in_shared_memory(config)
    write_remote = remote_state_writer(identity)

    @device
    def to_every_block(
        params: Params, strip: Strip, column_view: FoldView, lane: int, lanes: int, state: State
    ) -> None:
        address = part_address(params, strip, cuda.blockIdx.y) + column_view.slot * size
        blocks = params.fold.parts
        block = lane
        while is_below(block, blocks):
            no_unroll()
            write_remote(block, address, shared_base(), state)
            block += lanes

    return to_every_block


def _to_own_part(config: KernelConfig) -> Destination:
    """Write the state to the column's slot of this block's part, in scratch."""
    return _to_scratch(config, which_part=device(lambda: cuda.blockIdx.y))


def _to_first_part(config: KernelConfig) -> Destination:
    """Write the state to the column's slot of part 0, in scratch."""
    return _to_scratch(config, which_part=device(lambda: 0))


def _to_scratch(config: KernelConfig, which_part: Callable[[], int]) -> Destination:
    identity = operation_for(config).reduction.identity
    size = state_bytes(identity)
    part_address = parts_in_scratch(config)
    write = state_writer("global", identity)

    @device
    def to_scratch(
        params: Params, strip: Strip, column_view: FoldView, lane: int, lanes: int, state: State
    ) -> None:
        write(part_address(params, strip, which_part()) + column_view.slot * size, lane == 0, state)

    return to_scratch

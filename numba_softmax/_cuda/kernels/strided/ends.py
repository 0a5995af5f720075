"""The elements at a slab's two ends, which are in no whole vector.

Each goes to a lane of the first warp of its strip's first block, and counts as a fragment of one.
"""

from typing import NamedTuple

from ...._operations.interface import Function
from ...._plan.config import WARP, KernelConfig, Params
from ...arch import call_each, cuda, device, state_writer
from ...io.fold import Strip, end_viewer
from ...io.load import body_loader
from ...io.store import body_storer
from ...io.view import Fragment
from ...operation import operation_for
from ...reduce.thread import thread_reducer
from .reduce import column_states


class SlabEnds(NamedTuple):
    """Each takes `(params, strip, end)`, where `end` is the thread's fragment of one."""

    load: Function
    share: Function  # It puts the element's state where `column_reduce` looks for it.
    store: Function


def slab_ends(config: KernelConfig) -> SlabEnds:
    nothing = call_each([])
    if not config.has_ends:
        return SlabEnds(nothing, nothing, nothing)
    op = operation_for(config)
    single = config.of_single_elements
    states = column_states(config)
    end_address = states.end_address
    read_column = states.read
    end_view = end_viewer(config)
    load_element = body_loader(single, "global")
    reduce_element = thread_reducer(single)
    finalize = op.finalize
    store_element = body_storer(single)

    @device
    def load(params: Params, strip: Strip, end: Fragment) -> None:
        if _has_ends():
            load_element(params, end_view(params, strip), 0, end)

    @device
    def share(params: Params, strip: Strip, end: Fragment) -> None:
        if _has_ends():
            state = reduce_element(end, end_view(params, strip).options)
            write_state(end_address(cuda.threadIdx.x), True, state)

    @device
    def store(params: Params, strip: Strip, end: Fragment) -> None:
        if _has_ends():
            view = end_view(params, strip)
            state = read_column(view.position, view.owned_end > 0)
            store_element(params, view, 0, end, finalize(state, state, view.options))

    if not config.reduces:
        return SlabEnds(load, nothing, store)
    write_state = state_writer("shared", op.reduction.identity)
    return SlabEnds(load, share, store)


@device
def _has_ends() -> bool:
    return (cuda.threadIdx.x < WARP) & (cuda.blockIdx.y == 0)

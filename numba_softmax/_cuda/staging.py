"""*Staging*: keeping a thread's first fragments in shared memory, in the input's own type.

From compute capability 8.0 the copies are asynchronous and need no registers, so they run several
fragments ahead of the reduction. A thread reads back only what it has staged itself, so no barrier
is needed.
"""

from typing import Protocol

from .._operations.interface import RowStats, State
from .._plan.config import KernelConfig, Params
from .._plan.table import STAGED_AHEAD
from .arch import copy_waiter, device
from .columns import Columns
from .io.load import STAGED, body_loader, fragment_stager
from .io.store import body_storer
from .io.view import Fragment, View
from .operation import operation_for
from .reduce.thread import thread_reducer


class StagingPass(Protocol):
    def __call__(self, params: Params, view: View, values: Fragment, staged: int) -> State:
        """Stage the calling thread's first `staged` fragments, and return the state of those."""


class StagedStorer(Protocol):
    def __call__(
        self, params: Params, view: View, values: Fragment, stats: RowStats, staged: int
    ) -> None:
        """Read the calling thread's `staged` fragments back, and store their results."""


def staging_pass_for(config: KernelConfig) -> StagingPass:
    """Return the pass that runs before the reduction across threads."""
    columns = Columns.of(config)
    reduction = operation_for(config).reduction
    identity = columns.repeat(reduction.identity)
    combine = columns.each(reduction.combine)
    stage = fragment_stager(config)
    wait_for_copies = copy_waiter(config.capability, in_flight=STAGED_AHEAD)
    load_staged = body_loader(config, STAGED)
    reduce_body = thread_reducer(config, config.body)

    @device
    def stage_and_reduce(params: Params, view: View, values: Fragment, staged: int) -> State:
        state = identity
        # A software pipeline. Each round starts one fragment's copy, and reduces the fragment whose
        # copy was started STAGED_AHEAD rounds earlier. The rounds below 0 only start copies.
        for fragment in range(-STAGED_AHEAD, staged):
            if fragment + STAGED_AHEAD < staged:
                stage(params, view, fragment + STAGED_AHEAD)
            wait_for_copies()
            if fragment >= 0:
                load_staged(params, view, fragment, values)
                state = combine(state, reduce_body(values, view.options), view.options)
        return state

    return stage_and_reduce


def staged_storer(config: KernelConfig) -> StagedStorer:
    """Return the pass that runs after the reduction across threads."""
    load_staged = body_loader(config, STAGED)
    store_body = body_storer(config)

    @device
    def store_staged(
        params: Params, view: View, values: Fragment, stats: RowStats, staged: int
    ) -> None:
        for fragment in range(staged):
            load_staged(params, view, fragment, values)
            store_body(params, view, fragment, values, stats)

    return store_staged

"""The lanes of a warp all-reduce their states with butterfly shuffles.

In each step of a *butterfly*, a lane swaps its value with a partner, whose number differs from its
own in one bit. Both combine the two values. With 4 lanes for each row:

    step 0:  t0 <-> t1    t2 <-> t3
    step 1:  t0 <-> t2    t1 <-> t3        all four now have the row's state
"""

from functools import cache
from typing import Protocol

from ..._operations.interface import Function, OptionValues, Real, Reduction, State
from ..._plan.config import WARP
from ..arch import cast_like, cuda, device, has_redux, larger, max_over_warp, zipped
from ..columns import ONE_ROW, Columns

FULL_MASK = 0xFFFFFFFF


class WarpReducer(Protocol):
    def __call__(self, state: State, options: OptionValues | None, /) -> State:
        """Combine the states of the lanes that share a row. Each of those lanes gets the result.

        All 32 lanes of the warp must call it together. They may do so any number of times.
        `options` may be None if the reduction reads none of them.
        """


@cache
def warp_reduce(
    reduction: Reduction,
    lanes: int = WARP,
    columns: Columns = ONE_ROW,
    *,
    in_any_block: bool = False,
) -> WarpReducer:
    """Return the all-reduce over each group of `lanes` lanes, where `lanes` is a power of two.

    A lane normally takes its number from `threadIdx.x`, which needs a block with one axis. With
    `in_any_block`, a reduction that has a `rescale` uses `laneid`, and so works in a block of any
    shape. A reduction that `is_symmetric` needs no lane number.
    """
    steps = lanes.bit_length() - 1
    # The distance between the lanes of one row. It is above 1 if neighbours take different columns.
    stride = columns.threads_across
    if reduction.rescale and steps:
        return columns.each(_max_then_sum(reduction, steps, stride, in_any_block))
    return columns.each(_with_combine(reduction, steps, stride))


def _max_then_sum(reduction: Reduction, steps: int, stride: int, in_any_block: bool) -> WarpReducer:
    """For a state that is a maximum and sums: one butterfly for the maximum, then one for each sum.

    In between, a lane rescales its sums to the row's maximum. That takes one exponential, where
    `combine` would take one in each step. From compute capability 8.0, a whole warp finds its
    maximum with the `redux` instruction, and needs no butterfly for it.
    """
    is_whole_warp = 1 << steps == WARP and not in_any_block
    rescale = reduction.rescale
    assert rescale is not None
    as_state = cast_like(reduction.identity)

    @device
    def warp_sum(value: Real) -> Real:
        for step in range(steps):
            value += cuda.shfl_xor_sync(FULL_MASK, value, stride << step)
        return value

    warp_sum_each = zipped(warp_sum)

    @device
    def reduce(state: State, options: OptionValues | None) -> State:
        row_max = state[0]
        owns_max = True
        if is_whole_warp and has_redux():
            row_max, owns_max = max_over_warp(row_max)
        else:
            lane = cuda.laneid if in_any_block else cuda.threadIdx.x  # Only its low 5 bits count.
            for step in range(steps):
                row_max, owns_max = max_with_partner(row_max, owns_max, lane, stride << step)
        own_sums = rescale(state, row_max, owns_max, options)
        return as_state((row_max, *warp_sum_each(own_sums)))

    return reduce


@device
def max_with_partner(own: Real, owns_max: bool, lane: int, lane_mask: int) -> tuple[Real, bool]:
    """One step of a butterfly for the maximum. Return it, and whether this lane still owns it.

    `rescale` needs exactly one of a row's lanes to own the maximum. So if the partners tie, the
    lower lane keeps it.
    """
    other = cuda.shfl_xor_sync(FULL_MASK, own, lane_mask)
    is_lower_lane = lane & lane_mask == 0
    return larger(own, other), owns_max & ((own > other) | ((own == other) & is_lower_lane))


def _with_combine(reduction: Reduction, steps: int, stride: int) -> WarpReducer:
    """For any other state: one butterfly, with the reduction's `combine` in each step."""
    combine_with_partner = partner_combiner(reduction)
    as_state = cast_like(reduction.identity)

    @device
    def reduce(own: State, options: OptionValues | None) -> State:
        state = as_state(own)
        for step in range(steps):
            state = combine_with_partner(state, stride << step, options)
        return state

    return reduce


@cache
def partner_combiner(reduction: Reduction) -> Function:
    """Return one step of a butterfly, in which a lane swaps states with a partner and combines."""
    combine = reduction.combine
    is_symmetric = reduction.is_symmetric
    as_state = cast_like(reduction.identity)

    @device
    def combine_with_partner(state: State, lane_mask: int, options: OptionValues | None) -> State:
        other = as_state(shuffle_each(state, lane_mask))
        # Both partners put the lower lane's state first, so that they get the same bits.
        goes_first = is_symmetric or cuda.threadIdx.x & lane_mask == 0
        first, second = (state, other) if goes_first else (other, state)
        return as_state(combine(first, second, options))

    return combine_with_partner


@device
def _shuffle(value: Real, lane_mask: int) -> Real:
    return cuda.shfl_xor_sync(FULL_MASK, value, lane_mask)


shuffle_each = zipped(_shuffle)

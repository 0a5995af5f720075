"""The lanes of a warp all-reduce their states with butterfly shuffles."""

from functools import cache
from typing import Protocol

from ..._operations.interface import Function, OptionValues, Real, Reduction, State
from ..._plan.config import WARP
from ..arch import cast_like, cuda, device, zipped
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
    """Return `reduce(state, options) -> state`, over each run of `lanes`, a power of two.

    All 32 lanes must call it together, as often as they like. The block is one-dimensional, unless
    `in_any_block` is set for a reduction with a `rescale`.
    """
    steps = lanes.bit_length() - 1
    # Columns lie on neighbouring lanes, so the lanes of one row are this far apart.
    stride = columns.threads_across
    if reduction.rescale and steps:
        return columns.each(_max_then_sum(reduction, steps, stride, in_any_block))
    return columns.each(_with_combine(reduction, steps, stride))


def _max_then_sum(reduction: Reduction, steps: int, stride: int, in_any_block: bool) -> WarpReducer:
    """One butterfly finds the maximum, and then one adds up each sum.

    A lane takes one exponential to rescale its sums, where `combine` would take one in each step.
    """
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
        for step in range(steps):
            lane = cuda.laneid if in_any_block else cuda.threadIdx.x  # The low bits are the same.
            row_max, owns_max = max_with_partner(row_max, owns_max, lane, stride << step)
        return as_state((row_max, *warp_sum_each(rescale(state, row_max, owns_max, options))))

    return reduce


@device
def max_with_partner(own: Real, owns_max: bool, lane: int, lane_mask: int) -> tuple[Real, bool]:
    """One step of a butterfly for the maximum. Of two lanes that tie, the lower one owns it."""
    other = cuda.shfl_xor_sync(FULL_MASK, own, lane_mask)
    is_lower_lane = lane & lane_mask == 0
    return max(own, other), owns_max & ((own > other) | ((own == other) & is_lower_lane))


def _with_combine(reduction: Reduction, steps: int, stride: int) -> WarpReducer:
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

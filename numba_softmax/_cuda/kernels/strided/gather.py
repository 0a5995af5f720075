"""A *gather*: a few lanes read one column's states from their slots, and reduce them to one.

A block gathers many columns at once, each with a power of two of neighbouring lanes. If a column
has `n` lanes, each reads every `n`-th of its slots, and they then combine what they have with
shuffles. The rest of the block waits meanwhile, so the code is written for a short chain of
dependent instructions. `is_below(a, b)` is `a < b` in 32 bits, where Numba would compare in 64.

There are two gathers: of the threads' slots, and of the parts' slots. `reduce.py` puts them
together for each scope, and gives each the `Destination` of its results.
"""

from collections.abc import Callable
from functools import cache
from typing import Protocol

from ...._operations.interface import OptionValues, Real, Reduction, State
from ...._plan.config import WARP, KernelConfig, Params, state_bytes
from ...arch import (
    assume_int32,
    assume_uniform,
    cast_like,
    cuda,
    device,
    is_below,
    larger,
    no_unroll,
    state_reader,
    zipped,
)
from ...io.fold import FoldView
from ...operation import operation_for
from ...reduce.warp import max_with_partner, partner_combiner, shuffle_each
from .ends import ends_adder
from .slots import gap_adder
from .views import Strip, element_viewer

MAX_SHUFFLE_ROUNDS = WARP.bit_length() - 1  # In a butterfly over a whole warp.

FourStates = tuple[State, State, State, State]
# (address, start, stop, stride, options) -> the states at those offsets, combined into four
SlotsReader = Callable[[int, int, int, int, OptionValues], FourStates]
# (a, b, c, d, lanes, options) -> the state of the four states of all the column's lanes
LanesReducer = Callable[[State, State, State, State, int, OptionValues], State]


class Destination(Protocol):
    """A device function that puts a gathered column's state where it is needed next.

    All the column's `lanes` call it with the same `state`, each with its own number as `lane`. The
    `column_view` is of the column's first element, and its `slot` is the column's number in the
    strip.
    """

    def __call__(
        self,
        params: Params,
        strip: Strip,
        column_view: FoldView,
        lane: int,
        lanes: int,
        state: State,
    ) -> object: ...


class Gather(Protocol):
    """A device function that gathers the strip's columns in `range(first_column, end_column)`.

    Each column has `count` slots, which are `strip_width` apart, and column 0's first is at
    `address`. Each column gets `2**lanes_log2` lanes. Every thread of the block must call it.
    """

    def __call__(
        self,
        params: Params,
        strip: Strip,
        address: int,
        count: int,
        first_column: int,
        end_column: int,
        lanes_log2: int,
    ) -> None: ...


def thread_slots_gatherer(config: KernelConfig, destination: Destination) -> Gather:
    """Return the gather of the threads' slots, which also takes in the slots of the slab's ends."""
    reduction = operation_for(config).reduction
    read_slots = _slots_reader(reduction, "shared", has_gaps=True)
    return _gatherer(config, read_slots, destination, adds_ends=config.vectors_wrap)


def part_slots_gatherer(config: KernelConfig, space: str, destination: Destination) -> Gather:
    """Return the gather of the parts' slots, which are in "shared" or "global" memory."""
    read_slots = _slots_reader(operation_for(config).reduction, space, has_gaps=False)
    return _gatherer(config, read_slots, destination, adds_ends=False)


def _gatherer(
    config: KernelConfig, read_slots: SlotsReader, destination: Destination, *, adds_ends: bool
) -> Gather:
    reduction = operation_for(config).reduction
    size = state_bytes(reduction.identity)
    element_view = element_viewer(config.of_single_elements)
    reduce_lanes = _lanes_reducer(reduction)
    if adds_ends:
        add_ends = ends_adder(config)

    @device
    def gather(
        params: Params,
        strip: Strip,
        address: int,
        count: int,
        first_column: int,
        end_column: int,
        lanes_log2: int,
    ) -> None:
        # The mask changes nothing, but tells the compiler that the shift stays within 32 bits.
        lanes = assume_int32(1 << (lanes_log2 & (WARP - 1)))
        lane = cuda.threadIdx.x & (lanes - 1)
        pitch = params.fold.strip_width * size  # The bytes from a column's slot to its next.
        # A warp stays in the loop as a whole, since all its lanes must take part in the shuffles.
        warps_first_column = first_column + assume_uniform((cuda.threadIdx.x & -WARP) >> lanes_log2)
        while is_below(warps_first_column, end_column):
            no_unroll()
            strip_column = warps_first_column + ((cuda.threadIdx.x & (WARP - 1)) >> lanes_log2)
            is_active = is_below(strip_column, end_column)
            column_view = element_view(params, strip, assume_int32(strip_column), 0, is_active)
            start = strip_column * size + lane * pitch
            stop = count * pitch if is_active else 0
            a, b, c, d = read_slots(address, start, stop, lanes * pitch, column_view.options)
            if adds_ends and is_active & (lane == 0) & (cuda.blockIdx.y == 0):
                d = add_ends(params, strip, column_view, d)
            state = reduce_lanes(a, b, c, d, lanes, column_view.options)
            if is_active:
                destination(params, strip, column_view, lane, lanes, state)
            warps_first_column += cuda.blockDim.x >> lanes_log2

    return gather


@cache
def _slots_reader(reduction: Reduction, space: str, *, has_gaps: bool) -> SlotsReader:
    """Return the function with which a lane reads its slots: `range(start, stop, stride)`.

    Those are offsets in bytes from `address`, before any gaps are added. The lane reads four slots
    at a time, so that their latencies overlap, and keeps four running states.
    """
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    read_state = state_reader(space, reduction.identity)
    with_gaps = gap_adder(state_bytes(reduction.identity))

    @device
    def read_one(address: int, offset: int, stop: int) -> State:
        slot_address = address + (with_gaps(offset) if has_gaps else assume_int32(offset))
        return read_state(slot_address, is_below(offset, stop))

    @device
    def read_four(address: int, offset: int, stop: int, stride: int) -> FourStates:
        return (
            read_one(address, offset, stop),
            read_one(address, offset + stride, stop),
            read_one(address, offset + 2 * stride, stop),
            read_one(address, offset + 3 * stride, stop),
        )

    @device
    def read_slots(
        address: int, start: int, stop: int, stride: int, options: OptionValues
    ) -> FourStates:
        a, b, c, d = read_four(address, start, stop, stride)
        offset = start + 4 * stride
        while is_below(offset, stop):
            no_unroll()
            e, f, g, h = read_four(address, offset, stop, stride)
            a, b = as_state(combine(a, e, options)), as_state(combine(b, f, options))
            c, d = as_state(combine(c, g, options)), as_state(combine(d, h, options))
            offset += 4 * stride
        return a, b, c, d

    return read_slots


@cache
def _lanes_reducer(reduction: Reduction) -> LanesReducer:
    """Return the all-reduce over a column's lanes, each of which has four states.

    It is `warp_reduce` for a number of lanes that is known only at run time. All 32 lanes of a warp
    must call it together, with the same `lanes`.
    """
    return _max_then_sum(reduction) if reduction.rescale else _with_combine(reduction)


def _max_then_sum(reduction: Reduction) -> LanesReducer:
    """One butterfly finds the maximum, and a second adds up the sums, rescaled to that maximum.

    Rescaling a lane's four states takes four exponentials, which can all run at once. With
    `combine`, each round of the butterfly would have to wait for an exponential of its own.
    """
    rescale = reduction.rescale
    assert rescale is not None
    as_state = cast_like(reduction.identity)
    add_each = zipped(device(lambda a, b: a + b))

    @device
    def reduce(a: State, b: State, c: State, d: State, lanes: int, options: OptionValues) -> State:
        max_ab, max_cd = larger(a[0], b[0]), larger(c[0], d[0])
        column_max: Real = larger(max_ab, max_cd)
        owns_max = True
        for k in range(MAX_SHUFFLE_ROUNDS):
            if not is_below(1 << k, lanes):
                break
            column_max, owns_max = max_with_partner(column_max, owns_max, cuda.threadIdx.x, 1 << k)

        # `rescale` must be told that exactly one state owns the maximum. In a tie, it is the first.
        ab_owns, cd_owns = owns_max & (max_ab >= max_cd), owns_max & (max_ab < max_cd)
        sums_ab = add_each(
            rescale(a, column_max, ab_owns & (a[0] >= b[0]), options),
            rescale(b, column_max, ab_owns & (a[0] < b[0]), options),
        )
        sums_cd = add_each(
            rescale(c, column_max, cd_owns & (c[0] >= d[0]), options),
            rescale(d, column_max, cd_owns & (c[0] < d[0]), options),
        )
        sums = add_each(sums_ab, sums_cd)
        for k in range(MAX_SHUFFLE_ROUNDS):
            if not is_below(1 << k, lanes):
                break
            sums = add_each(sums, shuffle_each(sums, 1 << k))
        return as_state((column_max, *sums))

    return reduce


def _with_combine(reduction: Reduction) -> LanesReducer:
    """One butterfly of whole states, for a reduction that has no `rescale`."""
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    combine_with_partner = partner_combiner(reduction)

    @device
    def reduce(a: State, b: State, c: State, d: State, lanes: int, options: OptionValues) -> State:
        state = as_state(combine(combine(a, b, options), combine(c, d, options), options))
        lane_mask = 1
        while is_below(lane_mask, lanes):
            no_unroll()
            state = combine_with_partner(state, lane_mask, options)
            lane_mask *= 2
        return state

    return reduce

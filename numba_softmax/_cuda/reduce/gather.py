"""A few lanes *gather* a column: they read its states from memory, and reduce them to one.

The rest of the block waits meanwhile, so what counts is the length of the chain of instructions.
"""

from functools import cache

from ..._operations.interface import Function, OptionValues, Real, Reduction, State
from ..._plan.config import BANK_ROW_BYTES_LOG2, WARP, state_bytes
from ..._problem.layout import VECTOR_BYTES
from ..arch import assume_int32, cast_like, cuda, device, is_below, no_unroll, state_reader, zipped
from .warp import max_with_partner, partner_combiner, shuffle_each

WARP_STEPS = WARP.bit_length() - 1
Four = tuple[State, State, State, State]


@cache
def padder(size: int) -> Function:
    """Return `padded(offset)`, which leaves a gap after each row of shared memory's banks.

    A thread's slots are neighbours, so without the gaps a warp's writes would meet in a few banks.
    """
    gap = min(size, VECTOR_BYTES)
    return device(lambda offset: offset + (assume_int32(offset) >> BANK_ROW_BYTES_LOG2) * gap)


@cache
def states_reader(reduction: Reduction, space: str, is_padded: bool) -> Function:
    """Return the function that turns the states at `address + range(start, stop, step)` into four.

    It reads four at a time, so that their latencies overlap.
    """
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    read_state = state_reader(space, reduction.identity)
    padded = padder(state_bytes(reduction.identity))

    @device
    def read(address: int, offset: int, stop: int) -> State:
        at = address + (padded(offset) if is_padded else assume_int32(offset))
        return read_state(at, is_below(offset, stop))

    @device
    def read_four(address: int, offset: int, stop: int, step: int) -> Four:
        return (
            read(address, offset, stop),
            read(address, offset + step, stop),
            read(address, offset + 2 * step, stop),
            read(address, offset + 3 * step, stop),
        )

    @device
    def read_states(address: int, start: int, stop: int, step: int, row: OptionValues) -> Four:
        a, b, c, d = read_four(address, start, stop, step)
        offset = start + 4 * step
        while is_below(offset, stop):
            no_unroll()
            e, f, g, h = read_four(address, offset, stop, step)
            a, b = as_state(combine(a, e, row)), as_state(combine(b, f, row))
            c, d = as_state(combine(c, g, row)), as_state(combine(d, h, row))
            offset += 4 * step
        return a, b, c, d

    return read_states


@cache
def lanes_reducer(reduction: Reduction) -> Function:
    """Return `reduce(a, b, c, d, lanes, options)`, over four states in each of a run of `lanes`.

    All 32 lanes must call it together, with the same power of two.
    """
    return _max_then_sum(reduction) if reduction.rescale else _with_combine(reduction)


def _max_then_sum(reduction: Reduction) -> Function:
    """As in `warp.py`. No exponential waits for another."""
    rescale = reduction.rescale
    assert rescale is not None
    as_state = cast_like(reduction.identity)
    add_each = zipped(device(lambda a, b: a + b))

    @device
    def reduce(a: State, b: State, c: State, d: State, lanes: int, row: OptionValues) -> State:
        of_ab, of_cd = max(a[0], b[0]), max(c[0], d[0])
        row_max: Real = max(of_ab, of_cd)
        owns_max = True
        for step in range(WARP_STEPS):
            if not is_below(1 << step, lanes):
                break
            row_max, owns_max = max_with_partner(row_max, owns_max, cuda.threadIdx.x, 1 << step)

        in_ab, in_cd = owns_max & (of_ab >= of_cd), owns_max & (of_ab < of_cd)
        sums_ab = add_each(
            rescale(a, row_max, in_ab & (a[0] >= b[0]), row),
            rescale(b, row_max, in_ab & (a[0] < b[0]), row),
        )
        sums_cd = add_each(
            rescale(c, row_max, in_cd & (c[0] >= d[0]), row),
            rescale(d, row_max, in_cd & (c[0] < d[0]), row),
        )
        sums = add_each(sums_ab, sums_cd)
        for step in range(WARP_STEPS):
            if not is_below(1 << step, lanes):
                break
            sums = add_each(sums, shuffle_each(sums, 1 << step))
        return as_state((row_max, *sums))

    return reduce


def _with_combine(reduction: Reduction) -> Function:
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    combine_with_partner = partner_combiner(reduction)

    @device
    def reduce(a: State, b: State, c: State, d: State, lanes: int, row: OptionValues) -> State:
        state = as_state(combine(combine(a, b, row), combine(c, d, row), row))
        distance = 1
        while is_below(distance, lanes):
            no_unroll()
            state = combine_with_partner(state, distance, row)
            distance *= 2
        return state

    return reduce

"""Where a thread's elements are: their indices along the row, and their addresses."""

from typing import Any, NamedTuple

from .._layout import VECTOR_BYTES
from .._operations import Function
from .._plan.variant import WARP, Problem, Variant
from .._types import SIZES
from .share import Share, offset_of, region
from .target import cuda, device, primitives

divide, narrow = primitives.divide, primitives.narrow


class Places(NamedTuple):
    vector: Function  # (share, chunk, v) -> index, and whether the row has it
    seen: Function  # (problem, share, index) -> whether a causal mask shows any of that vector
    edge: Function  # (share, slot) -> as `vector`
    shelf: Function  # (problem, chunk, v, operand) -> address in shared memory


def places_for(variant: Variant) -> Places:
    lanes, vectors, along, inputs = variant.lanes, variant.vectors, variant.along, variant.inputs
    starts_early, last_track = variant.edges > 0 and variant.scope != "warp", variant.tracks - 1

    @device
    def vector(share: Share, chunk: int, v: int) -> tuple[int, bool]:
        first = share.first + chunk * share.stride
        wanted = v * lanes < narrow(min(share.vectors - first, vectors * lanes))
        if starts_early:
            wanted &= (v > 0) | (first >= 0)
        return share.body + first * along + v * lanes * along, wanted

    @device
    def seen(problem: Problem, share: Share, index: int) -> bool:
        return index < share.origins[-1] + last_track * problem.kept.strides[-1][0]

    @device
    def edge(share: Share, slot: int) -> tuple[int, bool]:
        index = share.begin + slot * lanes + share.rank
        index += share.vectors * along if index >= share.body else 0
        return index, (index < share.end) & (share.rank < lanes)

    @device
    def shelf(problem: Problem, chunk: int, v: int, operand: int) -> Any:
        warp, lane = divide(chunk * cuda.blockDim.x + cuda.threadIdx.x, WARP)
        first = region(problem, 2) + (warp * inputs * vectors * WARP + lane) * VECTOR_BYTES
        return first + (operand * vectors + v) * WARP * VECTOR_BYTES

    return Places(vector, seen, edge, shelf)


def addresser(variant: Variant, operand: int) -> Function:
    """Return a function that gives the address of element `e` of the vector at `index`."""
    columns, itemsize = variant.columns, SIZES[variant.types[operand]]
    packed = not columns and variant.ranks[1] == 1 and variant.modes[operand] != "scalar"

    @device
    def address(problem: Problem, share: Share, index: int, e: int) -> Any:
        origin = share.origins[operand]
        if packed:  # A constant stride lets all of a thread's accesses share one address register.
            return origin + index * itemsize
        if columns:
            origin += e * problem.kept.strides[operand][0]
            return origin + offset_of(index, problem.axis, operand)
        return origin + offset_of(index + e, problem.axis, operand)

    return address

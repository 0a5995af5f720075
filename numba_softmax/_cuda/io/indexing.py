"""From a row's number or an element's index to an address."""

from ..._plan.config import RECIPROCAL_BITS, SHARED_HEADER, WARP, FastDivShape, Params
from ..arch import assume_int32, device, shared_base, umulhi, umulhi32

Origins = tuple[int, ...]  # The address of a thread's first row, in each operand.
# The `thread` of a thread with no row. It is neither the first of a row nor in its first warp.
IDLE = WARP


@device
def fast_divmod(index: int, shape: FastDivShape, dimension: int) -> tuple[int, int]:
    """Return `divmod(index, size)` of one dimension."""
    size = shape.shape[dimension]
    quotient = umulhi(2 * index, shape.reciprocals[dimension])  # Right, or 1 too small.
    remainder = index - quotient * size
    return (quotient + 1, remainder - size) if remainder >= size else (quotient, remainder)


@device
def small_divmod(number: int, size: int, reciprocal: int) -> tuple[int, int]:
    """Return `divmod(number, size)` for a product from 0 to 2**30, given `small_reciprocal`."""
    quotient = umulhi32(number << (32 - RECIPROCAL_BITS), reciprocal)
    return quotient, assume_int32(number - quotient * size)


@device
def offset_of(index: int, shape: FastDivShape, strides: tuple[int, ...], first: int = 0) -> int:
    """Return a flat index's coordinates, from dimension `first` on, dotted with `strides`."""
    offset = 0
    last = len(strides) - 1
    for dimension in range(first, last):
        index, coordinate = fast_divmod(index, shape, dimension)
        offset += coordinate * strides[dimension]
    return offset + index * strides[last]


@device
def row_address(operand: int, params: Params, row: int) -> int:
    return params.addresses[operand] + offset_of(row, params.kept, params.kept.strides[operand])


@device
def shared_region(params: Params, number: int) -> int:
    """Return the address of one of the equal regions at the start of shared memory."""
    return shared_base() + SHARED_HEADER + number * params.region_bytes

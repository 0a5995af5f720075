"""From a row's number or an element's index to an address."""

from functools import cache

from ..._operations.interface import Function
from ..._plan.config import SHARED_HEADER, FastDivShape, KernelConfig, Params
from ..._support.dtypes import SIZES
from ..arch import device, shared_base, umulhi

Origins = tuple[int, ...]  # The address of a thread's first row, in each operand.


@device
def fast_divmod(index: int, shape: FastDivShape, dimension: int) -> tuple[int, int]:
    """Return `divmod(index, size)` of one dimension."""
    size = shape.shape[dimension]
    quotient = umulhi(2 * index, shape.reciprocals[dimension])  # Right, or 1 too small.
    remainder = index - quotient * size
    return (quotient + 1, remainder - size) if remainder >= size else (quotient, remainder)


@device
def offset_of(index: int, shape: FastDivShape, strides: tuple[int, ...]) -> int:
    """Return the dot product of a flat index's coordinates with `strides`."""
    offset = 0
    last = len(strides) - 1
    for dimension in range(last):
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


@cache
def element_addresser(config: KernelConfig, operand: int) -> Function:
    """Return `address(params, origins, index, e)`, of element `e` of the vector at `index`."""
    itemsize = SIZES[config.dtypes[operand]]
    is_columns = config.is_columns
    is_contiguous = (
        not is_columns and config.reduced_rank == 1 and config.accesses[operand] != "scalar"
    )

    @device
    def address(params: Params, origins: Origins, index: int, e: int) -> int:
        origin = origins[operand]
        if is_contiguous:  # With a constant stride, a thread's accesses share an address register.
            return origin + index * itemsize
        strides = params.reduced.strides[operand]
        if is_columns:
            origin += e * params.kept.strides[operand][0]
            return origin + offset_of(index, params.reduced, strides)
        return origin + offset_of(index + e, params.reduced, strides)

    return address

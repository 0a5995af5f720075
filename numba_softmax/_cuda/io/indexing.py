"""From a row's number or an element's index to an address."""

from ..._operations.interface import Function
from ..._plan.config import RECIPROCAL_BITS, SHARED_HEADER, WARP, FastDivShape, KernelConfig, Params
from ..arch import assume_int32, assume_uint32, clamp32, device, shared_base, umulhi, umulhi32

# For each operand, the address at which a thread's row starts, or the first of its columns.
Origins = tuple[int, ...]
# The value of `view.thread` in a thread that has no row. Only thread 0 stores row outputs, and only
# the first warp takes the head and the tail, so a thread with this number does neither.
IDLE = WARP


def index_arithmetic(config: KernelConfig) -> tuple[Function, Function]:
    """Return `narrow(index)` and `clamp(index, low, high)`, which work in 32 bits if they can.

    They can if the row stays on the chip. That shortens the arithmetic before a thread's first
    load, which is a good share of a small array's time. Otherwise `narrow` does nothing.
    """
    operation = config.operation
    is_on_chip = config.storage in ("registers", "tile", "shared") and operation.goes_over_rows
    if is_on_chip and not operation.has_segments:
        return assume_int32, clamp32
    return _unchanged, _clamp


@device
def _unchanged(number: int) -> int:
    return number


@device
def _clamp(number: int, low: int, high: int) -> int:
    return min(max(number, low), high)


@device
def fast_divmod(index: int, shape: FastDivShape, dimension: int) -> tuple[int, int]:
    """Return `divmod(index, size)` for the size of one dimension, by multiplying."""
    size = shape.shape[dimension]
    # The reciprocal is 2**63 / size, rounded down, so this quotient is right or 1 too small.
    quotient = umulhi(2 * index, shape.reciprocals[dimension])
    remainder = index - quotient * size
    return (quotient + 1, remainder - size) if remainder >= size else (quotient, remainder)


@device
def fast_divmod32(index: int, shape: FastDivShape, dimension: int) -> tuple[int, int]:
    """Do `fast_divmod` in 32-bit arithmetic. The index and the size must be below 2**31."""
    size = assume_int32(shape.shape[dimension])
    quotient = umulhi32(2 * index, shape.reciprocals[dimension] >> 32)
    remainder = assume_int32(index - quotient * size)
    is_low = remainder >= size  # Whether the quotient is 1 too small.
    return assume_uint32(quotient + is_low), assume_uint32(remainder - (size if is_low else 0))


@device
def small_divmod(number: int, size: int, reciprocal: int) -> tuple[int, int]:
    """Return `divmod(number, size)` in 32-bit arithmetic, given `small_reciprocal(size)`.

    `number * size` must be from 0 to 2**30.
    """
    quotient = umulhi32(number << (32 - RECIPROCAL_BITS), reciprocal)
    return quotient, assume_int32(number - quotient * size)


@device
def offset_of(index: int, shape: FastDivShape, strides: tuple[int, ...], first: int = 0) -> int:
    """Split a flat index into coordinates in `shape`, and return the sum of each times its stride.

    The dimensions are innermost first, and `index` counts only those from `first` on.
    """
    offset = 0
    last = len(strides) - 1
    for dimension in range(first, last):
        index, coordinate = fast_divmod(index, shape, dimension)
        offset += coordinate * strides[dimension]
    return offset + index * strides[last]


@device
def row_address(operand: int, params: Params, row: int) -> int:
    """Return the address at which a row starts in one operand."""
    return params.addresses[operand] + offset_of(row, params.kept, params.kept.strides[operand])


@device
def shared_region(params: Params, number: int) -> int:
    """Return the address of one of the equal regions that follow the header of shared memory.

    In the tile kernel each region holds a tile. Elsewhere the first two are the reduction buffers,
    and the staged fragments start where a third would.
    """
    return shared_base() + SHARED_HEADER + number * params.region_bytes

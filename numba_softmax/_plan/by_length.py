"""The tiling of a batch-invariant call.

Only the row's length and the size of its elements decide the tiling, and with it the order of sums.
Nothing here may look at the number of rows, or at whether anything is stored.
"""

from .._support.dtypes import SIZES
from . import table
from .build import Tiling
from .costs import TilingCosts


def by_length(costs: TilingCosts) -> Tiling:
    itemsize = SIZES[costs.layout.acc_dtype]
    numbers_per_vector = costs.layout.operation.sizes.element * costs.vector_size
    vectors = max(table.FRAGMENT_ELEMENTS[itemsize] // numbers_per_vector, 1)
    for threads, elements in table.ROW_SPLITS[itemsize]:
        if threads * elements >= costs.layout.length and elements // costs.vector_size <= vectors:
            return costs.in_warps(threads, elements // costs.vector_size, table.WARP_BLOCK_SIZE)

    sizes, aim = costs.cluster_sizes, table.MAX_BLOCK_SIZE[itemsize]
    parts = next((size for size in sizes if costs.threads(vectors, size) <= aim), sizes[-1])
    threads = costs.threads(vectors, parts)
    if threads <= table.MAX_LONE_BLOCK_SIZE:
        return costs.in_registers(vectors, parts=parts)
    return costs.in_blocks("streamed", min(threads, table.ONLINE_BLOCK_SIZE), vectors, parts=parts)

"""The tiling of a batch-invariant call, and of a search.

Only the row's length and the size of its elements decide it, and so the order of the row's sums.
Nothing here may look at the number of rows, or at whether the operation stores anything.
"""

from .._support.dtypes import SIZES
from . import table
from .build import Tiling
from .config import WARP
from .costs import TilingCosts


def by_length(costs: TilingCosts, kernel: str | None = None) -> Tiling:
    """Only a search can have a forced `kernel`."""
    tiling = _tiling(costs, kernel)
    return tiling._replace(registers=table.SEARCH_REGISTERS) if _has_rounds(costs) else tiling


def _has_rounds(costs: TilingCosts) -> bool:
    """Whether it is a search whose number of sweeps depends on the data."""
    return costs.layout.operation.searches and not costs.layout.operation.picks


def _tiling(costs: TilingCosts, kernel: str | None) -> Tiling:
    itemsize = SIZES[costs.layout.acc_dtype]
    numbers_per_vector = costs.layout.operation.sizes.element * costs.vector_size
    vectors = max(table.FRAGMENT_ELEMENTS[itemsize] // numbers_per_vector, 1)
    sizes = [size for size in table.CLUSTER_SIZES if size <= costs.gpu.max_cluster_size]
    match kernel:
        case None | "warp" if in_warp := _in_warp(costs, vectors):
            return in_warp
        case "warp":
            raise ValueError(
                f"a warp searches at most {WARP * vectors * costs.vector_size} elements"
            )
        case "block":
            return costs.in_registers(vectors)
        case "online":
            return _streamed(costs, vectors, parts=1)
        case "cluster" if len(sizes) == 1:
            raise ValueError("clusters need compute capability 9.0")
        case "cluster":
            sizes = sizes[1:]
        case "strided" | "cooperative":
            raise ValueError("a search runs in a warp, a block or a cluster, or online")

    aim = table.MAX_BLOCK_SIZE[itemsize]
    parts = next((size for size in sizes if costs.threads(vectors, size) <= aim), sizes[-1])
    if costs.threads(vectors, parts) <= table.MAX_LONE_BLOCK_SIZE:
        return costs.in_registers(vectors, parts=parts)
    return _streamed(costs, vectors, parts)


def _in_warp(costs: TilingCosts, max_vectors: int) -> Tiling | None:
    groups = table.ROW_GROUPS[SIZES[costs.layout.acc_dtype]]
    if _has_rounds(costs):  # All of a warp's lanes must take part in each shuffle.
        groups = tuple((WARP, elements) for elements in table.SEARCH_WARP_ELEMENTS)
    for threads, elements in groups:
        vectors = elements // costs.vector_size
        if threads * elements >= costs.layout.length and vectors <= max_vectors:
            return costs.in_warps(threads, vectors, table.WARP_BLOCK_SIZE)
    return None


def _streamed(costs: TilingCosts, vectors: int, parts: int) -> Tiling:
    block_size = min(costs.threads(vectors, parts), table.ONLINE_BLOCK_SIZE)
    return costs.in_blocks("streamed", block_size, vectors, parts=parts)

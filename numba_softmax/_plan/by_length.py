"""The tiling of a batch-invariant call, and of a search.

In `by_length`, only the row's length and the size of its elements decide it, and so the order of
the row's sums. Nothing there may look at the number of rows, or at whether anything is stored.
"""

from .._support.dtypes import SIZES
from . import table
from .build import Tiling, resident_warps
from .config import WARP
from .costs import TilingCosts


def by_length(costs: TilingCosts, kernel: str | None = None) -> Tiling:
    """Only a search can have a forced `kernel`."""
    tiling = _tiling(costs, kernel)
    return tiling._replace(registers=table.SEARCH_REGISTERS) if _has_rounds(costs) else tiling


def for_search(costs: TilingCosts, kernel: str | None) -> Tiling:
    """A search waits for one reduction after another, so all rows should be under way at once.

    Where registers cannot hold that many, each row is streamed through a share of the GPU.
    """
    tiling = by_length(costs, kernel)
    if kernel or costs.layout.operation.fusion.batch_invariant:
        return tiling
    row_count = costs.layout.rows
    sm_count = costs.gpu.sm_count
    if costs.layout.operation.picks:
        are_many = row_count > table.FEW_ROWS_PER_SM * sm_count
        return (_for_many_picks(costs) if are_many else None) or tiling
    threads = row_count * tiling.parts * tiling.threads_per_row
    all_fit = threads <= table.SEARCH_THREADS_PER_SM * sm_count
    if tiling.storage == "registers" and (tiling.parts == 1 or all_fit):
        return tiling

    most = min(table.SEARCH_BLOCKS_PER_SM * sm_count / row_count, costs.gpu.max_cluster_size)
    parts = max(size for size in table.SEARCH_CLUSTER_SIZES if size <= max(most, 1))
    vectors = max(tiling.vectors // 2, 1)  # Then the default registers do, and more blocks fit.
    block_size = costs.threads(vectors * table.MIN_SEARCH_FRAGMENTS, parts)
    return costs.in_blocks(
        "streamed", min(block_size, table.ONLINE_BLOCK_SIZE), vectors, parts=parts
    )


def _for_many_picks(costs: TilingCosts) -> Tiling | None:
    """Each sweep ends in shuffles, so a row gets few lanes: the fewer, the more rows there are."""
    tiling = _in_warp(costs, table.PICKING_ROW_SPLITS)
    if tiling is None or tiling.threads_per_row == 1:
        return tiling
    threads_per_sm = costs.layout.rows * tiling.threads_per_row / costs.gpu.sm_count
    is_scalar = costs.vector_size == 1  # Then each of a lane's elements takes a load of its own.
    if threads_per_sm < table.MIN_PICKING_THREADS_PER_SM_TO_HALVE or is_scalar:
        return tiling
    return costs.in_warps(tiling.threads_per_row // 2, 2 * tiling.vectors, table.WARP_BLOCK_SIZE)


def _has_rounds(costs: TilingCosts) -> bool:
    """Whether it is a search whose number of sweeps depends on the data."""
    return costs.layout.operation.searches and not costs.layout.operation.picks


def _tiling(costs: TilingCosts, kernel: str | None) -> Tiling:
    itemsize = SIZES[costs.layout.acc_dtype]
    vectors = _vectors(costs)
    splits = table.ROW_SPLITS[itemsize]
    if _has_rounds(costs):  # All of a warp's lanes must take part in each shuffle.
        splits = tuple((WARP, elements) for elements in table.SEARCH_WARP_ELEMENTS)
    sizes = costs.cluster_sizes
    match kernel:
        case None | "warp" if in_warp := _in_warp(costs, splits):
            return in_warp
        case "warp":
            raise ValueError(
                f"a warp searches at most {WARP * vectors * costs.vector_size} elements"
            )
        case "block":
            most = WARP * resident_warps(table.SEARCH_REGISTERS) * vectors * costs.vector_size
            if _has_rounds(costs) and costs.layout.length > most:
                raise ValueError(f"a block searches at most {most} elements of this type")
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


def _vectors(costs: TilingCosts) -> int:
    numbers_per_vector = costs.layout.operation.sizes.element * costs.vector_size
    return max(table.FRAGMENT_ELEMENTS[SIZES[costs.layout.acc_dtype]] // numbers_per_vector, 1)


def _in_warp(costs: TilingCosts, splits: table.Splits) -> Tiling | None:
    for threads, elements in splits:
        vectors = elements // costs.vector_size
        if threads * elements >= costs.layout.length and vectors <= _vectors(costs):
            return costs.in_warps(threads, vectors, table.WARP_BLOCK_SIZE)
    return None


def _streamed(costs: TilingCosts, vectors: int, parts: int) -> Tiling:
    block_size = min(costs.threads(vectors, parts), table.ONLINE_BLOCK_SIZE)
    return costs.in_blocks("streamed", block_size, vectors, parts=parts)

"""The kernels: a file for each name that `kernel=` takes. Start at `warp.py`.

Each function here takes a `KernelConfig` and returns a kernel, in which all that the config says is
a constant. `storage.py` has the ways to keep a row between its reduction and its store.

Two plans run a kernel from another file than their name's. Short rows or columns that allow no
vectors ("warp" or "strided") run `tile.py`, and an "online" row that is partly staged in shared
memory runs `block.py`. Filters, sampling and top-k run `search.py`, under any name, and ragged
groups run `long_segments.py` and then `ragged.py`.
"""

from ..._operations.interface import Function
from ..._plan.config import KernelConfig
from .block import block_kernel, staged_block_kernel
from .cluster import cluster_kernel
from .cooperative import cooperative_kernel
from .long_segments import merge_kernel, pieces_kernel
from .online import online_kernel
from .ragged import ragged_kernel
from .search import search_kernel
from .strided import strided_kernel
from .tile import tile_kernel
from .warp import warp_kernel


def kernel_for(config: KernelConfig) -> Function:
    if config.operation.has_segments:
        launches = {"first": pieces_kernel, "second": merge_kernel, "third": ragged_kernel}
        return launches[config.which_launch](config)
    if config.operation.searches:
        return search_kernel(config)
    if config.is_columns:
        return strided_kernel(config)
    match config.scope, config.storage:
        case "warp", "registers":
            return warp_kernel(config)
        case "warp", "tile":
            return tile_kernel(config)
        case "block", "registers":
            return block_kernel(config)
        case "block", "shared" | "partly_shared":
            return staged_block_kernel(config)
        case "block", "streamed":
            return online_kernel(config)
        case "cluster", _:
            return cluster_kernel(config)
        case "grid", _:
            return cooperative_kernel(config)
    raise ValueError(f"no kernel has the scope {config.scope} and the storage {config.storage}")

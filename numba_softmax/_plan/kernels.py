"""Which kernel a config runs: the one source for compiling, a plan's name and its shown code."""

from typing import NamedTuple

from .config import KernelConfig


class Kernel(NamedTuple):
    name: str  # What a plan reports, and `kernel=` takes.
    module: str  # The kernel's file in `_cuda/kernels/`.
    factory: str  # The function in that file that makes the kernel from a config.


_OF_ROWS = {
    ("warp", "registers"): Kernel("warp", "warp", "warp_kernel"),
    ("warp", "tile"): Kernel("warp", "tile", "tile_kernel"),
    ("block", "registers"): Kernel("block", "block", "block_kernel"),
    ("block", "shared"): Kernel("block", "block", "staged_block_kernel"),
    ("block", "partly_shared"): Kernel("online", "online", "partly_staged_kernel"),
    ("block", "streamed"): Kernel("online", "online", "online_kernel"),
}
_OF_ROWS_IN_PARTS = {
    "cluster": Kernel("cluster", "cluster", "cluster_kernel"),
    "grid": Kernel("cooperative", "cooperative", "cooperative_kernel"),
}
_OF_SHORT_COLUMNS = Kernel("strided", "short_columns", "short_columns_kernel")
_OF_COLUMNS = Kernel("strided", "strided", "strided_kernel")
_MERGE = Kernel("strided", "strided", "merge_kernel")
_ROUTER = Kernel("warp", "router", "router_kernel")
_SUMMARIES = Kernel("selection", "selection", "summaries_kernel")
_SELECTION = Kernel("selection", "selection", "selection_kernel")
_OF_SEGMENTS = {
    "first": Kernel("ragged", "long_segments", "pieces_kernel"),
    "second": Kernel("ragged", "long_segments", "merge_kernel"),
    "third": Kernel("ragged", "ragged", "ragged_kernel"),
}


def kernel_of(config: KernelConfig) -> Kernel:
    if config.operation.has_segments:
        return _OF_SEGMENTS[config.which_launch]
    if config.storage == "summaries":
        return _SUMMARIES if config.which_launch == "first" else _SELECTION
    if config.operation.selects:
        return (
            _ROUTER if config.operation.picks else Kernel(config.scope, "sampler", "sampler_kernel")
        )
    if config.fold:
        return _MERGE if config.which_launch == "merge" else _OF_COLUMNS
    if config.is_columns and config.storage != "tile":
        return _OF_SHORT_COLUMNS
    return _OF_ROWS_IN_PARTS.get(config.scope) or _OF_ROWS[config.scope, config.storage]

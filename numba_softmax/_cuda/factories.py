"""Which function in `kernels/`, or in an add-on, makes the kernel of a config."""

from .._operations.interface import Function
from .._plan.add_ons import KernelFactory, own_kernels_of
from .._plan.config import KernelConfig
from .kernels.block import block_kernel, staged_block_kernel
from .kernels.cluster import cluster_kernel
from .kernels.cooperative import cooperative_kernel
from .kernels.online import online_kernel, partly_staged_kernel
from .kernels.strided.kernels import merge_kernel, short_columns_kernel, strided_kernel
from .kernels.warp import tile_kernel, warp_kernel


def kernel_for(config: KernelConfig) -> Function:
    return factory_of(config)(config)


def factory_of(config: KernelConfig) -> KernelFactory:
    if add_on := own_kernels_of(config.operation):
        return add_on.factory(config)
    match config.kernel:
        case "warp":
            return tile_kernel if config.storage == "tile" else warp_kernel
        case "block":
            return staged_block_kernel if config.storage == "shared" else block_kernel
        case "online":
            return partly_staged_kernel if config.storage == "partly_shared" else online_kernel
        case "cluster":
            return cluster_kernel
        case "cooperative":
            return cooperative_kernel
    if not config.fold:
        return short_columns_kernel
    return merge_kernel if config.which_launch == "merge" else strided_kernel

"""The kernels: one file for each place that a row can live while it is reduced."""

from ..._operations import Function
from ..._plan.variant import Variant
from . import in_registers, in_shared, in_tile, streamed

_FACTORIES = {
    "registers": in_registers.kernel_for,
    "shared": in_shared.kernel_for,
    "spill": in_shared.kernel_for,
    "tile": in_tile.kernel_for,
    "stream": streamed.kernel_for,
}


def kernel_for(variant: Variant) -> Function:
    """Return the Python function that `numba.cuda` compiles or simulates as the kernel."""
    return _FACTORIES[variant.holding](variant)

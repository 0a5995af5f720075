"""How device functions are compiled."""

from weakref import WeakSet

from llvmlite.ir import IRBuilder
from numba import cuda, types

from ...._operations.interface import Function
from .emit import primitive, ptx

__all__ = ["cuda", "device", "device_functions", "limit_unroll", "no_unroll"]

_NOUNROLL = r".pragma \22nounroll\22;"


device_functions: WeakSet[Function] = WeakSet()  # Their Python functions, for finding typos.


def device(function: Function) -> Function:
    """Make a device function. It is always inlined, or its arrays could not stay in registers."""
    device_functions.add(function)
    return cuda.jit(device=True, forceinline=True)(function)


@primitive(types.void)
def limit_unroll(builder: IRBuilder) -> None:
    """Let NVVM unroll the loop that this is called in a few times, and ptxas no further."""
    ptx(builder, _NOUNROLL).attributes.add("convergent")


@primitive(types.void)
def no_unroll(builder: IRBuilder) -> None:
    """Like `#pragma unroll 1`, for the loop that this is called in."""
    pragma = ptx(builder, _NOUNROLL)  # This stops ptxas,
    set.add(pragma.attributes, "noduplicate")  # and this NVVM. llvmlite's own `add` lacks it.

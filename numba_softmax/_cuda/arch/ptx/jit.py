"""How device functions are compiled."""

from typing import Any
from weakref import WeakSet

from llvmlite.ir import IRBuilder
from numba import cuda, types

from ...._operations.interface import Function
from .emit import primitive, ptx

__all__ = ["cuda", "device", "device_functions", "no_unroll"]


device_functions: WeakSet[Any] = WeakSet()  # Their Python functions, for finding typos.


def device(function: Function) -> Function:
    """Make a device function. It is always inlined, or its arrays could not stay in registers."""
    device_functions.add(function)
    return cuda.jit(device=True, forceinline=True)(function)


@primitive(types.void)
def no_unroll(builder: IRBuilder) -> None:
    """Like `#pragma unroll 1`, for the loop that this is called in."""
    pragma = ptx(builder, r".pragma \22nounroll\22;")  # This stops ptxas,
    set.add(pragma.attributes, "noduplicate")  # and this NVVM. llvmlite's own `add` lacks it.

"""How device functions are compiled."""

from collections.abc import Callable
from typing import TypeVar

from llvmlite.ir import IRBuilder
from numba import cuda, types
from numba.cuda import config
from numba.cuda.extending import overload

from ...._operations.interface import Function
from .emit import primitive, ptx
from .errors import locating_errors

__all__ = ["by_element_type", "by_number_type", "cuda", "device", "limit_unroll", "no_unroll"]
__all__ += ["users_cuda"]

_Function = TypeVar("_Function", bound=Function)

users_cuda = cuda
# Numba's full debug mode would compile each function apart, so its setting gives line numbers.
DEBUG_OPTIONS = {"debug": False, "lineinfo": bool(config.CUDA_DEBUGINFO_DEFAULT)}
_NOUNROLL = r".pragma \22nounroll\22;"


def device(function: _Function) -> _Function:
    """Make a device function. It is always inlined, or its arrays could not stay in registers."""
    dispatcher = cuda.jit(device=True, forceinline=True, **DEBUG_OPTIONS)(function)
    dispatcher.compile_device = locating_errors(function)(dispatcher.compile_device)
    dispatcher.is_ours = True  # For `lean.py`, which leaves all other functions to Numba.
    return dispatcher


def by_element_type(build: Callable[[str], Function]) -> Function:
    """Return a device function of a 1-D array, for a user's kernel. It is `build(its dtype)`."""

    def function(values: object) -> None:
        raise TypeError("this is a device function: call it inside a numba.cuda.jit kernel")

    @overload(function, target="cuda", jit_options={"forceinline": True}, strict=False)
    def for_type(values: types.Type) -> Function:
        if not isinstance(values, types.Array) or values.ndim != 1:
            raise TypeError(f"values must be an array with one axis; got {values}")
        built = build(values.dtype.name)
        return lambda values: built(values)

    return function


def by_number_type(build: Callable[[str], Function]) -> Function:
    """The same for a device function of one number."""

    def function(value: object) -> None:
        raise TypeError("this is a device function: call it inside a numba.cuda.jit kernel")

    @overload(function, target="cuda", jit_options={"forceinline": True}, strict=False)
    def for_type(value: types.Type) -> Function:
        if not isinstance(value, types.Number):
            raise TypeError(f"value must be a number; got {value}")
        built = build(types.unliteral(value).name)
        return lambda value: built(value)

    return function


@primitive(types.void)
def limit_unroll(builder: IRBuilder) -> None:
    """Let NVVM unroll the loop that this is called in a few times, and ptxas no further."""
    ptx(builder, _NOUNROLL).attributes.add("convergent")


@primitive(types.void)
def no_unroll(builder: IRBuilder) -> None:
    """Like `#pragma unroll 1`, for the loop that this is called in."""
    pragma = ptx(builder, _NOUNROLL)  # This stops ptxas,
    set.add(pragma.attributes, "noduplicate")  # and this NVVM. llvmlite's own `add` lacks it.

"""Making device functions: the package's own, and those that users call in their kernels."""

from collections.abc import Callable
from typing import TypeVar

from llvmlite.ir import IRBuilder
from numba import cuda, types
from numba.cuda import config
from numba.cuda.extending import overload

from ...._operations.interface import Function
from .emit import primitive, ptx
from .errors import locating_errors

__all__ = ["by_element_type", "by_number_type", "cuda", "device", "no_unroll", "users_cuda"]

_Function = TypeVar("_Function", bound=Function)

users_cuda = cuda  # What users get as `cuda`. Only in the simulator does it differ from Numba's.
# Numba's full debug mode would compile each function apart from its caller. So here
# NUMBA_CUDA_DEBUGINFO=1 only adds line numbers.
DEBUG_OPTIONS = {"debug": False, "lineinfo": bool(config.CUDA_DEBUGINFO_DEFAULT)}
_NOUNROLL = r".pragma \22nounroll\22;"  # \22 is a double quote in LLVM's strings.


def device(function: _Function) -> _Function:
    """Make a device function. It is always inlined, or its arrays could not stay in registers."""
    dispatcher = cuda.jit(device=True, forceinline=True, **DEBUG_OPTIONS)(function)
    dispatcher.compile_device = locating_errors(function)(dispatcher.compile_device)
    dispatcher.is_ours = True  # `lean.py` compiles these, and leaves all others to Numba.
    return dispatcher


def by_element_type(build: Callable[[str], Function]) -> Function:
    """Return a device function of a 1-D array, which users call in their own kernels.

    When Numba compiles a call to it, `build` is given the array's dtype and returns the code.
    """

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
    """Like `by_element_type`, for a device function of one number."""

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
def no_unroll(builder: IRBuilder) -> None:
    """Like `#pragma unroll 1`, for the loop that this is called in."""
    pragma = ptx(builder, _NOUNROLL)  # The pragma keeps ptxas from unrolling.
    # This attribute keeps NVVM from unrolling. llvmlite's own `add` does not accept it.
    set.add(pragma.attributes, "noduplicate")

"""Reading and writing one element of any type at a host address, as a float64."""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from .._operations import Function


def jit(function: Function) -> Function:
    """Compile a helper. Dividing by zero gives infinity in it, as on the GPU.

    Python never calls it and it allocates nothing, so it does without wrappers or reference counts.
    """
    lean = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", forceinline=True, **lean)(function)


@cache
def reader(dtype: str) -> Function:
    """Return `read(address)`."""
    stored, widen, _ = _STORAGE.get(dtype, (dtype, np.float64, None))
    pointer = _pointer_to(stored)
    return jit(lambda address: widen(pointer(address)[0]))


@cache
def writer(dtype: str) -> Function:
    """Return `write(address, value)`, for a float type."""
    stored, _, narrow = _STORAGE.get(dtype, (dtype, None, np.float64))
    pointer = _pointer_to(stored)

    def write(address: int, value: float) -> None:
        pointer(address)[0] = narrow(value)

    return jit(write)


def _pointer_to(dtype: str) -> Any:
    kind = numba.types.CPointer(getattr(numba.types, dtype))

    def typer(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(kind))

        return kind(numba.types.int64), generate

    return intrinsic(typer)


@jit
def _from_bfloat16(bits: int) -> Any:
    return np.float64(np.uint32(bits << 16).view(np.float32))


@jit
def _to_bfloat16(value: float) -> Any:
    bits = np.int64(np.float32(value).view(np.uint32))
    return 0x7FFF if math.isnan(value) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


@jit
def _from_float16(bits: int) -> Any:
    # Moved to the same places in a float64, the fields are right but for the exponent's bias.
    size = np.int64(bits & 0x7FFF)
    value: float = np.int64(size << 42).view(np.float64) * 2.0**1008
    if size >= 0x7C00:
        value = math.inf if size == 0x7C00 else math.nan
    return -value if bits & 0x8000 else value


@jit
def _to_float16(value: float) -> Any:
    size, sign = abs(value), 0x8000 if np.float64(value).view(np.int64) < 0 else 0
    if not size < 65520.0:
        return 0x7FFF if math.isnan(value) else sign | 0x7C00
    if size < 2.0**-14:
        return sign | np.int64(np.rint(size * 2.0**24))
    bits = np.float64(size * 2.0**-1008).view(np.int64)
    return sign | (bits + (1 << 41) - 1 + (bits >> 42 & 1)) >> 42


# Types that Numba cannot read on the host: how each is stored, widened and narrowed.
_STORAGE: dict[str, tuple[str, Any, Any]] = {
    "bool": ("uint8", jit(lambda byte: np.float64(byte != 0)), None),
    "bfloat16": ("uint16", _from_bfloat16, _to_bfloat16),
    "float16": ("uint16", _from_float16, _to_float16),
}

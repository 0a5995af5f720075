"""Checking the arguments that say how a call is run."""

import numbers
import operator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ._operations import OPERATIONS, PLAIN, Fusion
from ._plan import KERNELS
from ._types import FLOATS, name_of

Axis = int | tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class Request:
    """All that a call asks for apart from its values. Equal ones are shared, so hashing is free."""

    operation: str
    axis: Axis
    dtype: str | None
    kernel: str | None
    device: str | None
    keepdims: bool
    fusion: Fusion

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What the caller knows each operand as."""
        return (*OPERATIONS[self.operation].inputs, "out", *self.fusion.arrays)


_request = lru_cache(4096)(Request)


def request(
    operation: str,
    axis: Any,
    dtype: Any,
    kernel: Any,
    device: Any,
    keepdims: bool = False,
    fusion: Fusion = PLAIN,
) -> Request:
    if type(axis) is not int and axis is not None:
        axis = _axes(axis)
    if dtype is not None:
        dtype = float_type(dtype)
    if kernel is not None and not (isinstance(kernel, str) and kernel in KERNELS):
        raise ValueError(f"kernel must be None or one of {', '.join(KERNELS)}; got {kernel!r}")
    if device is not None:
        if not (isinstance(device, str) and device in ("cpu", "cuda")):
            raise ValueError(f'device must be None, "cpu" or "cuda"; got {device!r}')
        if kernel and device == "cpu":
            raise ValueError(f'kernel="{kernel}" runs on a GPU, so device cannot be "cpu"')
    return _request(operation, axis, dtype, kernel, device, keepdims, fusion)


def stream(value: Any) -> int:
    if hasattr(value, "__cuda_stream__"):
        return int(value.__cuda_stream__()[1])
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise TypeError(
            f"stream must be a CUDA stream's handle or have __cuda_stream__; got {value!r}"
        )
    return int(value)


def _axes(axis: Any) -> tuple[int, ...]:
    each = axis if isinstance(axis, tuple | list) else (axis,)
    if not all(hasattr(one, "__index__") and not isinstance(one, bool) for one in each):
        raise TypeError(f"axis must be an integer, a tuple of integers or None; got {axis!r}")
    return tuple(map(operator.index, each))


def float_type(dtype: Any) -> str:
    """Return the name of a float type, given NumPy's, PyTorch's or JAX's object for it."""
    name = name_of(dtype)
    if name not in FLOATS:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            name = repr(dtype)
    if name not in FLOATS:
        raise TypeError(f"dtype must be one of {', '.join(FLOATS)}; got {name}")
    return name

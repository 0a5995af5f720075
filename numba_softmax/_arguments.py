"""Checking a call's arguments, and working out the result that they ask for."""

import math
import numbers
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ._layout import Form, Layout, dense_form, layout_of
from ._operations import OPERATIONS
from ._plan import KERNELS
from ._types import FLOATS, INTEGERS, promoted

Axis = int | tuple[int, ...] | None


class Request(NamedTuple):
    """All that a call asks for apart from its arrays, checked and hashable."""

    operation: str
    axis: Axis
    dtype: str | None
    kernel: str | None
    device: str | None
    keepdims: bool

    @property
    def names(self) -> tuple[str, ...]:
        """What the caller knows each operand as."""
        return (*OPERATIONS[self.operation].inputs, "out")


_request = lru_cache(256)(Request)  # Finding one is quicker than making one.


def request(
    operation: str, axis: Any, dtype: Any, kernel: Any, device: Any, keepdims: bool = False
) -> Request:
    if type(axis) is not int and axis is not None:
        axis = _axes(axis)
    if dtype is not None:
        dtype = _float_type(dtype)
    if kernel is not None and not (isinstance(kernel, str) and kernel in KERNELS):
        raise ValueError(f"kernel must be None or one of {', '.join(KERNELS)}; got {kernel!r}")
    if device is not None:
        if not (isinstance(device, str) and device in ("cpu", "cuda")):
            raise ValueError(f'device must be None, "cpu" or "cuda"; got {device!r}')
        if kernel and device == "cpu":
            raise ValueError(f'kernel="{kernel}" runs on a GPU, so device cannot be "cpu"')
    return _request(operation, axis, dtype, kernel, device, keepdims)


def scale(value: Any) -> float:
    if value is None:
        return 1.0
    if not (
        isinstance(value, numbers.Real) or (np.ndim(value) == 0 and hasattr(value, "__float__"))
    ):
        raise TypeError(f"scale must be a real number; got {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError(f"scale must be finite; got {value}")
    return float(value)


def stream(value: Any) -> int:
    if hasattr(value, "__cuda_stream__"):
        return int(value.__cuda_stream__()[1])
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise TypeError(
            f"stream must be a CUDA stream's handle or have __cuda_stream__; got {value!r}"
        )
    return int(value)


def check_type(name: str, dtype: str) -> None:
    if name == "out" and dtype not in FLOATS:
        raise TypeError(f"out must hold one of {', '.join(FLOATS)}; it holds {dtype}")
    if dtype not in FLOATS + INTEGERS:
        raise TypeError(
            f"{name} must hold {', '.join(FLOATS)}, integers or booleans; it holds {dtype}"
        )


def result_form(
    request: Request, inputs: Sequence[Form], out: Form | None, c_order: bool = False
) -> Form:
    """Return the form of the result, which is `out` or else follows the last input's order."""
    shape, names = inputs[0].shape, request.names
    for name, form in zip(names, [*inputs, *filter(None, [out])], strict=False):
        check_type(name, form.dtype)
        if name != "out" and form.shape != shape:
            raise ValueError(f"{name} has shape {form.shape}, but {names[0]} has shape {shape}")

    like, axes = inputs[-1].strides, reduced_axes(request.axis, len(shape))
    if OPERATIONS[request.operation].per_row:
        stay = [axis for axis in range(len(shape)) if request.keepdims or axis not in axes]
        shape = tuple(1 if axis in axes else shape[axis] for axis in stay)
        like = tuple(like[axis] for axis in stay)
    if out is None:
        dtype = request.dtype or promoted(form.dtype for form in inputs)
        return dense_form(shape, dtype, () if c_order else like)

    if request.dtype not in (None, out.dtype):
        raise TypeError(f"dtype is {request.dtype}, but out holds {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if 0 not in shape and any(
        size > 1 and not stride for size, stride in zip(shape, out.strides, strict=True)
    ):
        raise ValueError("out is a broadcast view, so its elements share memory")
    return out


def layout(request: Request, forms: Sequence[Form]) -> Layout:
    """Return the layout of checked inputs and their result."""
    *inputs, result = forms
    axes = reduced_axes(request.axis, len(inputs[0].shape))
    if len(result.shape) < len(inputs[0].shape):
        shape, strides = list(result.shape), list(result.strides)
        for axis in sorted(axes):
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        result = result._replace(shape=tuple(shape), strides=tuple(strides))
    return layout_of(request.operation, [*inputs, result], axes)


def reduced_axes(axis: Axis, rank: int) -> tuple[int, ...]:
    if axis is None or (rank == 0 and axis in (-1, 0, (-1,), (0,))):
        return tuple(range(rank))
    return normalize_axis_tuple(axis, rank)


def _axes(axis: Any) -> tuple[int, ...]:
    each = axis if isinstance(axis, tuple | list) else (axis,)
    if not all(hasattr(one, "__index__") and not isinstance(one, bool) for one in each):
        raise TypeError(f"axis must be an integer, a tuple of integers or None; got {axis!r}")
    return tuple(map(operator.index, each))


def _float_type(dtype: Any) -> str:
    """Return the name of a float type, given NumPy's, PyTorch's or JAX's object for it."""
    name = str(dtype).removeprefix("torch.")
    if name not in FLOATS:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            name = repr(dtype)
    if name not in FLOATS:
        raise TypeError(f"dtype must be one of {', '.join(FLOATS)}; got {name}")
    return name

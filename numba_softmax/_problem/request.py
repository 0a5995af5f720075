"""A `Request` is the checked form of one step's arguments, other than its arrays and numbers.

It is the same for many calls, so the work that follows from it is cached under it.
"""

import numbers
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from .._operations.fused import FusedOperation, fused_operation
from .._operations.fusion import PLAIN, Fusion
from .._operations.modes import Mode
from .._support.dtypes import FLOATS, name_of
from .layout import Layout

KERNELS = ("warp", "block", "online", "strided", "cluster", "cooperative")
Axis = int | tuple[int, ...] | None


class GivenPlan:
    """The base class of the plans that `explain` returns, which a call may pass as `kernel=`."""

    kernel: str
    layout: Layout  # The layout of the call that the plan was made for.
    choice: Any  # What the plan fixes in advance: a `_plan.Choice`.


KernelArgument = str | GivenPlan | None


class BaseQuestion:
    """What `explain` passes to a public function as `kernel=`, to learn what the function would do.

    Each step of the function then calls `answer`, in place of running.
    """

    kernel: KernelArgument

    def answer(self, request: "Request", given: Sequence[Any], stream: int | None) -> list[Any]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Request:
    """What one step is to do, apart from its arrays, its stream and its options' values.

    `make_request` returns the same object for equal arguments. So a request can be hashed and
    compared by identity, which is fast.
    """

    operation: FusedOperation
    axis: Axis
    dtype: str | None
    kernel: KernelArgument
    device: str | None
    keepdims: bool
    reduction: str  # How the rows' losses become one: "mean", "sum" or "none".
    picks: int  # The `k` of a top-k, or else 0. It is here because it sets the results' shape.

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The operands' names, as a user knows them: the inputs, "out" and the array options."""
        operation = self.operation
        return (*operation.inputs, "out", *map(operation.argument_name, operation.fusion.arrays))


def make_request(
    name: str,
    axis: object,
    dtype: DTypeLike | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    keepdims: bool = False,
    fusion: Fusion = PLAIN,
    mode: Mode = "full",
    reduction: str = "none",
    picks: int = 0,
) -> Request:
    """Return the request for the operation `name`, after checking the caller's arguments."""
    if type(axis) is not int and axis is not None:
        axis = _axes(axis)
    if dtype is not None:
        dtype = float_type(dtype)
    if kernel is not None and not isinstance(kernel, GivenPlan):
        _check_kernel_name(kernel, fusion)
    if device is not None and not (isinstance(device, str) and device in ("cpu", "cuda")):
        raise ValueError(f'device must be None, "cpu" or "cuda"; got {device!r}')
    if kernel is not None:
        implied = device_of(kernel)
        if device not in (None, implied):
            where = "the CPU" if implied == "cpu" else "a GPU"
            raise ValueError(f'{spelled(kernel)} runs on {where}, so device cannot be "{device}"')
        device = implied
    return _shared_request(
        name, fusion, mode, axis, dtype, kernel, device, keepdims, reduction, picks
    )


def device_of(kernel: str | GivenPlan) -> str:
    """Return the device that a `kernel` argument implies."""
    return "cpu" if isinstance(kernel, GivenPlan) and kernel.kernel == "cpu" else "cuda"


def spelled(kernel: str | GivenPlan) -> str:
    """Return the words for a `kernel` argument in an error message."""
    return "kernel's plan" if isinstance(kernel, GivenPlan) else f'kernel="{kernel}"'


def _check_kernel_name(kernel: object, fusion: Fusion) -> None:
    if not (isinstance(kernel, str) and kernel in KERNELS):
        raise ValueError(
            f"kernel must be None, a plan, or one of {', '.join(KERNELS)}; got {kernel!r}"
        )
    if fusion.has("offsets"):
        raise ValueError(f'ragged groups have their own kernel, so kernel cannot be "{kernel}"')
    if fusion.batch_invariant:
        raise ValueError(f'batch_invariant chooses the kernel, so kernel cannot be "{kernel}"')


@lru_cache(4096)
def _shared_request(name: str, fusion: Fusion, mode: Mode, *arguments: Any) -> Request:
    return Request(fused_operation(name, fusion, mode), *arguments)


def stream_handle(stream: object) -> int:
    """Return the CUDA handle of a `stream` argument."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if type(stream).__module__ == "numba.cuda.simulator.api":  # The simulator has no real streams.
        return 0
    if isinstance(stream, bool) or not isinstance(stream, numbers.Integral) or int(stream) < 0:
        raise TypeError(
            f"stream must be a CUDA stream's handle or have __cuda_stream__; got {stream!r}"
        )
    return int(stream)


def float_type(dtype: DTypeLike) -> str:
    return type_among(FLOATS, dtype)


def type_among(names: Collection[str], dtype: DTypeLike) -> str:
    """Return the name of one of these types, given NumPy's, PyTorch's or JAX's object for it."""
    name = name_of(dtype)
    if name not in names:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            name = repr(dtype)
    if name not in names:
        raise TypeError(f"dtype must be one of {', '.join(names)}; got {name}")
    return name


def asked_for(dtype: DTypeLike | None, out: object) -> str | None:
    """Return the result's type if `dtype` or `out` sets it. A bad `out` is refused elsewhere."""
    if dtype is not None:
        return float_type(dtype)
    of_out = getattr(out, "dtype", None)
    name = getattr(of_out, "name", name_of(of_out))
    return name if name in FLOATS else None


def _axes(axis: object) -> tuple[int, ...]:
    axes: list[SupportsIndex] = list(axis) if isinstance(axis, tuple | list) else [axis]  # type: ignore[list-item]
    if not all(hasattr(each, "__index__") and not isinstance(each, bool) for each in axes):
        raise TypeError(f"axis must be an integer, a tuple of integers or None; got {axis!r}")
    return tuple(map(operator.index, axes))

"""Putting our kernels behind PyTorch's own softmax and log_softmax, and their backward passes.

They are registered for CUDA below autograd, so all that PyTorch builds on those four operators
keeps working.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from .._autodiff.calls import Call
from ._direct import run_directly

# `enable()` takes a tensor with this many elements, or with rows this long. On a smaller one, the
# time that our kernel saves is less than what its launch from Python costs. The figures are
# from `benchmarks/test_calls.py` on an H100.
MIN_ELEMENTS_TO_OVERRIDE = 2**23
MIN_LENGTH_TO_OVERRIDE = 2**17

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_registered: list[torch.library.Library] = []


def enable() -> None:
    """Make PyTorch's own `softmax` and `log_softmax` run this package's kernels on CUDA tensors.

    This speeds up a model without changing its code. It covers the forward and the backward pass,
    in every thread, and all that is built on the two operators, such as `F.cross_entropy` and eager
    attention. It lasts until `disable` is called. A second call does nothing.

    Notes
    -----
    Only tensors that would gain are taken over: those with at least `2**23` elements, or with rows
    of at least `2**17`. The others are passed on to PyTorch's kernel, which costs a little host
    time. So a step whose speed is limited by the host can get slower.

    Special values, strides, errors and derivatives stay as they are in PyTorch. The last bits of a
    result may differ. Fused attention and code compiled by Inductor are not affected.

    Examples
    --------
    >>> nt.enable()
    >>> y = torch.randn(4, 10).softmax(-1)  # A large tensor on a GPU would now run our kernel.
    >>> nt.disable()
    """
    if not _registered and torch.backends.cuda.is_built():
        override("CUDA")


def disable() -> None:
    """Undo `enable`, so that PyTorch runs its own kernels again.

    It does nothing if `enable` is not in effect.

    Examples
    --------
    >>> nt.enable()
    >>> nt.disable()
    """
    while _registered:
        _registered.pop()._destroy()


def override(dispatch_key: str) -> None:
    library = torch.library.Library("aten", "IMPL")
    _registered.append(library)
    for name in ("softmax", "log_softmax"):
        for operator, wrap in {f"_{name}": _forward, f"_{name}_backward_data": _backward}.items():
            theirs = torch.library.get_kernel(f"aten::{operator}", dispatch_key).call_boxed
            with warnings.catch_warnings(action="ignore"):  # That a kernel is being replaced.
                library.impl(operator, wrap(name, theirs), dispatch_key, with_keyset=True)


def _forward(name: str, theirs: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def forward(keys: torch.DispatchKeySet, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
        if not _gains(x, dim) or (half_to_float and x.dtype != torch.float16):
            return theirs(keys, x, dim, half_to_float)
        return _run(name, (x,), dim, torch.float32 if half_to_float else x.dtype)

    return forward


def _backward(name: str, theirs: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def backward(
        keys: torch.DispatchKeySet, dy: Tensor, y: Tensor, dim: int, x_dtype: torch.dtype
    ) -> Tensor:
        if not _gains(y, dim) or dy.shape != y.shape or dy.dtype != y.dtype:
            return theirs(keys, dy, y, dim, x_dtype)
        return _run(f"{name}_backward", (dy, y), dim, x_dtype)

    return backward


def _gains(x: Tensor, dim: int) -> bool:
    """Whether our kernel would save more time on this tensor than its launch costs.

    It is False for a bad type or axis too, so that PyTorch raises its own error.
    """
    size = x.numel()
    if size < MIN_LENGTH_TO_OVERRIDE or x.dtype not in _FLOATS or not -x.ndim <= dim < x.ndim:
        return False
    return size >= MIN_ELEMENTS_TO_OVERRIDE or x.shape[dim] >= MIN_LENGTH_TO_OVERRIDE


def _run(name: str, inputs: tuple[Tensor, ...], dim: int, dtype: torch.dtype) -> Tensor:
    """Run one of our operations. The result is contiguous, as PyTorch's operators promise."""
    return run_directly(Call(name, dim, dtype), inputs, c_order=True)[0]

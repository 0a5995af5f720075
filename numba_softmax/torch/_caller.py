"""From a function's arguments to a `Call`, in code that `torch.compile` can trace."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.fx.experimental.symbolic_shapes import has_static_value

from .._autodiff.calls import Call, with_derivatives_of
from .._options.table import ARRAY_SHAPES, COUNTS, OPTIONS, Options
from .._options.values import checked_value
from .._problem.caller import Caller
from ._autograd import TORCH, is_eager, is_transformed, run
from ._ranks import in_own_classes, name_of_group

Dim = int | Sequence[int] | None
Ranks = tuple[ProcessGroup | None, int | None]  # The arguments `group` and `first_class`.
_HALVES = (torch.float16, torch.bfloat16)


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor; got {type(value).__name__}")


def is_dtensor(value: object) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "placements")


def check_plain_tensor(name: str, value: object) -> None:
    check_tensor(name, value)
    if is_dtensor(value):
        raise TypeError(
            f"{name} is a DTensor. Only cross_entropy, log_prob and their linear_ forms take "
            f"those, with a DTensor as their input; pass {name}.to_local() or {name}.full_tensor()"
        )


def check_broadcast(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    extra = len(shape) - tensor.ndim
    if extra < 0 or any(n != 1 and n != shape[extra + k] for k, n in enumerate(tensor.shape)):
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, but must broadcast to {tuple(shape)}"
        )


class TensorCaller(Caller):
    """The `Caller` for PyTorch. It turns each step into a `Call`, and gives that to `run`."""

    axis_name = "dim"

    def __init__(
        self,
        x: Tensor,
        dim: Dim,
        dtype: torch.dtype | None,
        name: str = "x",
        ranks: Ranks | None = None,
    ) -> None:
        """`name` is what the public function calls `x`, for error messages."""
        if type(x) is not Tensor:
            check_plain_tensor(name, x)
        self.x = x
        self.axis = dim
        self.dtype = dtype
        self.ranks = ranks

    def class_count(self) -> int:
        return self.x.size(self.axis)

    def value(self, name: str, value: Any, *, draws: bool = False) -> Tensor | float:
        row = OPTIONS[name]
        if row.shape == "flag" or (row.shape == "number" and row.accepts is COUNTS):
            return checked_value(name, value)
        if isinstance(value, Tensor):
            if row.shape == "number" and (row.acts_as or value.ndim):
                raise TypeError(f"{name} must be a number, which gets no gradient; got a tensor")
            return value
        if row.shape == "offsets":
            raise TypeError(
                f"offsets must be a tensor, or groups_of a tensor; got {type(value).__name__}"
            )
        if row.shape in ARRAY_SHAPES:
            check_tensor(name, value)
        if not (isinstance(value, (float, int, Real)) or getattr(value, "shape", None) == ()):
            raise TypeError(f"{name} must be a tensor or a number; got {type(value).__name__}")
        if not torch.compiler.is_compiling() or not isinstance(value, (float, int)):
            return checked_value(name, value, draws=draws)
        if has_static_value(value):  # The operator checks its range.
            return float(value)
        # `torch.compile` has made this number symbolic. Passed as a number, it would become a
        # constant of the graph, which would be compiled again for each new value.
        dtype = torch.int64 if isinstance(value, int) else torch.float64
        return self.x.new_ones((), dtype=dtype) * value

    def as_targets(self, name: str, targets: Tensor | int) -> Tensor:
        if isinstance(targets, int):
            return torch.full((), targets, device=self.x.device)
        if not isinstance(targets, Tensor):
            raise TypeError(f"{name} must be a tensor or a number; got {type(targets).__name__}")
        return targets

    def holds_floats(self, name: str, array: Tensor) -> bool:
        return array.is_floating_point()

    def run(
        self,
        operation: str,
        options: Options,
        keepdims: bool = False,
        row_outputs: tuple[str, ...] = (),
        reduction: str = "none",
    ) -> Sequence[Tensor]:
        call, tensors = self.call(operation, options, keepdims, row_outputs, reduction)
        return run(call, tensors)

    def run_first(self, operation: str, options: Options, **fields: Any) -> Sequence[Tensor]:
        call, tensors = self.call(operation, options, **fields)
        if not is_eager(tensors) or is_transformed() or any(x.requires_grad for x in tensors):
            # Detaching makes new tensors, which keeps a call from being replayed. So it is done
            # only where derivatives could otherwise flow.
            tensors = [tensor.detach() for tensor in tensors]
        return run(call, tensors)

    def with_derivatives_of(self, value: Tensor, close_value: Tensor) -> Tensor:
        return with_derivatives_of(TORCH, value, close_value)

    def call(
        self,
        operation: str,
        options: Options,
        keepdims: bool = False,
        row_outputs: tuple[str, ...] = (),
        reduction: str = "none",
    ) -> tuple[Call, list[Tensor]]:
        """Split a step into its constant arguments, as a `Call`, and its tensors."""
        x, dim, dtype = self.x, self.axis, self.dtype
        group = ""
        if self.ranks and (self.ranks[0] is not None or self.ranks[1] is not None):
            options = in_own_classes(options, *self.ranks, self.class_count())
            group = name_of_group(self.ranks[0])
        tensors = [x]
        scalars = []
        names = []
        for name, value in options.items():
            if isinstance(value, Tensor):
                if type(value) is not Tensor:
                    check_plain_tensor(name, value)
                names.append(name)
                tensors.append(value)
            else:
                scalars.append((name, value))
        if type(dim) is not int:
            dim = _axes(x, dim)
        if dtype is None and x.dtype in _HALVES:
            dtype = _under_autocast(operation, x)
        call = Call(
            operation,
            dim,
            dtype,
            tuple(scalars),
            tuple(names),
            keepdims,
            row_outputs,
            reduction,
            group,
        )
        return call, tensors


def _axes(x: Tensor, dim: Dim) -> tuple[int, ...]:
    if dim is None:
        return tuple(range(x.ndim))
    return tuple(dim) if isinstance(dim, (tuple, list)) else (dim,)  # type: ignore[return-value]


def _under_autocast(operation: str, x: Tensor) -> torch.dtype | None:
    """Return the result's type for a float16 or bfloat16 `x`, if autocast changes it.

    That is float32 wherever PyTorch's own function would give float32, and None otherwise.
    """
    if x.is_cuda:
        return torch.float32 if torch.is_autocast_enabled("cuda") else None
    is_widened = operation.endswith("cross_entropy") and x.is_cpu
    return torch.float32 if is_widened and torch.is_autocast_enabled("cpu") else None

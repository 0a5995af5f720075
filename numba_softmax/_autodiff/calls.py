"""A call apart from its arrays, which is how both libraries' transforms want it."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from .._problem.options import Options, split
from .._problem.request import Request, make_request
from .._support.dtypes import Array

DType = Any  # The library's own object.
Arrays = dict[str, Array]  # By the operands' names.


class Call(NamedTuple):
    """Its arrays are the operation's inputs, followed by the options in `array_names`."""

    name: str
    axis: int | tuple[int, ...]
    dtype: DType | None = None
    scalars: tuple[tuple[str, float], ...] = ()  # The flags are among them.
    array_names: tuple[str, ...] = ()
    keepdims: bool = False
    row_outputs: tuple[str, ...] = ()
    reduction: str = "none"
    group: str = ""  # The name of the PyTorch process group whose ranks share the classes, if any.

    def has(self, option: str) -> bool:
        return option in self.array_names or option in dict(self.scalars)

    @property
    def hides(self) -> bool:
        return any(map(self.has, ("bias", "where", "causal", "sinks")))

    def request(self, device: str | None) -> tuple[Request, list[float]]:
        """Return the checked request, and the scalars to launch it with."""
        options = dict(self.scalars) | dict.fromkeys(self.array_names)
        fusion, _, scalars = split(options, self.row_outputs)
        request = make_request(
            self.name,
            self.axis,
            self.dtype,
            device=device,
            keepdims=self.keepdims,
            fusion=fusion,
            reduction=self.reduction,
            picks=int(options.get("k") or 0),
        )
        return request, scalars

    def input_count(self, arrays: Sequence[Array]) -> int:
        return len(arrays) - len(self.array_names)

    @property
    def output_names(self) -> tuple[str, ...]:
        has_divisor = self.reduction == "mean" and bool(self.row_outputs)
        return ("result", *self.row_outputs) + ("divisor",) * has_divisor

    @property
    def upstream_names(self) -> tuple[str, ...]:
        """The first outputs have derivatives. These are the names of the gradients in them."""
        if self.name == "entropy":
            return ("entropy_upstream",)
        return ("upstream", "entropy_upstream") if "entropy" in self.row_outputs else ("upstream",)


class Backend(Protocol):
    """What the rules need of PyTorch or JAX."""

    xp: ModuleType  # Its functions, of which the rules use only those with NumPy's names.

    def run(self, call: Call, arrays: Sequence[Array]) -> Sequence[Array]:
        """Run a call, under whatever transforms are active, and return its outputs.

        More may follow those that the call asks for.
        """

    def astype(self, array: Array, dtype: DType) -> Array: ...

    def arange(self, count: int, like: Array) -> Array: ...

    def constant(self, array: Array) -> Array:
        """Return the array with no derivatives."""

    def acc_dtype(self, *dtypes: DType) -> DType:
        """Return the type that the kernels work in, for operands of these types."""


def split_call(
    name: str, inputs: Sequence[Array], axis: int | tuple[int, ...], options: Options, **rest: Any
) -> tuple[Call, list[Array]]:
    """Return a call and its arrays. `rest` are the call's other fields."""
    arrays = list(inputs)
    scalars = []
    array_names = []
    for option, value in options.items():
        if isinstance(value, (float, int)):
            scalars.append((option, value))
        else:
            array_names.append(option)
            arrays.append(value)
    return Call(name, axis, scalars=tuple(scalars), array_names=tuple(array_names), **rest), arrays


def run(
    backend: Backend,
    name: str,
    inputs: Sequence[Array],
    axis: int | tuple[int, ...],
    options: Options,
    **rest: Any,
) -> Sequence[Array]:
    return backend.run(*split_call(name, inputs, axis, options, **rest))


def row_shape(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    """Return `shape` with length 1 on the reduced axes."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def summed_axes(shape: Sequence[int], operand_shape: Sequence[int]) -> tuple[int, ...]:
    """Return the axes of `shape` that an operand was broadcast along."""
    padded = (1,) * (len(shape) - len(operand_shape)) + tuple(operand_shape)
    return tuple(axis for axis, size in enumerate(padded) if size == 1)

"""`Call`, which describes a call without its arrays, and `Backend`, which runs one.

PyTorch's and JAX's transforms both want a function's arrays apart from its constant arguments.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from .._operations.fusion import Fusion, split
from .._options.table import Options, any_hides
from .._problem.request import Request, make_request
from .._support.dtypes import Array

DType = Any  # The library's own object.
Arrays = dict[str, Array]  # By the operands' names.


class Call(NamedTuple):
    """The constant arguments of a call.

    Its arrays are passed beside it in a list: first the operation's inputs, and then the options
    that `array_names` names.
    """

    name: str
    axis: int | tuple[int, ...]
    dtype: DType | None = None
    scalars: tuple[tuple[str, float], ...] = ()  # Options that are numbers or flags.
    array_names: tuple[str, ...] = ()
    keepdims: bool = False
    row_outputs: tuple[str, ...] = ()
    reduction: str = "none"
    group: str = ""  # The name of the PyTorch process group whose ranks share the classes, if any.

    @property
    def option_names(self) -> tuple[str, ...]:
        return (*[name for name, _ in self.scalars], *self.array_names)

    def has(self, option: str) -> bool:
        return option in self.array_names or option in dict(self.scalars)

    def without(self, *options: str) -> "Call":
        scalars = tuple(pair for pair in self.scalars if pair[0] not in options)
        array_names = tuple(name for name in self.array_names if name not in options)
        return self._replace(scalars=scalars, array_names=array_names)

    @property
    def hides(self) -> bool:
        return any_hides(self.option_names)

    @property
    def fusion(self) -> Fusion:
        return split(dict(self.scalars) | dict.fromkeys(self.array_names), self.row_outputs)[0]

    def request(self, device: str | None) -> tuple[Request, list[float]]:
        """Return the checked request, and the scalars to launch it with."""
        request = make_request(
            self.name,
            self.axis,
            self.dtype,
            device=device,
            keepdims=self.keepdims,
            fusion=self.fusion,
            reduction=self.reduction,
            picks=int(dict(self.scalars).get("k", 0)),
        )
        return request, split(dict(self.scalars))[2]

    def input_count(self, arrays: Sequence[Array]) -> int:
        return len(arrays) - len(self.array_names)

    @property
    def output_names(self) -> tuple[str, ...]:
        has_divisor = self.reduction == "mean" and bool(self.row_outputs)
        return ("result", *self.row_outputs) + ("divisor",) * has_divisor


class Backend(Protocol):
    """What the rules need of PyTorch or JAX."""

    xp: ModuleType  # Its functions, of which the rules use only those with NumPy's names.

    def run(self, call: Call, arrays: Sequence[Array]) -> Sequence[Array]:
        """Run a call, under whatever transforms are active, and return its outputs.

        The outputs that the call asks for come first. There may be others after them.
        """

    def astype(self, array: Array, dtype: DType) -> Array: ...

    def arange(self, count: int, like: Array) -> Array: ...

    def sum(self, array: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        """Add up along some axes in the accumulator type, keep them, and round to `dtype`."""

    def gather(self, array: Array, indices: Array, axis: int, length: int) -> Array:
        """`take_along_axis`, of `array` broadcast to the indices' shape with `length` on `axis`."""

    def scatter_add(self, values: Array, indices: Array, axis: int, length: int) -> Array:
        """Add `values` at `indices` into zeros with `length` on `axis`: `gather`'s transpose."""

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


def with_length(shape: Sequence[int], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def summed_axes(shape: Sequence[int], operand_shape: Sequence[int]) -> tuple[int, ...]:
    """Return the axes of `shape` that an operand was broadcast along."""
    padded = (1,) * (len(shape) - len(operand_shape)) + tuple(operand_shape)
    return tuple(axis for axis, size in enumerate(padded) if size == 1)


def unbroadcast(backend: Backend, gradient: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """Return a gradient summed to the shape, and rounded to the type, of a broadcast operand."""
    if tuple(gradient.shape) == tuple(shape) and gradient.dtype == dtype:
        return gradient
    return backend.sum(gradient, summed_axes(gradient.shape, shape), dtype).reshape(shape)


def with_derivatives_of(backend: Backend, value: Array, close_value: Array) -> Array:
    """Return the bits of `value`, with the derivatives of `close_value`.

    `zero` is 0 but carries those derivatives, and subtracting 0 keeps every bit, even of -0. Where
    `close_value` is not finite, `zero` would be NaN, so `close_value` itself is returned there.
    """
    zero = backend.constant(close_value) - close_value
    is_finite = backend.xp.isfinite(close_value)
    return backend.xp.where(is_finite, backend.constant(value) - zero, close_value)


def mean_of(backend: Backend, total: Array, divisor: Array) -> Array:
    """Return a loss's mean. With every row ignored it is NaN, and its gradient 0."""
    xp, divisor = backend.xp, backend.constant(divisor)
    return xp.where(divisor == 0, xp.nan, total / xp.where(divisor == 0, 1, divisor))

"""Checking that a call's arrays fit together, and working out the results that they ask for."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._options.ranges import MAX_SELECTION_LENGTH
from .._options.table import check_type, is_per_element, option
from .._support.dtypes import accumulator_type, result_type
from .layout import ArraySpec, Layout, dense_spec, layout_of
from .request import Axis, Request

# The row outputs that go to the user in the call's `dtype`. Others keep the accumulator type.
LIKE_THE_RESULT = ("sign", "entropy", "log_prob", "loss")


class OperandSpecs(NamedTuple):
    """The specs of a call's arrays, before any is broadcast."""

    inputs: tuple[ArraySpec, ...]
    result: ArraySpec
    options: tuple[ArraySpec, ...]
    extra_outputs: tuple[ArraySpec, ...]

    @property
    def writes_nothing(self) -> bool:
        return all(0 in spec.shape for spec in (self.result, *self.extra_outputs))


@lru_cache(256)
def operand_specs(
    request: Request, given: tuple[ArraySpec | None, ...], c_order: bool = False
) -> OperandSpecs:
    """Check the arrays that the caller gave, and work out the specs of the outputs.

    `given` has a spec for each of `request.names`. That of "out" is None if the result is to be a
    new array, which has the memory order of the last input unless `c_order` is set.
    """
    operation = request.operation
    named = {name: spec for name, spec in zip(request.names, given, strict=True) if spec}
    for name, spec in named.items():
        check_type(name, spec.dtype, gives_indices=operation.holds_indices("out"))
    inputs = tuple(named[name] for name in operation.inputs)
    options = tuple(named[name] for name in request.names[len(inputs) + 1 :])
    for name, spec in zip(operation.inputs, inputs, strict=True):
        if spec.shape != inputs[0].shape:
            raise ValueError(
                f"{name} has shape {spec.shape}, "
                f"but {operation.inputs[0]} has shape {inputs[0].shape}"
            )

    # The outputs' shapes. `order` is the strides whose order a new result will follow.
    shape, order, *_ = _broadcast(inputs[-1], _full_shape(request, inputs[0], options))
    axes = reduced_axes(request.axis, len(shape))
    row_axes = [axis for axis in range(len(shape)) if request.keepdims or axis not in axes]
    if operation.selects:
        _check_selected_axis(request, shape, axes)
    if operation.has_segments:
        values_per_row = _segments(options, request, shape)
    else:
        values_per_row = request.picks or 1
    row_shape = tuple(values_per_row if axis in axes else shape[axis] for axis in row_axes)
    if operation.is_read_only:
        shape = row_shape
        order = tuple(order[axis] for axis in row_axes)

    # The outputs' types. `dtype` is the call's, and `out_dtype` the result's. They differ only
    # where the result is a gradient.
    y = [named["y"]] if "y" in named else []  # A divergence's second logits count as an input.
    dtype = request.dtype or operation.result_dtype(spec.dtype for spec in (*inputs, *y))
    out_dtype = dtype
    if operation.gives_gradient:
        out_dtype = named["out"].dtype if "out" in named else result_type([inputs[0].dtype])
    elif "out" in named and not operation.holds_indices("out"):
        dtype = out_dtype = named["out"].dtype
        if request.dtype not in (None, dtype):
            raise TypeError(f"dtype is {request.dtype}, but out holds {dtype}")
    acc_dtype = accumulator_type((*(spec.dtype for spec in inputs), dtype, out_dtype))

    def dtype_of(output: str) -> str:
        if operation.holds_indices(output):
            return "int64"
        if output == "out":
            return out_dtype
        return dtype if output in LIKE_THE_RESULT else acc_dtype

    if "out" in named:
        result = _checked_out(named["out"], shape)
    else:
        result = dense_spec(shape, dtype_of("out"), () if c_order else order)
    extra_outputs = tuple(dense_spec(row_shape, dtype_of(name)) for name in operation.extra_outputs)
    return OperandSpecs(inputs, result, options, extra_outputs)


@lru_cache(256)
def layout_for(request: Request, specs: OperandSpecs) -> Layout:
    return layout_of(request.operation, *with_equal_ranks(request, specs))


def with_equal_ranks(
    request: Request, specs: OperandSpecs
) -> tuple[list[ArraySpec], tuple[int, ...]]:
    """Return every operand's spec with as many axes as the input, and the reduced axes.

    This is where the options' shapes are checked. A ValueError says which does not fit.
    """
    fusion = request.operation.fusion
    shape = _full_shape(request, specs.inputs[0], specs.options)
    axes = reduced_axes(request.axis, len(shape))
    if fusion.has_classes and not shape:
        raise ValueError("x has no axes, and needs one for the classes")
    if fusion.causal and (len(shape) < 2 or axes != (len(shape) - 1,)):
        raise ValueError(
            "causal needs x to be (..., queries, keys) and axis to be the last; "
            f"x has shape {shape} and axis is {request.axis}"
        )
    if fusion.batch_invariant and shape and axes != (len(shape) - 1,):
        raise ValueError(
            f"batch_invariant needs axis to be the last; x has shape {shape} and axis is "
            f"{request.axis}"
        )
    options = zip(fusion.arrays, specs.options, strict=True)
    segments = _segments(specs.options, request, shape) if request.operation.has_segments else 1
    operands = [
        *(_broadcast(spec, shape) for spec in specs.inputs),
        _with_axes(specs.result, axes, len(shape)),
        *(_broadcast_option(request, name, spec, shape, axes, segments) for name, spec in options),
        *(_with_axes(spec, axes, len(shape)) for spec in specs.extra_outputs),
    ]
    if "targets" in fusion.scalars and len(shape) > 1:
        # One number cannot be the targets of several rows, so this raises the error for its shape.
        _broadcast_option(request, "targets", dense_spec((), "int64"), shape, axes)
    return operands, axes


@lru_cache(256)
def reduced_axes(axis: Axis, rank: int) -> tuple[int, ...]:
    """Return the axes that `axis` names, counted from 0. An array with no axes allows 0 and -1."""
    if axis is None or (rank == 0 and axis in (-1, 0, (-1,), (0,))):
        return tuple(range(rank))
    for each in (axis,) if isinstance(axis, int) else axis:
        if not -rank <= each < rank:  # NumPy's own check overflows on a huge one.
            raise np.exceptions.AxisError(each, rank)
    return normalize_axis_tuple(axis, rank)


def _full_shape(request: Request, x: ArraySpec, options: Sequence[ArraySpec]) -> tuple[int, ...]:
    """Return the shape that is reduced. Of the options, only `b` can make it larger than `x`'s."""
    names = request.operation.fusion.arrays
    if "b" not in names:
        return x.shape
    b = options[names.index("b")]
    try:
        return np.broadcast_shapes(x.shape, b.shape)
    except ValueError:
        raise ValueError(
            f"b has shape {b.shape}, which does not broadcast against x's {x.shape}"
        ) from None


def _segments(options: Sequence[ArraySpec], request: Request, shape: tuple[int, ...]) -> int:
    """Return how many groups the offsets of a ragged call make."""
    offsets = options[request.operation.fusion.arrays.index("offsets")]
    if len(offsets.shape) != 1 or not offsets.shape[0]:
        raise ValueError(
            f"offsets must have one axis, and start with 0; its shape is {offsets.shape}"
        )
    if not shape:
        raise ValueError("x has no axes, and needs one for the groups")
    return offsets.shape[0] - 1


def _check_selected_axis(request: Request, shape: tuple[int, ...], axes: Sequence[int]) -> None:
    if len(axes) != 1:
        raise ValueError(
            f"filters, sampling and top-k work along one axis; x has shape {shape} and axis is "
            f"{request.axis}"
        )
    length = shape[axes[0]]
    if length > MAX_SELECTION_LENGTH:
        raise ValueError(f"x has rows of {length}, but filters, sample and top-k need under 2**31")
    if request.picks > length:
        raise ValueError(f"k is {request.picks}, but x has only {length} elements along axis")


def _checked_out(out: ArraySpec, shape: tuple[int, ...]) -> ArraySpec:
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if 0 not in shape and any(
        size > 1 and not stride for size, stride in zip(shape, out.strides, strict=True)
    ):
        raise ValueError("out is a broadcast view, so its elements share memory")
    if _overlaps_itself(out):
        raise ValueError(f"out has the strides {out.strides}, so some of its elements share memory")
    return out


def _overlaps_itself(spec: ArraySpec) -> bool:
    """Whether two of an array's elements share memory.

    If two do, take the first axis along which their indices differ. Shifting both by the same
    amount keeps them overlapping, so their earlier indices and the lower index along that axis can
    all be taken as 0. It is therefore enough to compare index 0 with the rest, axis by axis.
    """
    array = spec.placeholder()
    for _ in range(array.ndim if array.size else 0):
        if np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _broadcast_option(
    request: Request,
    name: str,
    spec: ArraySpec,
    shape: tuple[int, ...],
    axes: Sequence[int],
    segments: int = 1,
) -> ArraySpec:
    """Check an option's shape by its rule in the table, and give it as many axes as the input."""
    argument = request.operation.argument_name(name)

    def refusal(need: str) -> ValueError:
        return ValueError(
            f"{argument} has shape {spec.shape}, but x has shape {shape}, so it must {need}"
        )

    if name == "probabilities" and len(spec.shape) != len(shape):
        raise TypeError(
            f"targets must hold integers, or be probabilities of x's shape {shape}; "
            f"it holds {spec.dtype} and has shape {spec.shape}"
        )
    rule = option(name).shape
    if rule == "like x" and spec.shape != shape:
        raise refusal("have that too")
    kept_axes = [axis for axis in range(len(shape)) if axis not in axes]
    # A "rows" option with no axes serves every row, except that a target serves only one.
    if rule == "rows" and (spec.shape or name == "targets"):
        row_shape = tuple(shape[axis] for axis in kept_axes)
        if spec.shape != row_shape:
            raise refusal(f"have shape {row_shape}, without the classes' axis")
        return _with_axes(spec, axes, len(shape))
    if rule == "offsets":
        return _with_axes(spec, kept_axes, len(shape))
    if name == "order" and spec.shape != (shape[axes[0]],):
        raise ValueError(
            f"offsets has the groups of {math.prod(spec.shape)} elements, "
            f"but x has {shape[axes[0]]} along axis {axes[0]}"
        )
    if rule == "classes":
        if spec.shape != tuple(shape[axis] for axis in axes):
            raise refusal(f"have one value for each class along axis {axes[0]}")
        return _with_axes(spec, kept_axes, len(shape))

    per_element = is_per_element(name)
    full = tuple(
        size if per_element or a in kept_axes else segments for a, size in enumerate(shape)
    )
    pairs = zip(spec.shape[::-1], full[::-1], strict=False)
    if len(spec.shape) > len(full) or any(size not in (1, wanted) for size, wanted in pairs):
        raise refusal(f"broadcast to {full}")
    return _broadcast(spec, full)


def _broadcast(spec: ArraySpec, shape: tuple[int, ...]) -> ArraySpec:
    """Return the spec broadcast to `shape`, with a stride of 0 along each stretched axis."""
    spec = _with_axes(spec, range(len(shape) - len(spec.shape)), len(shape))
    axes = zip(spec.shape, shape, spec.strides, strict=True)
    strides = tuple(stride if size == wanted else 0 for size, wanted, stride in axes)
    return spec._replace(shape=shape, strides=strides)


def _with_axes(spec: ArraySpec, axes: Sequence[int], rank: int) -> ArraySpec:
    """Return the spec with `axes` put in at length 1, unless it has the rank already."""
    shape = list(spec.shape)
    strides = list(spec.strides)
    for axis in sorted(axes) if len(shape) < rank else ():
        shape.insert(axis, 1)
        strides.insert(axis, 0)
    return spec._replace(shape=tuple(shape), strides=tuple(strides))

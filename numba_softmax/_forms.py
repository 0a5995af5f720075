"""Checking that a call's arrays fit together, and working out the results that they ask for."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ._arguments import Axis, Request
from ._layout import VECTOR_BYTES, Form, Layout, dense_form, layout_of
from ._operations import OPERATIONS
from ._operations.fusion import ENTRIES
from ._types import FLOATS, INTEGERS, compute_type, promoted


class Operands(NamedTuple):
    """The forms of a call's arrays, as their owners see them."""

    inputs: tuple[Form, ...]
    result: Form
    options: tuple[Form, ...]
    reports: tuple[Form, ...]


def form_of(array: Any) -> Form:
    """Return a NumPy array's form."""
    return Form(array.shape, array.strides, array.dtype.name, array.ctypes.data % VECTOR_BYTES)


def check_type(name: str, dtype: str) -> None:
    allowed: tuple[str, ...]
    if name == "out":
        allowed, wording = FLOATS, f"one of {', '.join(FLOATS)}"
    elif name == "where":
        allowed, wording = ("bool",), "booleans (an additive mask goes in bias)"
    elif name == "targets":
        allowed, wording = INTEGERS[1:], "integers, the index of each row's class"
    elif name == "bias":
        allowed, wording = FLOATS + INTEGERS[1:], "real numbers (a boolean mask goes in where)"
    else:
        allowed, wording = FLOATS + INTEGERS, f"{', '.join(FLOATS)}, integers or booleans"
    if dtype not in allowed:
        raise TypeError(f"{name} must hold {wording}; it holds {dtype}")


@lru_cache(256)
def operands(request: Request, given: tuple[Form | None, ...], c_order: bool = False) -> Operands:
    """Check the forms that `request.names` names, of which `out`'s may be None."""
    names, count = request.names, request.names.index("out")
    named = {name: form for name, form in zip(names, given, strict=True) if form}
    for name, form in named.items():
        check_type(name, form.dtype)
    inputs, options = (
        tuple(named[name] for name in part) for part in (names[:count], names[count + 1 :])
    )
    for name, form in zip(names, inputs, strict=False):
        if form.shape != inputs[0].shape:
            raise ValueError(
                f"{name} has shape {form.shape}, but {names[0]} has shape {inputs[0].shape}"
            )

    last = _stretched(inputs[-1], _full_shape(request, inputs[0], options))
    axes, order = reduced_axes(request.axis, len(last.shape)), last.strides
    stay = [axis for axis in range(len(last.shape)) if request.keepdims or axis not in axes]
    row_shape = tuple(1 if axis in axes else last.shape[axis] for axis in stay)
    shape = last.shape
    if OPERATIONS[request.operation].per_row:
        shape, order = row_shape, tuple(order[axis] for axis in stay)

    if "out" in named:
        result = _checked_out(request, named["out"], shape)
    else:
        dtype = request.dtype or promoted(form.dtype for form in inputs)
        result = dense_form(shape, dtype, () if c_order else order)
    real = compute_type(form.dtype for form in (*inputs, result))
    types = [result.dtype if name == "sign" else real for name in request.fusion.reports]
    return Operands(inputs, result, options, tuple(dense_form(row_shape, each) for each in types))


@lru_cache(256)
def layout(request: Request, forms: Operands) -> Layout:
    return layout_of(request.operation, *line_up(request, forms), request.fusion)


def line_up(request: Request, forms: Operands) -> tuple[list[Form], tuple[int, ...]]:
    """Give every operand the input's axes, or raise a ValueError. Return the reduced axes too."""
    shape, fusion = _full_shape(request, forms.inputs[0], forms.options), request.fusion
    axes = reduced_axes(request.axis, len(shape))
    if fusion.has("targets") and not shape:
        raise ValueError("x has no axes, and needs one for the classes")
    if fusion.causal and (len(shape) < 2 or axes != (len(shape) - 1,)):
        raise ValueError(
            "causal needs x to be (..., queries, keys) and axis to be the last; "
            f"x has shape {shape} and axis is {request.axis}"
        )
    lined_up = [
        *(_stretched(form, shape) for form in forms.inputs),
        _with_axes(forms.result, axes, len(shape)),
        *(_option(*each, shape, axes) for each in zip(fusion.arrays, forms.options, strict=True)),
        *(_with_axes(form, axes, len(shape)) for form in forms.reports),
    ]
    if "targets" in fusion.scalars and len(shape) > 1:
        _option("targets", dense_form((), "int64"), shape, axes)
    return lined_up, axes


def reduced_axes(axis: Axis, rank: int) -> tuple[int, ...]:
    if axis is None or (rank == 0 and axis in (-1, 0, (-1,), (0,))):
        return tuple(range(rank))
    return normalize_axis_tuple(axis, rank)


def _full_shape(request: Request, x: Form, options: Sequence[Form]) -> tuple[int, ...]:
    """Return the shape that is reduced. Of the options only `b` can stretch `x`."""
    if "b" not in request.fusion.arrays:
        return x.shape
    b = options[request.fusion.arrays.index("b")]
    try:
        return np.broadcast_shapes(x.shape, b.shape)
    except ValueError:
        raise ValueError(
            f"b has shape {b.shape}, which does not broadcast against x's {x.shape}"
        ) from None


def _checked_out(request: Request, out: Form, shape: tuple[int, ...]) -> Form:
    if request.dtype not in (None, out.dtype):
        raise TypeError(f"dtype is {request.dtype}, but out holds {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if 0 not in shape and any(
        size > 1 and not stride for size, stride in zip(shape, out.strides, strict=True)
    ):
        raise ValueError("out is a broadcast view, so its elements share memory")
    return out


def _option(name: str, form: Form, shape: tuple[int, ...], axes: Sequence[int]) -> Form:
    def refuse(need: str) -> ValueError:
        return ValueError(
            f"{name} has shape {form.shape}, but x has shape {shape}, so it must {need}"
        )

    kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    if name == "targets":
        if form.shape != kept:
            raise refuse(f"have shape {kept}, without the classes' axis")
        return _with_axes(form, axes, len(shape))
    if name == "weight":
        if form.shape != tuple(shape[axis] for axis in axes):
            raise refuse(f"have one value for each class along axis {axes[0]}")
        return _with_axes(form, [a for a in range(len(shape)) if a not in axes], len(shape))

    aim = tuple(1 if a in axes and name not in ENTRIES else size for a, size in enumerate(shape))
    pairs = zip(form.shape[::-1], aim[::-1], strict=False)
    if len(form.shape) > len(aim) or any(size not in (1, full) for size, full in pairs):
        raise refuse(f"broadcast to {aim}")
    return _stretched(form, aim)


def _stretched(form: Form, shape: tuple[int, ...]) -> Form:
    """Return the form broadcast to `shape`."""
    form = _with_axes(form, range(len(shape) - len(form.shape)), len(shape))
    each = zip(form.shape, shape, form.strides, strict=True)
    return form._replace(shape=shape, strides=tuple(s * (size == full) for size, full, s in each))


def _with_axes(form: Form, axes: Sequence[int], rank: int) -> Form:
    """Return the form with `axes` put in at length 1, unless it has the rank already."""
    shape, strides = list(form.shape), list(form.strides)
    for axis in sorted(axes) if len(shape) < rank else ():
        shape.insert(axis, 1)
        strides.insert(axis, 0)
    return form._replace(shape=tuple(shape), strides=tuple(strides))

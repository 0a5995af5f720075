"""From shapes, strides and axes to rows: the fewest dimensions that walk every operand alike."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._operations import OPERATIONS, PLAIN, Fusion
from ._operations.fusion import ENTRIES
from ._types import DTYPES, SIZES, compute_type

VECTOR_BYTES = 16  # The widest access a GPU thread can make.


class Form(NamedTuple):
    """All that a plan needs to know of an array."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes.
    dtype: str
    phase: int = 0  # The address, modulo VECTOR_BYTES.

    def array(self, memory: Any = None, offset: int = 0) -> np.ndarray[Any, Any]:
        """Return a NumPy array of this form, in new memory or in that given."""
        return np.ndarray(self.shape, DTYPES[self.dtype], memory, offset, self.strides)


class Dimension(NamedTuple):
    size: int
    strides: tuple[int, ...]  # In bytes, for each operand.


class Layout(NamedTuple):
    """One call's operands, in the order that `Fusion` gives. Dimensions are innermost first."""

    operation: str
    types: tuple[str, ...]
    phases: tuple[int, ...]
    kept: tuple[Dimension, ...]
    reduced: tuple[Dimension, ...]
    fusion: Fusion
    constants: tuple[int, ...]  # The addresses of the last operands, which have no memory.

    @property
    def inputs(self) -> int:
        return len(OPERATIONS[self.operation].inputs)

    @property
    def real(self) -> str:
        return compute_type(self.types[: self.inputs + 1])

    @property
    def rows(self) -> int:
        return math.prod(dimension.size for dimension in self.kept)

    @property
    def length(self) -> int:
        return math.prod(dimension.size for dimension in self.reduced)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Bytes per element of the inputs, and of the result unless it has one for each row."""
        count = self.inputs + 1 - OPERATIONS[self.operation].per_row
        return tuple(SIZES[name] for name in self.types[:count])

    @property
    def guide(self) -> int:
        return OPERATIONS[self.operation].guide

    def moves_with_result(self, operand: int) -> bool:
        """Whether each element serves only the result's element at the same offset."""
        dimensions = (each for each in self.kept + self.reduced if each.size > 1)
        return all(strides[operand] == strides[self.inputs] for _, strides in dimensions)

    def varies_along_rows(self, operand: int) -> bool:
        option = operand - self.inputs - 1
        return self.fusion.operands[option] in ENTRIES if option >= 0 else operand <= self.guide

    @property
    def columns(self) -> bool:
        """Whether neighbours in memory belong to different rows."""
        across, along = self.kept[0], self.reduced[0]
        return across.size > 1 and (
            along.size == 1 or 0 < abs(across.strides[self.guide]) < abs(along.strides[self.guide])
        )


def layout_of(
    operation: str, forms: Sequence[Form], axes: Sequence[int], fusion: Fusion = PLAIN
) -> Layout:
    """Sort and merge dimensions. Every form has the first one's rank, and broadcasts to it."""
    shape, constants = forms[0].shape, []
    guide = OPERATIONS[operation].guide
    if fusion.causal:  # Each query sees one key more than the one before, and the last sees all.
        forms = [*forms, Form(shape, (*[0] * (len(shape) - 2), 1, 0), "int8")]
        constants.append(shape[-1] - shape[-2] + 1)

    def merged(group: Iterable[int]) -> tuple[Dimension, ...]:
        dimensions: list[Dimension] = []
        for axis in sorted(group, key=lambda axis: abs(forms[guide].strides[axis]) or math.inf):
            if shape[axis] == 1:
                continue
            strides = tuple(form.strides[axis] * (form.shape[axis] > 1) for form in forms)
            inner = dimensions[-1] if dimensions else None
            if inner and strides == tuple(stride * inner.size for stride in inner.strides):
                dimensions[-1] = Dimension(inner.size * shape[axis], inner.strides)
            else:
                dimensions.append(Dimension(shape[axis], strides))
        return tuple(dimensions) or (Dimension(1, tuple(SIZES[form.dtype] for form in forms)),)

    return Layout(
        operation,
        tuple(form.dtype for form in forms),
        tuple(form.phase for form in forms),
        merged(axis for axis in range(len(shape)) if axis not in axes),
        merged(axes),
        fusion,
        tuple(constants),
    )


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def dense_form(shape: tuple[int, ...], dtype: str, like: Sequence[int] = ()) -> Form:
    """Return the form of a new array: in the order of the strides `like`, else in C order."""
    order = list(reversed(range(len(shape))))
    if like and all(stride or size == 1 for stride, size in zip(like, shape, strict=True)):
        order.sort(key=lambda axis: abs(like[axis]))
    strides, step = [0] * len(shape), SIZES[dtype]
    for axis in order:
        strides[axis] = step
        step *= max(shape[axis], 1)
    return Form(shape, tuple(strides), dtype)

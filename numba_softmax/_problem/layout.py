"""From shapes, strides and axes to rows: the fewest dimensions that index every operand alike.

A *row* is the elements that are reduced together, whichever axes they lie along. Where neighbours
in memory belong to different rows, the rows are called *columns*. The *reduced* dimensions number
the elements of a row, and the *kept* dimensions number the rows.

Axes are sorted by stride, and then merged wherever one index can step through two of them. For a
contiguous array of shape (2, 3, 4, 5), with the innermost dimension first:

    axis=3    reduced: 5    kept: 24       24 rows of 5
    axis=1    reduced: 3    kept: 20, 2    40 columns of 3, of which 20 lie side by side
"""

import math
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._operations.fused import FusedOperation
from .._options import table
from .._support.dtypes import DTYPES, SIZES

VECTOR_BYTES = 16  # The widest access a GPU thread can make.
CACHE_LINE_BYTES = 128


class ArraySpec(NamedTuple):
    """All that a plan needs to know of an array."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes.
    dtype: str
    misalignment: int = 0  # The address, modulo VECTOR_BYTES.

    def array(self, memory: NDArray[np.uint8] | None = None, offset: int = 0) -> NDArray[Any]:
        """Return a NumPy array with this spec, in `memory` or else in new memory."""
        return np.ndarray(self.shape, DTYPES[self.dtype], memory, offset, self.strides)

    def on_a_cache_line(self) -> NDArray[Any]:
        """Return a new dense array that starts on a cache line, as a GPU's allocations do.

        A kernel's order of addition depends on alignment, so this keeps the simulator repeatable.
        """
        memory = np.empty(math.prod(self.shape) * SIZES[self.dtype] + CACHE_LINE_BYTES, np.uint8)
        return self.array(memory, -memory.ctypes.data % CACHE_LINE_BYTES)

    def placeholder(self, address: int = VECTOR_BYTES) -> NDArray[Any]:
        """Return an array that only describes memory, even a GPU's. Never read its elements."""
        interface = {
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{SIZES[self.dtype]}",
            "data": (address, True),
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(DTYPES[self.dtype])

    @property
    def extent(self) -> tuple[int, int]:
        """Where the array's memory starts and ends, in bytes from its address."""
        if 0 in self.shape:
            return 0, 0
        reaches = [
            (size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)
        ]
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0)
        return low, high + SIZES[self.dtype]


class Dimension(NamedTuple):
    size: int
    strides: tuple[int, ...]  # In bytes, for each operand.
    # In a causal call, a row sees only its first elements: its *valid length*. This is how much
    # that length grows with each index along this dimension.
    valid_length_growth: int = 0


class Layout(NamedTuple):
    """One step's operands, seen as rows.

    Whatever has an entry for each operand is in the order of `operation.operands`. The dimensions
    in `kept` and `reduced` are innermost first.
    """

    operation: FusedOperation
    dtypes: tuple[str, ...]
    misalignments: tuple[int, ...]
    kept: tuple[Dimension, ...]  # These number the rows.
    reduced: tuple[Dimension, ...]  # These number the elements of a row.
    valid_length: int  # In a causal call, how many elements the first row sees. It may be negative.
    segments: int = 0  # The number of segments in each row of a ragged call.

    @property
    def acc_dtype(self) -> str:
        return self.operation.acc_dtype(self.dtypes)

    @property
    def rows(self) -> int:
        return math.prod(dimension.size for dimension in self.kept)

    @property
    def length(self) -> int:
        return math.prod(dimension.size for dimension in self.reduced)

    @property
    def itemsizes(self) -> tuple[int, ...]:
        """The bytes in an element of each input, and then of the result if it has whole rows."""
        return tuple(SIZES[name] for name in self.dtypes[: self.operation.leading_operand + 1])

    @property
    def is_columns(self) -> bool:
        """Whether neighbours in memory belong to different rows."""
        leading = self.operation.leading_operand
        across = self.kept[0]
        along = self.reduced[0]
        return across.size > 1 and (
            along.size == 1 or 0 < abs(across.strides[leading]) < abs(along.strides[leading])
        )

    def moves_with_result(self, operand: int) -> bool:
        """Whether an operand has the result's strides, so that the result may overwrite it."""
        operation = self.operation
        if operation.has_segments and (
            operation.is_read_only
            or not self.is_per_element(operand)
            or operation.operands[operand] in ("offsets", "order")
        ):
            return False  # They are indexed differently, so equal strides mean nothing.
        out = operation.out_index
        dimensions = (each for each in self.kept + self.reduced if each.size > 1)
        return all(each.strides[operand] == each.strides[out] for each in dimensions)

    def is_per_element(self, operand: int) -> bool:
        return is_per_element(self.operation, operand)


def is_per_element(operation: FusedOperation, operand: int) -> bool:
    """Whether an operand has a value for each element, and not one for each row."""
    name = operation.operands[operand]
    return operand <= operation.leading_operand or table.is_per_element(name)


def layout_of(operation: FusedOperation, specs: Sequence[ArraySpec], axes: Sequence[int]) -> Layout:
    """Return the layout that reduces `axes`, given a spec for each operand.

    Every spec must have as many axes as the first, and broadcast to its shape.
    """
    shape = specs[0].shape
    leading_strides = specs[operation.leading_operand].strides
    is_causal = operation.fusion.causal

    segments = 0
    if operation.has_segments:
        segments = specs[operation.operands.index("offsets")].shape[axes[0]] - 1

    def dimensions_of(group: Iterable[int]) -> tuple[Dimension, ...]:
        dimensions = []
        for axis in sorted(group, key=lambda axis: abs(leading_strides[axis]) or math.inf):
            # An axis of length 1 is dropped, unless it is ragged. Then the strides of the offsets
            # and of the row outputs still lead from one segment to the next.
            if shape[axis] == 1 and not (operation.has_segments and axis in axes):
                continue
            strides = tuple(spec.strides[axis] if spec.shape[axis] > 1 else 0 for spec in specs)
            # Each query sees one key more than the query before.
            growth = int(is_causal and axis == len(shape) - 2)
            dimensions.append(Dimension(shape[axis], strides, growth))
        # Kernels need at least one dimension of each kind.
        return merged(dimensions) or (Dimension(1, tuple(SIZES[spec.dtype] for spec in specs)),)

    return Layout(
        operation,
        dtypes=tuple(spec.dtype for spec in specs),
        misalignments=tuple(spec.misalignment for spec in specs),
        kept=dimensions_of(axis for axis in range(len(shape)) if axis not in axes),
        reduced=dimensions_of(axes),
        valid_length=shape[-1] - shape[-2] + 1 if is_causal else 0,  # The last query sees all.
        segments=segments,
    )


def merged(innermost_first: Iterable[Dimension]) -> tuple[Dimension, ...]:
    """Join each dimension to the one before it, wherever one dimension can index both."""
    dimensions: list[Dimension] = []
    for outer in innermost_first:
        if dimensions and _continues(dimensions[-1], outer):
            dimensions[-1] = dimensions[-1]._replace(size=dimensions[-1].size * outer.size)
        else:
            dimensions.append(outer)
    return tuple(dimensions)


def _continues(inner: Dimension, outer: Dimension) -> bool:
    """Whether one step along `outer` is the same as going past the end of `inner`."""
    return (
        outer.strides == tuple(stride * inner.size for stride in inner.strides)
        and outer.valid_length_growth == inner.valid_length_growth * inner.size
    )


def spec_of(array: NDArray[Any]) -> ArraySpec:
    return ArraySpec(array.shape, array.strides, array.dtype.name, array.ctypes.data % VECTOR_BYTES)


def dense_spec(shape: tuple[int, ...], dtype: str, like: Sequence[int] = ()) -> ArraySpec:
    """Return the spec of a new array with no gaps.

    Its axes lie in memory in the same order as those of an array with the strides `like`. They are
    in C order if `like` is empty, or is broadcast along some axis.
    """
    order = list(reversed(range(len(shape))))
    if like and all(stride or size == 1 for stride, size in zip(like, shape, strict=True)):
        order.sort(key=lambda axis: abs(like[axis]))
    strides = [0] * len(shape)
    step = SIZES[dtype]
    for axis in order:
        strides[axis] = step
        step *= max(shape[axis], 1)
    return ArraySpec(shape, tuple(strides), dtype)

"""An operation bound to its host arrays and scalars, in a form that can be cut into chunks."""

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._operations.fused import FusedOperation
from ..._options.table import Options
from ..._problem.layout import Layout, layout_of, spec_of
from ..._problem.request import Request
from ..._problem.shapes import OperandSpecs, layout_for, with_equal_ranks

Slices = tuple[slice, ...]


class BoundOperation(NamedTuple):
    """A whole step, or one chunk of it."""

    operation: FusedOperation
    # In the order of `operation.operands`, outputs included. All have the same rank, so that the
    # same slices cut a chunk out of each.
    arrays: tuple[NDArray[Any], ...]
    axes: tuple[int, ...]  # The reduced axes.
    scalars: Sequence[float]
    valid_length: int = 0  # In a causal call, how many elements the first row sees.

    @classmethod
    def of(
        cls, request: Request, specs: OperandSpecs, arrays: Sequence[NDArray[Any]]
    ) -> "BoundOperation":
        """Bind a request to its operands, with views that give them one rank, and no scalars."""
        equal_ranks, axes = with_equal_ranks(request, specs)
        pairs = zip(arrays, ranked_shapes(request, specs), equal_ranks, strict=True)
        views = tuple(broadcast(array.reshape(shape), spec.shape) for array, shape, spec in pairs)
        return cls(request.operation, views, axes, (), layout_for(request, specs).valid_length)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape

    @property
    def inputs(self) -> tuple[NDArray[Any], ...]:
        return self.arrays[: self.operation.out_index]

    @property
    def options(self) -> Options:
        """All the options by name, as they were before `split` sorted them into kinds."""
        fusion = self.operation.fusion
        arrays = dict(zip(fusion.arrays, self.arrays[self.operation.out_index + 1 :], strict=False))
        scalars = dict(zip(fusion.scalars, self.scalars, strict=True))
        return {**arrays, **scalars, **dict.fromkeys(fusion.flags, True)}

    @property
    def outputs(self) -> tuple[NDArray[Any], ...]:
        """The result, and the extra outputs."""
        return tuple(self.arrays[k] for k in self.operation.output_indices)

    @property
    def swapped(self) -> tuple[bool, ...]:
        """Whether each operand is in the other byte order."""
        return tuple(not array.dtype.isnative for array in self.arrays)

    def chunk(self, slices: Slices) -> "BoundOperation":
        """Return the same operation on views of the arrays. There is a slice for each axis."""
        valid_length = self.valid_length
        if self.operation.fusion.causal:
            # Each later query sees one more key. The keys before the chunk do not count.
            valid_length += slices[-2].start - slices[-1].start
        views = tuple([sliced(array, slices) for array in self.arrays])
        return BoundOperation(self.operation, views, self.axes, self.scalars, valid_length)

    def layout(self) -> Layout:
        layout = layout_of(self.operation, [spec_of(array) for array in self.arrays], self.axes)
        return layout._replace(valid_length=self.valid_length)


def ranked_shapes(request: Request, specs: OperandSpecs) -> list[tuple[int, ...]]:
    """Return each operand's shape with axes of length 1 put in, so that all have the same rank.

    These are for `reshape`. An operand that has to be broadcast gets its new axes in front.
    """
    own = (*specs.inputs, specs.result, *specs.options, *specs.extra_outputs)
    return [
        full.shape
        if math.prod(spec.shape) == math.prod(full.shape)
        else (1,) * (len(full.shape) - len(spec.shape)) + spec.shape
        for spec, full in zip(own, with_equal_ranks(request, specs)[0], strict=True)
    ]


def broadcast(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Like `np.broadcast_to`, but an array that has the shape already stays writable."""
    return array if array.shape == shape else np.broadcast_to(array, shape)


def sliced(array: NDArray[Any], slices: Slices) -> NDArray[Any]:
    """Slice an array, but leave whole its axes of length 1, whose one value serves every chunk."""
    axes = zip(slices, array.shape, strict=True)
    index: list[slice | EllipsisType] = [each if size > 1 else slice(None) for each, size in axes]
    return array[(*index, ...)]

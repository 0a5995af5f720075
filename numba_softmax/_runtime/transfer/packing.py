"""Where a chunk's operands go in a transfer buffer, worked out once for all equal chunks.

The buffer holds the inputs and options, and then the outputs, so that one copy can upload the first
group and one can download the second. Each operand is dense there, with its axes in the same memory
order as in the user's array. An axis that it is broadcast along is stored once.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from types import EllipsisType
from typing import NamedTuple

from ..._arrays.views import HostDescription, describe
from ..._operations.fused import FusedOperation
from ..._plan import Choice
from ..._problem.layout import ArraySpec, Layout, dense_spec, layout_of
from ..._support.integers import round_up
from .bound_operation import BoundOperation

ALIGNMENT = 256  # Of each operand, as of a GPU's own allocations.


class Copy(NamedTuple):
    """One operand's place in a transfer buffer."""

    operand: int  # Its index in `operation.operands`.
    # The NumPy index that takes only the first element along each broadcast axis.
    selection: tuple[slice | EllipsisType, ...]
    spec: ArraySpec  # Of that selection, as it is stored in the buffer.
    offset: int  # In bytes, from the buffer's start.


@dataclass(frozen=True, eq=False)  # It is a cache key, and hashing by identity costs nothing.
class Packing:
    """The places of all of a chunk's operands, and the layout that the kernels are planned for."""

    layout: Layout  # Its `valid_length` is 0. Each chunk passes its own to the launch.
    choice: Choice  # What the user's `kernel` argument settles.
    inputs: list[Copy]  # All that is uploaded: the inputs, and the options that are arrays.
    outputs: list[Copy]
    offsets: list[int]  # The offset of each of `operation.operands`.
    output_bytes: range  # Where the outputs lie in the buffer. The inputs lie before them.


def pack(bound: BoundOperation, choice: Choice) -> Packing:
    return _pack(bound.operation, bound.axes, describe(bound.arrays), choice)


@lru_cache(256)
def _pack(
    operation: FusedOperation,
    axes: tuple[int, ...],
    descriptions: tuple[HostDescription, ...],
    choice: Choice,
) -> Packing:
    operands = range(len(descriptions))
    outputs = operation.output_indices
    inputs = [k for k in operands if k not in outputs]
    copies = {}
    specs = {}
    end = 0
    for k in (*inputs, *outputs):
        shape, strides, dtype = descriptions[k]
        stored = tuple(n if stride else min(n, 1) for n, stride in zip(shape, strides, strict=True))
        dense = dense_spec(stored, dtype.name, strides)
        copies[k] = Copy(operand=k, selection=(*map(slice, stored), ...), spec=dense, offset=end)
        # The kernels see the full shape again, with a stride of 0 along each broadcast axis.
        each_axis = zip(dense.strides, stored, shape, strict=True)
        broadcast_strides = tuple(stride if n == size else 0 for stride, n, size in each_axis)
        specs[k] = ArraySpec(shape, broadcast_strides, dtype.name)
        end += round_up(math.prod(stored) * dtype.itemsize, ALIGNMENT)

    layout = layout_of(operation, [specs[k] for k in operands], axes)
    return Packing(
        layout=layout._replace(valid_length=0),
        choice=choice,
        inputs=[copies[k] for k in inputs],
        outputs=[copies[k] for k in outputs],
        offsets=[copies[k].offset for k in operands],
        output_bytes=range(copies[outputs[0]].offset, end),
    )

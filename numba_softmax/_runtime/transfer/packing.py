"""Where a chunk's operands go in a staging slot, worked out once for all equal chunks."""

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
    operand: int
    # The index that drops the operand's broadcast copies.
    selection: tuple[slice | EllipsisType, ...]
    spec: ArraySpec  # Of the copy in the slot.
    offset: int  # The copy's place in the slot, in bytes.


@dataclass(frozen=True, eq=False)  # Hashing by identity costs nothing.
class Packing:
    layout: Layout  # Without its valid length, which differs from chunk to chunk.
    choice: Choice
    inputs: list[Copy]
    outputs: list[Copy]
    offsets: list[int]  # In the order of the operands.
    output_bytes: range  # Where the outputs lie in the slot. The inputs lie before them.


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
        copies[k] = Copy(k, (*map(slice, stored), ...), dense, end)
        each_axis = zip(dense.strides, stored, shape, strict=True)
        broadcast_strides = tuple(stride if n == size else 0 for stride, n, size in each_axis)
        specs[k] = ArraySpec(shape, broadcast_strides, dtype.name)
        end += round_up(math.prod(stored) * dtype.itemsize, ALIGNMENT)

    layout = layout_of(operation, [specs[k] for k in operands], axes)
    return Packing(
        layout._replace(valid_length=0),
        choice,
        inputs=[copies[k] for k in inputs],
        outputs=[copies[k] for k in outputs],
        offsets=[copies[k].offset for k in operands],
        output_bytes=range(copies[outputs[0]].offset, end),
    )

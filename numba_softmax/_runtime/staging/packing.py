"""Where a chunk's operands go in a staging slot. It is worked out once for all equal chunks."""

import math
from functools import lru_cache
from types import EllipsisType
from typing import NamedTuple

from ..._arrays.views import HostDescription, describe
from ..._operations.fused import FusedOperation
from ..._problem.layout import ArraySpec, Layout, dense_spec, layout_of
from ..._support.integers import round_up
from .host_call import HostCall

ALIGNMENT = 256  # Of each operand, as of a GPU's own allocations.


class Copy(NamedTuple):
    operand: int
    selection: tuple[slice | EllipsisType, ...]  # What of it is not broadcast.
    spec: ArraySpec  # That of the copy,
    offset: int  # and its place in the slot.


class Packing(NamedTuple):
    layout: Layout  # Without its valid length, which differs from chunk to chunk.
    inputs: list[Copy]
    outputs: list[Copy]
    offsets: list[int]  # In the order of the operands.
    output_bytes: range  # Those of the inputs come before.


def pack(call: HostCall) -> Packing:
    return _pack(call.operation, call.axes, describe(call.arrays))


@lru_cache(256)
def _pack(
    operation: FusedOperation,
    axes: tuple[int, ...],
    descriptions: tuple[HostDescription, ...],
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
        inputs=[copies[k] for k in inputs],
        outputs=[copies[k] for k in outputs],
        offsets=[copies[k].offset for k in operands],
        output_bytes=range(copies[outputs[0]].offset, end),
    )

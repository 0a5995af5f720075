"""Where a chunk's operands go in a lane. It is worked out once for all chunks of one form."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from .._arrays import Descriptions, describe
from .._layout import Form, Layout, dense_form, layout_of, round_up
from .._operations import OPERATIONS, Fusion
from .work import Work

ALIGNMENT = 256  # Of each operand, as of a GPU's own allocations.
# An operand's number, the index of what is not broadcast in it, and its copy's form and offset.
Copy = tuple[int, Any, Form, int]


class Packing(NamedTuple):
    layout: Layout  # Without its constants, which differ from chunk to chunk.
    sources: list[Copy]
    results: list[Copy]
    offsets: list[int]  # In the order of the operands.
    written: range  # The bytes of the results. Those of the sources come before.


def pack(work: Work) -> Packing:
    return _pack(work.operation, work.fusion, work.axes, describe(work.arrays))


@lru_cache(256)
def _pack(
    operation: str, fusion: Fusion, axes: tuple[int, ...], described: Descriptions
) -> Packing:
    slot, count = len(OPERATIONS[operation].inputs), len(described)
    written = [slot, *range(slot + 1 + len(fusion.arrays), count)]
    copies: dict[int, Copy] = {}
    forms, end = {}, 0
    for k in sorted(range(count), key=written.__contains__):
        shape, strides, dtype = described[k]
        core = tuple(
            size if stride else min(size, 1) for size, stride in zip(shape, strides, strict=True)
        )
        dense = dense_form(core, dtype.name, strides)
        each = zip(dense.strides, core, shape, strict=True)
        forms[k] = Form(shape, tuple(stride * (n == size) for stride, n, size in each), dtype.name)
        copies[k] = k, (*map(slice, core), ...), dense, end
        end += round_up(math.prod(core) * dtype.itemsize, ALIGNMENT)

    layout = layout_of(operation, [forms[k] for k in range(count)], axes, fusion)
    offsets = [copies[k][3] for k in range(count)]
    return Packing(
        layout._replace(constants=()),
        [copy for k, copy in copies.items() if k not in written],
        [copies[k] for k in written],
        offsets,
        range(offsets[slot], end),
    )

"""The CPU path: the same operations as the kernels', compiled for the host. It works in float64."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np

from .. import _exp
from .._layout import Layout
from .._operations import OPERATIONS, Function, Maths
from .elements import jit, reader, writer

CHUNK = 512  # Elements of a row that are summarised at once.
_MATHS = Maths(jit, np.float64, jit(_exp.exp), jit(lambda x: 1.0 / x), math.log1p)


def run(layout: Layout, arrays: Sequence[Any], scale: float) -> None:
    """Compute the last of `arrays` from the others."""
    kept, reduced = (
        np.array([(size, *strides) for size, strides in dimensions], np.int64)
        for dimensions in (layout.kept, layout.reduced)
    )
    addresses = np.array([array.ctypes.data for array in arrays], np.int64)
    _compiled(layout.operation, layout.types)(addresses, kept, reduced, scale)


@jit
def _offset(index: int, dimensions: Any, operand: int) -> Any:
    """Return a flat index's byte offset. Each line of `dimensions` is a size and then strides."""
    offset = 0
    for d in range(len(dimensions) - 1):
        index, position = divmod(index, dimensions[d, 0])
        offset += position * dimensions[d, 1 + operand]
    return offset + index * dimensions[-1, 1 + operand]


@cache
def _compiled(name: str, types: tuple[str, ...]) -> Function:
    operation = OPERATIONS[name]
    empty, summarise, _, finish, result, merge = operation.steps(_MATHS)
    per_row, inputs = operation.per_row, len(operation.inputs)
    read_first, read_last, write = reader(types[0]), reader(types[-2]), writer(types[-1])

    @jit
    def load(origins: Any, reduced: Any, start: int, count: int, values: Any) -> None:
        for i in range(count):
            values[0, 0, i] = read_first(origins[0] + _offset(start + i, reduced, 0))
            if inputs > 1:
                values[1, 0, i] = read_last(origins[1] + _offset(start + i, reduced, 1))

    @numba.njit(nogil=True, error_model="numpy")
    def rows(addresses: Any, kept: Any, reduced: Any, scale: float) -> None:
        length = reduced[:, 0].prod()
        values, origins = np.empty((inputs, 1, CHUNK)), np.empty_like(addresses)
        for row in range(kept[:, 0].prod()):
            for operand in range(inputs + 1):
                origins[operand] = addresses[operand] + _offset(row, kept, operand)

            summary = empty
            for start in range(0, length, CHUNK):
                count = min(CHUNK, length - start)
                load(origins, reduced, start, count, values)
                summary = merge(summary, summarise(0, values, 0, count))
            rule = finish(summary, summary)

            if per_row:
                write(origins[inputs], result(0, values, 0, rule, scale))
                continue
            for start in range(0, length, CHUNK):
                count = min(CHUNK, length - start)
                if length > CHUNK:
                    load(origins, reduced, start, count, values)
                for i in range(count):
                    address = origins[inputs] + _offset(start + i, reduced, inputs)
                    write(address, result(0, values, i, rule, scale))

    return rows

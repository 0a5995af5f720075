"""Twins of `native.memory`. Each access is checked for bounds and alignment."""

from typing import Any

import numpy as np

from ..._layout import VECTOR_BYTES
from ..._operations import Function
from ..._types import DTYPES, SIZES
from . import machine


def shared_base() -> int:
    return 0


def reader(
    space: str, dtype: str, count: int, real: str, padding: float, shifted: bool = False
) -> Function:
    def read(address: int, wanted: bool) -> Any:
        if not wanted:
            return (DTYPES[real].type(padding),) * count
        if shifted:
            skip = address % VECTOR_BYTES
            starts = (address - skip, address - skip + VECTOR_BYTES)
            both = [machine.running.bytes_at(space, start, VECTOR_BYTES) for start in starts]
            data = np.concatenate(both)[skip : skip + VECTOR_BYTES]
        else:
            data = machine.running.bytes_at(space, address, count * SIZES[dtype])
        return tuple(data.view(DTYPES[dtype]).astype(real))

    return read


def writer(space: str, dtype: str, count: int, real: str, capability: Any) -> Function:
    def write(address: int, wanted: bool, values: Any) -> None:
        if wanted:
            data = machine.running.bytes_at(space, address, count * SIZES[dtype])
            data.view(DTYPES[dtype])[:] = np.array(values, real)

    return write


def copier(to_space: str, from_space: str, size: int, capability: Any) -> Function:
    def copy(to: int, source: int, wanted: bool) -> None:
        if wanted:
            bytes_at = machine.running.bytes_at
            bytes_at(to_space, to, size)[:] = bytes_at(from_space, source, size)

    return copy


def copy_waiter(capability: Any) -> Function:
    return lambda: None

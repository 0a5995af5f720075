"""Twins of `ptx.memory`. Each access is checked for bounds and alignment."""

import threading

import numpy as np

from ...._operations.interface import Function, Real, State
from ...._plan.config import Capability, state_bytes
from ...._support.dtypes import DTYPES, SIZES
from .machine import current
from .tuples import cast_like

_one_atomic_at_a_time = threading.Lock()


def shared_base() -> int:
    return 0


def uninitialized_array(size: int, dtype: str) -> Function:
    """The array starts with all bits set, so that a read before a write shows."""
    return lambda: np.full(size * SIZES[dtype], 0xFF, np.uint8).view(dtype)


def static_shared(size: int) -> Function:
    """Only users' kernels have static shared memory: `users.STATIC_SHARED_BYTES` in each block."""
    return shared_base


def reader(
    space: str, dtype: str, count: int, acc_dtype: str, padding: float = 0.0, shifted: bool = False
) -> Function:
    paddings = (DTYPES[acc_dtype].type(padding),) * count

    def read(address: int, predicate: bool) -> tuple[Real, ...]:
        if not predicate:
            return paddings
        data = current.memory.read(space, address, count * SIZES[dtype], shifted)
        return tuple(data.view(DTYPES[dtype]).astype(acc_dtype))

    return read


def prefetch(address: int, predicate: bool) -> None:
    if predicate:
        current.memory.view("global", address, 1)


def writer(space: str, dtype: str, count: int, acc_dtype: str, capability: Capability) -> Function:
    def write(address: int, predicate: bool, values: tuple[Real, ...]) -> None:
        if predicate:
            data = current.memory.view(space, address, count * SIZES[dtype])
            data.view(DTYPES[dtype])[:] = np.array(values, acc_dtype)

    return write


def partial_writer(
    space: str, dtype: str, count: int, acc_dtype: str, capability: Capability
) -> Function:
    write_one = writer(space, dtype, 1, acc_dtype, capability)

    def write(
        address: int, predicate: bool, values: tuple[Real, ...], kept: int, at_end: bool
    ) -> None:
        assert not predicate or address % (count * SIZES[dtype]) == 0, "misaligned vector"
        for e in range(count - kept, count) if at_end else range(kept):
            write_one(address + e * SIZES[dtype], predicate, (values[e],))

    return write


def shared_add(address: int, number: int) -> np.int32:
    with _one_atomic_at_a_time:
        data = current.memory.view("shared", address, 4).view(np.int32)
        old = data[0]
        data[0] = old + number
    return old


def copier(to_space: str, from_space: str, size: int, capability: Capability) -> Function:
    def copy(to: int, source: int, predicate: bool) -> None:
        if predicate:
            current.memory.copy(to_space, to, from_space, source, size)

    return copy


def copy_waiter(capability: Capability, in_flight: int = 0) -> Function:
    return lambda: None  # Copies are never asynchronous here.


def state_reader(space: str, identity: State) -> Function:
    struct = _struct_of(identity)
    as_state = cast_like(identity)

    def read(address: int, predicate: bool) -> State:
        if not predicate:
            return identity
        return as_state(current.memory.view(space, address, struct.itemsize).view(struct)[0])

    return read


def state_writer(space: str, identity: State) -> Function:
    struct = _struct_of(identity)

    def write(address: int, predicate: bool, state: State) -> None:
        if predicate:
            current.memory.view(space, address, struct.itemsize).view(struct)[0] = tuple(state)

    return write


def remote_state_writer(identity: State) -> Function:
    struct = _struct_of(identity)

    def write(block_rank: int, to: int, mbarrier: int, state: State) -> None:
        block = current.wave.blocks[block_rank]
        current.memory.view("shared", to, struct.itemsize, block).view(struct)[0] = tuple(state)
        block.mbarriers[mbarrier].update(arrives=False, missing_bytes=-struct.itemsize)

    return write


def _struct_of(identity: State) -> np.dtype[np.void]:
    names = [f"field_{k}" for k in range(len(identity))]
    size = state_bytes(identity)
    return np.dtype(
        {"names": names, "formats": [each.dtype for each in identity], "itemsize": size}
    )

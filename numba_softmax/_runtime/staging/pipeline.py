"""Taking a call's chunks through the GPU, on several threads.

A *staging slot* is a pinned buffer, a GPU buffer and a stream. A thread borrows one and takes a
chunk all the way through: copy in, upload, kernel, download, copy out. With several threads doing
so, all five overlap. The copies also make any layout and byte order plain.
"""

import dataclasses
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..._plan import Gpu, Plan, plan_for, table
from ..._support.interrupts import uninterrupted
from .. import sharded
from .chunks import chunks_of
from .host_call import HostCall
from .long_rows import ChunkShards, run_on_cpu
from .packing import Packing, pack


class Slot(Protocol):
    memory: NDArray[np.uint8]

    def run(self, packing: Packing, kernel: str | None, chunk: HostCall) -> None:
        """Compute the outputs in `memory` from the inputs there."""


class Slots(Protocol):
    """A GPU's staging slots, or the simulator's."""

    gpu: Gpu

    def borrow(self) -> AbstractContextManager[Slot]: ...


def run(call: HostCall, slots: Slots, kernel: str | None) -> None:
    if kernel:  # Its limits are those of the whole call, however that is cut.
        _plan(call, slots.gpu, kernel)
    run_chunk = partial(_run_chunk, slots, kernel)
    if call.operation.has_segments:  # Chunks would cut the groups, so it goes whole or not at all.
        if sum(array.nbytes for array in call.arrays) > table.CHUNK_BYTES:
            return run_on_cpu(call)
        with uninterrupted():
            return run_chunk(call)
    chunks = chunks_of(call)
    if chunks.splits_rows and call.operation.searches:
        run_on_cpu(call)  # Every sweep would have to send the chunks to the GPU again.
    elif chunks.splits_rows:
        sharded.run(ChunkShards(call, chunks, run_chunk))
    else:
        chunks.for_each(lambda number: run_chunk(call.chunk(chunks.slices(number))))


def explain(call: HostCall, gpu: Gpu, kernel: str | None) -> Plan:
    """Return the plan of the first chunk."""
    whole = _plan(call, gpu, kernel)
    if 0 in call.shape or (chunks := chunks_of(call)).total == 1:
        return whole
    plan = _plan(call.chunk(chunks.slices(0)), gpu, kernel)
    trips = "twice, as rows span them" if chunks.splits_rows else "once"
    reason = (
        f"{plan.reason}; that is one of {chunks.total} chunks, which each go to the GPU {trips}"
    )
    return dataclasses.replace(plan, reason=reason)


def _plan(call: HostCall, gpu: Gpu, kernel: str | None) -> Plan:
    return plan_for(pack(call).layout, gpu, kernel)


def _run_chunk(slots: Slots, kernel: str | None, chunk: HostCall) -> None:
    packing = pack(chunk)
    with slots.borrow() as slot:
        for operand, index, spec, offset in packing.inputs:
            spec.array(slot.memory, offset)[...] = chunk.arrays[operand][index]
        slot.run(packing, kernel, chunk)
        for operand, index, spec, offset in packing.outputs:
            chunk.arrays[operand][index] = spec.array(slot.memory, offset)

"""Host arrays on the GPU, a chunk at a time.

A *lane* is a pinned buffer, a GPU buffer and a stream. A thread borrows one and takes a chunk all
the way through: copy in, upload, kernel, download, copy out. With several threads doing so, all
five overlap. The copies also make any layout and byte order plain.
"""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from .. import _threads
from .._plan import Gpu, Plan, plan_for
from . import split
from .chunks import LANES, chunks_of
from .packing import pack
from .work import Work


class Lanes(Protocol):
    """A GPU's lanes, or the simulator's.

    A lane has `memory`, an array of bytes, and `run(packing, kernel, scalars, constants)`.
    """

    gpu: Gpu

    def borrow(self) -> AbstractContextManager[Any]: ...


def run(work: Work, lanes: Lanes, kernel: str | None) -> None:
    if kernel:  # Its limits are those of the whole call, however that is cut.
        _plan(work, lanes.gpu, kernel)
    chunks = chunks_of(work)

    def each_chunk(chunk: Callable[[int], Work]) -> None:
        threads = min(_threads.available(), LANES)
        _threads.share(lambda n: _compute(chunk(n), lanes, kernel), chunks.total, threads)

    if chunks.splits_rows:
        split.run(work, chunks, each_chunk)
    else:
        each_chunk(lambda n: work.chunk(chunks.slices(n)))


def explain(work: Work, gpu: Gpu, kernel: str | None) -> Plan:
    """Return the plan of the first chunk."""
    whole = _plan(work, gpu, kernel)
    if 0 in work.shape or (chunks := chunks_of(work)).total == 1:
        return whole
    plan = _plan(work.chunk(chunks.slices(0)), gpu, kernel)
    trips = "twice, as rows span them" if chunks.splits_rows else "once"
    reason = (
        f"{plan.reason}; that is one of {chunks.total} chunks, which each go to the GPU {trips}"
    )
    return dataclasses.replace(plan, reason=reason)


def _plan(work: Work, gpu: Gpu, kernel: str | None) -> Plan:
    return plan_for(pack(work).layout, gpu, kernel)


def _compute(work: Work, lanes: Lanes, kernel: str | None) -> None:
    packing = pack(work)
    with lanes.borrow() as lane:
        for k, core, form, offset in packing.sources:
            form.array(lane.memory, offset)[...] = work.arrays[k][core]
        lane.run(packing, kernel, work.scalars, work.constants)
        for k, core, form, offset in packing.results:
            work.arrays[k][core] = form.array(lane.memory, offset)

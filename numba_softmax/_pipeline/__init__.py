"""Host arrays on the GPU, a chunk at a time.

A *lane* is a pinned buffer, a GPU buffer and a stream. A thread borrows one and takes a chunk all
the way through: copy in, upload, kernel, download, copy out. With several threads doing so, all
five overlap. The copies also make any layout and byte order plain.
"""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from .. import _threads
from .._arrays import unbroadcast
from .._layout import Form, dense_form
from .._plan import Gpu, Plan, plan_for
from .._plan.build import round_up
from .._types import DTYPES
from . import split
from .chunks import LANES, chunks_of
from .work import Work

ALIGNMENT = 256  # Of each operand in a lane, as of a GPU's own allocations.


class Lanes(Protocol):
    """A GPU's lanes, or the simulator's.

    A lane has `memory`, an array of bytes, and `run(layout, kernel, offsets, scalars, written)`.
    The operands are at those offsets, and the results fill the range of bytes `written`.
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
    return plan_for(work.layout(_packed(work.arrays)), gpu, kernel)


def _packed(arrays: Sequence[Any]) -> list[Form]:
    """Return the forms of gapless copies. What is broadcast stays so."""
    forms = []
    for array in arrays:
        core = unbroadcast(array)
        shape, strides, dtype, _ = dense_form(core.shape, core.dtype.name, core.strides)
        each = zip(strides, shape, array.shape, strict=True)
        forms.append(Form(array.shape, tuple(s * (size == full) for s, size, full in each), dtype))
    return forms


def _compute(work: Work, lanes: Lanes, kernel: str | None) -> None:
    forms, cores = _packed(work.arrays), [unbroadcast(array) for array in work.arrays]
    results = [k for k in range(len(cores)) if work.is_written(k)]
    sources = [k for k in range(len(cores)) if k not in results]
    offsets, end = [0] * len(cores), 0
    for k in sources + results:
        offsets[k], end = end, end + round_up(cores[k].nbytes, ALIGNMENT)

    with lanes.borrow() as lane:
        copies = [
            np.ndarray(core.shape, DTYPES[form.dtype], lane.memory, offset, form.strides)
            for core, form, offset in zip(cores, forms, offsets, strict=True)
        ]
        for k in sources:
            copies[k][...] = cores[k]
        lane.run(work.layout(forms), kernel, offsets, work.scalars, range(offsets[results[0]], end))
        for k in results:
            cores[k][...] = copies[k]

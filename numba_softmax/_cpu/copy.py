"""Copying an array on the pool's threads, to or from a GPU's transfer buffer.

One thread, as in NumPy's own copy, cannot keep up with the bus to a GPU.
"""

import ctypes
import math
import mmap
import struct
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._problem.layout import Dimension, merged
from .._support import threads
from .._support.integers import ceil_div, round_up
from . import table
from .code import address_of
from .pool_memory import SPACING
from .tasks import TaskRunner
from .tiling import Sharing
from .units import COPIER, POOL_LEADER, POOL_WORKER, Converter, Unit
from .workspace import CopyHeader, CopyLoop

_MEMMOVE = ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0
_IDS = struct.Struct("2q")  # The first two fields of a `CopyHeader`, which change with each copy.
_pack_ids = _IDS.pack


def copy(
    target: NDArray[Any], source: NDArray[Any], task_bytes: int = table.CPU_COPY_TASK_BYTES
) -> None:
    """Do `target[...] = source`, for arrays that do not overlap and have one shape and type.

    Their strides and byte orders may differ. Each task copies about `task_bytes`.
    """
    runner, description, tasks = _prepared(
        source.shape,
        target.strides,
        source.strides,
        target.dtype,
        source.dtype,
        threads.available(),
        task_bytes,
    )
    runner.run_tasks(_pack_ids(id(target), id(source)) + description, tasks)


def fault_in(new: NDArray[Any]) -> None:
    """Write to each page of a new array, so that all the threads share the page faults.

    The system zeroes a page when it is first touched. If that were left to the copies of the
    chunks, most threads would be waiting, since one chunk spans only a few huge pages.
    """
    per_page = mmap.PAGESIZE // new.itemsize
    firsts = new.ravel("K")[::per_page]
    zeros = np.broadcast_to(np.zeros((), new.dtype), firsts.shape)
    copy(firsts, zeros, task_bytes=table.HUGE_PAGE_BYTES // per_page)


def copy_units(dtype: np.dtype[Any]) -> list[Unit]:
    """Return the units that may be needed to copy an array of this type to or from native order."""
    return [COPIER, POOL_LEADER, POOL_WORKER, _converter(dtype.itemsize, not dtype.isnative)]


@lru_cache(1024)
def _prepared(
    shape: tuple[int, ...],
    target_strides: tuple[int, ...],
    source_strides: tuple[int, ...],
    target_dtype: np.dtype[Any],
    source_dtype: np.dtype[Any],
    max_threads: int,
    task_bytes: int,
) -> tuple[TaskRunner, bytes, int]:
    """Return a copy's runner, its description without the two arrays, and its number of tasks."""
    itemsize = source_dtype.itemsize
    # Follow the target's memory order, in as few dimensions as can be, but in at least two.
    axes = map(Dimension, shape, zip(target_strides, source_strides, strict=True))
    long_axes = (each for each in axes if each.size > 1)
    dimensions = merged(sorted(long_axes, key=lambda each: abs(each.strides[0])))
    dimensions += (Dimension(1, (0, 0)),) * (2 - len(dimensions))

    # A task takes as much of the first dimension as it can, and fills up along the second.
    task_elements = task_bytes // itemsize
    blocks = [min(dimensions[0].size, task_elements)]
    blocks += [task_elements // blocks[0], *[1] * (len(dimensions) - 2)]
    loops = [
        CopyLoop(size, block, *strides)
        for (size, strides, _), block in zip(dimensions, blocks, strict=True)
    ]
    tasks = math.prod(ceil_div(loop.size, loop.block_length) for loop in loops)

    swaps = target_dtype != source_dtype
    is_contiguous = dimensions[0].strides == (itemsize, itemsize) and not swaps
    header = CopyHeader(
        target=0,
        source=0,
        dimensions=len(loops),
        memmove=_MEMMOVE if is_contiguous else 0,
        converter=0 if is_contiguous else address_of(_converter(itemsize, swaps)),
    )
    numbers = (*header[2:], *chain(*loops))
    batch = max(task_elements * tasks // math.prod(shape), 1)
    thread_count = min(max_threads, ceil_div(tasks, batch * table.CPU_COPY_TASKS_PER_THREAD))
    sharing = Sharing(pool_size=max_threads, threads=thread_count, batch=batch, job_tasks=tasks)
    description = struct.pack(f"{len(numbers)}q", *numbers)
    workspace_bytes = round_up(_IDS.size + len(description), SPACING)
    return TaskRunner(COPIER, workspace_bytes, sharing), description, tasks


def _converter(itemsize: int, swaps: bool) -> Converter:
    """Return a converter that moves plain bits, and so serves every type of this size."""
    bits = f"uint{8 * itemsize}"
    return Converter(f">{bits}" if swaps else bits, bits)

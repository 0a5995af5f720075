"""Running the driver loop over a call's tasks, on one thread or on the pool."""

import struct
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._problem.layout import Layout
from .._support import threads
from .._support.dtypes import SIZES
from . import workspace
from .aligned import AlignedMemory
from .code import function_of
from .description import describe
from .pool import pool_of_size
from .ragged import RaggedProgram
from .tiling import cpu_tiling
from .workspace import DRIVER_LOOP

_NO_MEMORY = AlignedMemory(0)


class _OwnWorkspace(threading.local):
    """Each caller keeps its own from call to call."""

    memory = _NO_MEMORY


_own = _OwnWorkspace()


def program_for(
    layout: Layout, swapped: tuple[bool, ...], *, in_place: bool
) -> "Program | RaggedProgram":
    if layout.operation.has_segments:
        return RaggedProgram(layout, swapped)
    return Program(layout, swapped, in_place=in_place)


class Program:
    """A call with all but its arrays and scalars worked out.

    `swapped` says which operands are in the other byte order, and `in_place` whether the result is
    one of the inputs.
    """

    def __init__(self, layout: Layout, swapped: tuple[bool, ...], *, in_place: bool) -> None:
        operation = layout.operation
        self.pool_size = threads.available()
        tiling = cpu_tiling(layout, self.pool_size)
        self.threads = tiling.threads
        self.batch = tiling.batch
        self.job_tasks = tiling.job_tasks
        self.panels = tiling.panels.iterations
        self.tasks = self.panels * tiling.parts
        self.stores = not operation.per_row
        state_bytes = operation.sizes.state * SIZES[layout.acc_dtype]  # 0 if the state is given.
        self.part_state_bytes = state_bytes * tiling.panels.step if tiling.parts > 1 else 0

        self.description = describe(layout, tiling, swapped, in_place=in_place)
        self.classes = layout.length  # The last scalar, for the operations that have it.
        scalars = len(operation.fusion.scalars) + 1
        self.format = f"2q{len(self.description.constants)}s{len(layout.dtypes)}q{scalars}d"
        self.driver_loop = function_of(DRIVER_LOOP)

    def run(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[float]) -> None:
        """Compute the outputs among `arrays`, which are the layout's operands, from the others."""
        # The driver loop finds each array's data through its `id`.
        given = (self.description.constants, *map(id, arrays), *scalars, self.classes)
        if not self.part_state_bytes:
            self._run_tasks(workspace.FULL, 0, given, self.tasks)
            return
        part_states = np.empty(self.tasks * self.part_state_bytes, np.uint8)
        address = part_states.ctypes.data
        self._run_tasks(workspace.PARTIAL, address, given, self.tasks)
        self._run_tasks(workspace.MERGE, address, given, self.panels)
        if self.stores:
            self._run_tasks(workspace.APPLY, address, given, self.tasks)

    def _run_tasks(
        self, mode: int, part_states: int, given: tuple[object, ...], tasks: int
    ) -> None:
        _, description_bytes, workspace_bytes = self.description
        # It is taken away while in use, since a signal handler or a finalizer may call us too.
        memory = _own.memory
        _own.memory = _NO_MEMORY
        if memory.size < workspace_bytes:
            memory = AlignedMemory(workspace_bytes)
        struct.pack_into(self.format, memory.bytes, 0, mode, part_states, *given)
        for first in range(0, tasks, self.job_tasks):
            end = min(first + self.job_tasks, tasks)
            if self.threads == 1 or end - first <= self.batch:
                self.driver_loop(memory.address, first, end)
            else:
                job = range(first, end, self.batch)
                pool = pool_of_size(self.pool_size)
                pool.run(memory.address, description_bytes, workspace_bytes, self.threads, job)
        _own.memory = memory

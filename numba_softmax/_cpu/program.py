"""Running the driver loop over a call's tasks."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._problem.layout import Layout
from .._support.dtypes import SIZES
from . import workspace
from .add_ons import CpuProgram, own_programs_of
from .description import describe, described_units
from .tasks import TaskRunner
from .tiling import cpu_tiling
from .units import DRIVER_LOOP, POOL_LEADER, POOL_WORKER, Unit


def program_for(
    layout: Layout, swapped: tuple[bool, ...], max_threads: int, *, in_place: bool
) -> CpuProgram:
    if add_on := own_programs_of(layout.operation):
        return add_on.program(layout, swapped, max_threads)
    return Program(layout, swapped, max_threads, in_place=in_place)


def units_for(layout: Layout, swapped: tuple[bool, ...]) -> list[Unit]:
    """Return all the units that `program_for` may need, with any number of threads."""
    if add_on := own_programs_of(layout.operation):
        return [add_on.unit(layout, swapped), POOL_LEADER, POOL_WORKER]
    of_description = described_units(layout, cpu_tiling(layout, max_threads=1), swapped)
    return [*of_description, DRIVER_LOOP, POOL_LEADER, POOL_WORKER]


class Program:
    """A call with all but its arrays and scalars worked out.

    `swapped` says which operands are in the other byte order, and `in_place` whether the result is
    one of the inputs.
    """

    def __init__(
        self, layout: Layout, swapped: tuple[bool, ...], max_threads: int, *, in_place: bool
    ) -> None:
        operation = layout.operation
        tiling = cpu_tiling(layout, max_threads)
        self.panels = tiling.panels.iterations
        self.tasks = self.panels * tiling.parts
        self.stores = not operation.per_row
        state_bytes = operation.sizes.state * SIZES[layout.acc_dtype]  # 0 if the state is given.
        self.part_state_bytes = state_bytes * tiling.panels.block_length if tiling.parts > 1 else 0

        self.constants, workspace_bytes = describe(layout, tiling, swapped, in_place=in_place)
        self.classes = layout.length  # The last scalar, for the operations that have it.
        scalars = len(operation.fusion.scalars) + 1
        self.format = f"2q{len(self.constants)}s{len(layout.dtypes)}q{scalars}d"
        self.runner = TaskRunner(DRIVER_LOOP, workspace_bytes, tiling.sharing)

    def compute(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[float]) -> None:
        """Compute the outputs among `arrays`, which are the layout's operands, from the others."""
        # The driver loop finds each array's data through its `id`.
        given = (self.constants, *map(id, arrays), *scalars, self.classes)
        run_tasks = self.runner.run_tasks
        if not self.part_state_bytes:
            run_tasks(struct.pack(self.format, workspace.FULL, 0, *given), self.tasks)
            return
        part_states = np.empty(self.tasks * self.part_state_bytes, np.uint8)
        address = part_states.ctypes.data
        run_tasks(struct.pack(self.format, workspace.PARTIAL, address, *given), self.tasks)
        run_tasks(struct.pack(self.format, workspace.MERGE, address, *given), self.panels)
        if self.stores:
            run_tasks(struct.pack(self.format, workspace.APPLY, address, *given), self.tasks)

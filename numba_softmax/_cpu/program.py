"""Running one call on the CPU: a `Program` is to the CPU what a loaded plan is to a GPU."""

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
    """Return a `Program`, or an add-on's own. Any code that it needs is loaded or compiled now."""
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
    """A call with everything worked out but its arrays and scalars.

    Args:
        swapped: For each operand, whether it is in the other byte order.
        max_threads: The most threads that it may use, with the caller's.
        in_place: Whether the result is the same array as one of the operands that are read.
    """

    def __init__(
        self, layout: Layout, swapped: tuple[bool, ...], max_threads: int, *, in_place: bool
    ) -> None:
        operation = layout.operation
        tiling = cpu_tiling(layout, max_threads)
        self.panels = tiling.panels.iterations
        self.tasks = self.panels * tiling.parts
        self.stores = not operation.is_read_only
        # The bytes of one part's states. They are 0 if panels are whole, or if nothing is reduced
        # because the states are given. The call then takes one pass, and otherwise three.
        state_bytes = operation.sizes.state * SIZES[layout.acc_dtype]
        self.part_state_bytes = state_bytes * tiling.panels.block_length if tiling.parts > 1 else 0

        self.constants, workspace_bytes = describe(layout, tiling, swapped, in_place=in_place)
        # The row's length is always passed as a last scalar. Losses read it as `row.classes`.
        self.classes = layout.length
        scalars = len(operation.fusion.scalars) + 1
        # The description: `mode` and `part_states`, the constants, the arrays, and the scalars.
        self.format = f"2q{len(self.constants)}s{len(layout.dtypes)}q{scalars}d"
        self.runner = TaskRunner(DRIVER_LOOP, workspace_bytes, tiling.sharing)

    def compute(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[float]) -> None:
        """Compute the outputs among `arrays`, which are the layout's operands, from the others."""
        # An `id` is the address of the array object, in which the driver loop finds the address of
        # the data. That is quicker than asking NumPy for it here.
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

"""What the core calls to plan and compile a call on segments.

The kernels import Numba and the CPU's program imports LLVM, which are both slow to load. So they
are imported only when they are needed.
"""

from pathlib import Path

from .._cpu.add_ons import CpuProgram
from .._cpu.units import OwnUnit
from .._operations.fused import FusedOperation
from .._operations.interface import Function
from .._plan.add_ons import KernelFactory
from .._plan.build import Choice, Gpu, Plan
from .._plan.config import KernelConfig
from .._problem.layout import Layout
from .cpu.workspace import Ragged
from .plan import ragged_plan


class RaggedKernels:
    """The ragged groups' `OwnKernels`. A call has only one plan, so there is nothing to choose."""

    def serves(self, operation: FusedOperation) -> bool:
        return operation.has_segments

    def plan(self, layout: Layout, gpu: Gpu, choice: Choice) -> Plan:
        return ragged_plan(layout, gpu)

    def alternatives(self, layout: Layout, gpu: Gpu) -> list[Plan]:
        return []

    def factory(self, config: KernelConfig) -> KernelFactory:
        from .gpu.long_segments import merge_kernel, pieces_kernel
        from .gpu.ragged import ragged_kernel

        by_launch = {"first": pieces_kernel, "second": merge_kernel, "third": ragged_kernel}
        return by_launch[config.which_launch]

    def source_file(self, config: KernelConfig) -> Path:
        name = "ragged.py" if config.which_launch == "third" else "long_segments.py"
        return Path(__file__).with_name("gpu") / name


class RaggedOnCpu:
    """The ragged groups' `OwnPrograms`."""

    def serves(self, operation: FusedOperation) -> bool:
        return operation.has_segments

    def program(self, layout: Layout, swapped: tuple[bool, ...], max_threads: int) -> CpuProgram:
        from .cpu.program import RaggedProgram

        return RaggedProgram(layout, swapped, max_threads)

    def unit(self, layout: Layout, swapped: tuple[bool, ...]) -> OwnUnit:
        from .cpu.program import ragged_unit

        return ragged_unit(layout, swapped)

    def function(self, unit: OwnUnit) -> Function:
        from .cpu.compiled import ragged_for

        assert isinstance(unit, Ragged)
        return ragged_for(unit)

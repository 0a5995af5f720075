"""What the core calls to plan and compile a selection.

The files with compiled code import Numba, which is slow to load. So they are imported only when
something has to be compiled.
"""

from pathlib import Path

from .._cpu.units import TileMaths
from .._operations.fused import FusedOperation
from .._operations.interface import Function, Math, RowOp
from .._plan.add_ons import KernelFactory
from .._plan.build import Choice, Gpu, Plan, Tiling
from .._plan.config import KernelConfig
from .._plan.costs import TilingCosts
from .._problem.layout import Layout
from . import plan
from .cpu.scratch import scratch_for


class SelectionKernels:
    """Selection's `OwnKernels`."""

    def serves(self, operation: FusedOperation) -> bool:
        return operation.selects

    def plan(self, layout: Layout, gpu: Gpu, choice: Choice) -> Plan:
        if not isinstance(choice, Tiling):
            choice = plan.for_selection(TilingCosts(layout, gpu), choice)
        return plan.plan_of(layout, gpu, choice)

    def alternatives(self, layout: Layout, gpu: Gpu) -> list[Plan]:
        return plan.alternatives(layout, gpu)

    def factory(self, config: KernelConfig) -> KernelFactory:
        from .gpu.router import router_kernel
        from .gpu.sampler import sampler_kernel
        from .gpu.selection import selection_kernel, summaries_kernel

        if config.storage == "summaries":
            return summaries_kernel if config.which_launch == "first" else selection_kernel
        return router_kernel if config.operation.picks else sampler_kernel

    def source_file(self, config: KernelConfig) -> Path:
        folder = Path(__file__).with_name("gpu")
        if config.storage == "summaries":
            return folder / "selection.py"
        return folder / ("router.py" if config.operation.picks else "sampler.py")


class SelectionOnCpu:
    """Selection's `RowSelector`."""

    def serves(self, operation: FusedOperation) -> bool:
        return operation.selects

    def scratch_bytes(self, acc_dtype: str) -> int:
        return scratch_for(acc_dtype).end

    def row_stats(self, unit: TileMaths, op: RowOp, math: Math) -> Function:
        from .cpu.team import row_selector

        return row_selector(unit, op, math)

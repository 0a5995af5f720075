"""How an add-on gives the core kernels of its own. The core never imports an add-on.

`numba_softmax/__init__.py` imports each add-on, and the add-on's `__init__.py` appends an object to
`OWN_KERNELS`. Before the core plans or compiles a step, it asks `own_kernels_of` for the first of
those objects that serves the step's operation. If there is none, it uses its own kernels.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from .._operations.fused import FusedOperation
from .._operations.interface import Function
from .._problem.layout import Layout
from .build import Choice, Gpu, Plan
from .config import KernelConfig

KernelFactory = Callable[[KernelConfig], Function]  # Returns a `cuda.jit` kernel for a config.


class OwnKernels(Protocol):
    """The planner and the kernels of the operations that the core's six kernels do not run."""

    def serves(self, operation: FusedOperation) -> bool:
        """Return whether the other methods apply to this operation."""

    def plan(self, layout: Layout, gpu: Gpu, choice: Choice) -> Plan:
        """Return the best plan that keeps to `choice`, or raise a ValueError that names a limit."""

    def alternatives(self, layout: Layout, gpu: Gpu) -> list[Plan]:
        """Return all the sensible plans, for `bench.tune` to time."""

    def factory(self, config: KernelConfig) -> KernelFactory:
        """Return the function that makes a config's kernel. Only this method may import Numba."""

    def source_file(self, config: KernelConfig) -> Path:
        """Return the file in which that function is defined."""


OWN_KERNELS: list[OwnKernels] = []  # An add-on appends to this list as it is imported.


def own_kernels_of(operation: FusedOperation) -> OwnKernels | None:
    return next((each for each in OWN_KERNELS if each.serves(operation)), None)

"""Asking a public function how it would run.

`explain` calls the function with a `Question` as its `kernel`. So the function checks and collects
its arguments as it always does, but makes a plan at the point where it would run.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .._arrays.adapters import as_numpy, gpu_library
from .._plan import Choice, Gpu, Plan, choice_for, plan_for
from .._problem.layout import ArraySpec, Layout, dense_spec, spec_of
from .._problem.loss_steps import loss_steps, output_specs
from .._problem.request import KernelArgument, Request
from .._problem.shapes import layout_for, operand_specs
from .._support.dtypes import Array
from . import host
from .prepared import gpu_of, spec_on_gpu


class Answer(NamedTuple):
    plan: Plan
    layout: Layout  # Of the whole call.
    gpu: Gpu | None  # None if no other tiling could be chosen: on the CPU, or in several chunks.
    choice: Choice  # What makes a call follow this plan.

    @property
    def launched(self) -> Layout:
        """The layout that the kernel sees: a host array's is packed, and perhaps one chunk's."""
        return self.plan.layout or self.layout


class Question:
    answered: Answer  # For the function's last step.

    def __init__(self, kernel: KernelArgument, gpu: Gpu | None) -> None:
        self.kernel = kernel
        self.gpu = gpu

    def answer(self, request: Request, given: Sequence[Array], stream: int | None) -> list[Array]:
        """Plan one step, and return stand-ins for its outputs."""
        specs = tuple(map(_spec, request.names, given))
        library = gpu_library(given[0])
        outputs = output_specs(request, specs)
        if request.reduction == "none":
            operands = operand_specs(request, specs, bool(library and library.c_order))
        else:
            request, operands = loss_steps(request, specs).rows
        layout = layout_for(request, operands)
        choice = choice_for(request.kernel, layout)
        gpu = self.gpu or (gpu_of(library.device(given[0])) if library else None)
        if gpu is None:
            plan, gpu = host.explain(request, operands, stream)
        elif request.device == "cpu":
            raise ValueError('device is "cpu", but x is on a GPU, or gpu names one')
        else:
            plan = plan_for(layout, gpu, choice)
        self.answered = Answer(plan, layout, gpu, plan.tiling if gpu else choice)
        return [spec.placeholder() for spec in outputs]


def _spec(name: str, array: Array) -> ArraySpec | None:
    if array is None and name == "out":
        return None
    if library := gpu_library(array):
        return spec_on_gpu(name, library.describe(name, array, library.stream(array))[1])
    array = as_numpy(name, array, "x")
    return spec_of(array) if array.flags.aligned else dense_spec(array.shape, array.dtype.name)

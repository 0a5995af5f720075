"""Asking a public function how it would run.

`explain` calls the function with a `Question` as its `kernel`. So the function checks and collects
its arguments as it always does, but makes a plan at the point where it would run.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from .._arrays.adapters import as_numpy, gpu_library
from .._arrays.placeholder import Placeholder
from .._plan import Choice, Gpu, Plan, choice_for, plan_for
from .._problem.layout import ArraySpec, Layout, dense_spec, spec_of
from .._problem.loss_steps import loss_steps, output_specs
from .._problem.request import BaseQuestion, KernelArgument, Request
from .._problem.shapes import OperandSpecs, layout_for, operand_specs
from .._runtime import simulator
from .._runtime.prepared import gpu_of, spec_on_gpu
from .._support.dtypes import Array
from .on_host import pieces_on_host, plan_on_host
from .pieces import Piece


class Answer(NamedTuple):
    """How one step of a call would run."""

    plan: Plan
    layout: Layout  # Of the whole step.
    gpu: Gpu | None  # None if no other tiling could be chosen: on the CPU, or in several chunks.
    choice: Choice  # What makes a call follow this plan.
    host_pieces: Callable[[], Sequence[Piece]]  # The code that it needs for host arrays.

    @property
    def launched(self) -> Layout:
        """The layout that the kernel sees: a host array's is packed, and perhaps one chunk's."""
        return self.plan.layout or self.layout

    def pieces(self) -> Sequence[Piece]:
        """Return the compiled code that the step needs. The simulator's kernels need none."""
        launches = () if self.gpu in (None, simulator.GPU) else self.plan.launches
        return [*(launch.config for launch in launches), *self.host_pieces()]


class Question(BaseQuestion):
    answered: Answer  # For the function's last step, apart from a loss's mean or sum.

    def __init__(
        self, kernel: KernelArgument, gpu: Gpu | None, steps: list[Answer] | None = None
    ) -> None:
        self.kernel = kernel
        self.gpu = gpu
        self.steps = [] if steps is None else steps  # All of the call's, `answered` among them.

    def for_side_step(self) -> "Question":
        """Return the question for a small step of the same call, which chooses its own kernel."""
        return Question(None, self.gpu, self.steps)

    def answer(self, request: Request, given: Sequence[Array], stream: int | None) -> list[Array]:
        """Plan one operation, and return stand-ins for its outputs."""
        specs = tuple(map(_spec, request.names, given))
        outputs = output_specs(request, specs)
        library = gpu_library(given[0])
        if library and not self.gpu:  # The stand-ins that later steps get are not on a GPU.
            self.gpu = gpu_of(library.device(given[0]))
        swapped = {name for name, each in zip(request.names, given, strict=True) if _swapped(each)}
        if request.reduction == "none":
            operands = operand_specs(request, specs, bool(library and library.c_order))
            self.answered = self._plan(request, operands, stream, swapped)
        else:
            rows, total, _ = loss_steps(request, specs)
            self.answered = self._plan(*rows, stream, swapped - {"out"})
            self._plan(*total, stream, swapped & {"out"})
        return [spec.placeholder() for spec in outputs]

    def _plan(
        self, request: Request, operands: OperandSpecs, stream: int | None, swapped: set[str]
    ) -> Answer:
        layout = layout_for(request, operands)
        choice = choice_for(request.kernel, layout)
        gpu = self.gpu
        if gpu is None:
            plan, gpu = plan_on_host(request, operands, stream)
        elif request.device == "cpu":
            raise ValueError('device is "cpu", but x is on a GPU, or gpu names one')
        else:
            plan = plan_for(layout, gpu, choice)
        host_pieces = partial(pieces_on_host, request, operands, stream, swapped)
        self.steps.append(
            Answer(
                plan, layout, gpu, plan.tiling if gpu else choice, list if self.gpu else host_pieces
            )
        )
        return self.steps[-1]


def _spec(name: str, array: Array) -> ArraySpec | None:
    if array is None and name == "out":
        return None
    if isinstance(array, Placeholder):
        return array.spec
    if library := gpu_library(array):
        return spec_on_gpu(name, library.describe(name, array, library.stream(array))[1])
    array = as_numpy(name, array, "x")
    return spec_of(array) if array.flags.aligned else dense_spec(array.shape, array.dtype.name)


def _swapped(array: Array) -> bool:
    return not getattr(getattr(array, "dtype", None), "isnative", True)

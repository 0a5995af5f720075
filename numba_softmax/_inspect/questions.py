"""Asking a public function how it would run.

`explain` calls the function with a `Question` as its `kernel`. The function checks and collects its
arguments as it always does. But at each step, `_runtime/dispatch.py` calls `Question.answer` and
runs nothing. That plans the step, and returns arrays with no memory for the next step to take.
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
    # The GPU that `plan` is for. It is None if the step runs on the CPU or in several chunks, where
    # a caller cannot choose another tiling.
    gpu: Gpu | None
    choice: Choice  # What makes a later call follow this plan, when it is given as `kernel`.
    # Returns the code that the step needs because its arrays are on the host. It is a function
    # because only `precompile` asks for that, and finding it goes through every chunk.
    host_pieces: Callable[[], Sequence[Piece]]

    @property
    def launched(self) -> Layout:
        """The layout that the kernel sees. For host arrays it is that in a transfer buffer."""
        return self.plan.layout or self.layout

    def pieces(self) -> Sequence[Piece]:
        """Return the compiled code that the step needs. The simulator's kernels need none."""
        launches = () if self.gpu in (None, simulator.GPU) else self.plan.launches
        return [*(launch.config for launch in launches), *self.host_pieces()]


class Question(BaseQuestion):
    """Collects the answers for one call of a public function.

    Args:
        kernel: The user's own `kernel` argument.
        gpu: The GPU to plan for. If it is None, each step is planned for where its arrays are.
        steps: The list of another question about the same call, to add the answers to.
    """

    # The answer for the call's main step. That is its last, not counting a loss's mean or sum.
    answered: Answer

    def __init__(
        self, kernel: KernelArgument, gpu: Gpu | None, steps: list[Answer] | None = None
    ) -> None:
        self.kernel = kernel
        self.gpu = gpu
        self.steps = [] if steps is None else steps  # The answers for all the steps so far.

    def for_side_step(self) -> "Question":
        """Return the question for a small step of the same call, which chooses its own kernel."""
        return Question(None, self.gpu, self.steps)

    def answer(self, request: Request, given: Sequence[Array], stream: int | None) -> list[Array]:
        """Plan one step, and return arrays with no memory as stand-ins for its outputs."""
        specs = tuple(map(_spec, request.names, given))
        outputs = output_specs(request, specs)
        library = gpu_library(given[0])
        if library and not self.gpu:
            # Remember the GPU for later steps, whose stand-ins look like host arrays.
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
        answer = Answer(
            plan=plan,
            layout=layout,
            gpu=gpu,
            choice=plan.tiling if gpu else choice,
            host_pieces=(
                list if self.gpu else partial(pieces_on_host, request, operands, stream, swapped)
            ),
        )
        self.steps.append(answer)
        return answer


def _spec(name: str, array: Array) -> ArraySpec | None:
    if array is None and name == "out":
        return None
    if isinstance(array, Placeholder):
        return array.spec
    if library := gpu_library(array):
        return spec_on_gpu(name, library.describe(name, array, library.stream(array))[1])
    array = as_numpy(name, array, "x")
    # An array whose elements are not aligned always reaches a kernel as a dense copy.
    return spec_of(array) if array.flags.aligned else dense_spec(array.shape, array.dtype.name)


def _swapped(array: Array) -> bool:
    """Whether it is a NumPy array in the other byte order."""
    return not getattr(getattr(array, "dtype", None), "isnative", True)

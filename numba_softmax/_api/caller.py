"""The `Caller` of the functions in `numba_softmax` itself, which take any library's arrays.

A `Caller` holds a call's arrays and settings, and runs operations on them. `_problem/caller.py` has
the base class. The functions of `numba_softmax.torch` and `numba_softmax.jax` have other callers.
"""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from .._arrays.adapters import holds_floats
from .._arrays.labels import Labels, check_labels
from .._inspect.questions import Question
from .._options.table import Options
from .._problem.caller import Caller
from .._problem.request import Axis, KernelArgument, asked_for, device_of
from .._runtime.dispatch import call, mode_unless_traced
from .._runtime.replay import replayed
from .._support.dtypes import Array

# Decorates each public function, so that a repeated call skips the checks and the planning. Such
# a call does not run the function's body at all: see `_runtime/replay.py`.
quick = replayed(mode_unless_traced)


class ArrayCaller(Caller):
    """Runs a call's steps at once, with no derivatives. `Caller` says what each method is for."""

    holds_floats = staticmethod(holds_floats)

    def __init__(
        self,
        x: Array,
        axis: Axis,
        dtype: DTypeLike | None,
        out: Array | None,
        kernel: KernelArgument,
        device: str | None,
        stream: object,
        *more_inputs: Array,
    ) -> None:
        self.inputs = (x, *more_inputs)
        self.axis = axis
        self.dtype = dtype
        self.out = out
        self.placement = kernel, device, stream

    def run(
        self,
        operation: str,
        options: Options,
        keepdims: bool = False,
        row_outputs: tuple[str, ...] = (),
        reduction: str = "none",
    ) -> Sequence[Array]:
        kernel, device, stream = self.placement
        return call(
            operation,
            (*self.inputs, self.out),
            self.axis,
            options,
            self.dtype,
            kernel,
            device,
            stream,
            keepdims=keepdims,
            row_outputs=row_outputs,
            reduction=reduction,
        )

    def run_constant(self, operation: str, options: Options, **fields: Any) -> Sequence[Array]:
        return self.run(operation, options, **fields)

    def run_aside(self, operation: str, options: Options, **fields: Any) -> Sequence[Array]:
        arrays = (*self.inputs, None)
        dtype = asked_for(self.dtype, self.out)  # All the steps must work in one type.
        return call(operation, arrays, self.axis, options, dtype, *self.placement, **fields)

    def run_first(self, operation: str, options: Options, **fields: Any) -> Sequence[Array]:
        return self.run_aside(operation, options, is_first_step=True, **fields)

    def check_labels_of_groups(self, options: Options, labels: Labels | None) -> None:
        check_labels({"x": self.inputs[0], **options}, self.axis, labels)

    def for_side_step(self, inputs: Sequence[Array], axis: Axis, dtype: str) -> "ArrayCaller":
        """Return the caller for a small extra step, such as the mean that follows a loss.

        The step runs on the same device and stream. A kernel that the user forced is meant for the
        main step, so this one chooses its own.
        """
        kernel, device, stream = self.placement
        forced = kernel.kernel if isinstance(kernel, Question) else kernel
        question: Any = kernel.for_side_step() if isinstance(kernel, Question) else None
        device = device or (device_of(forced) if forced else None)
        return ArrayCaller(inputs[0], axis, dtype, None, question, device, stream, *inputs[1:])

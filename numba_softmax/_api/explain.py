"""Showing how a call would run."""

import inspect
from collections.abc import Callable
from typing import Any

from .._cuda import presence
from .._inspect.plan import ExplainedPlan
from .._plan import gpus
from .._problem.request import Axis, KernelArgument
from .._runtime.questions import Question
from .._support.dtypes import Array
from .groups import groups_of
from .softmax import softmax

GPUS = tuple(gpus.GPUS)


class _DefaultAxis(int):
    """-1, for a caller who named no axis. A function that has another default then takes that."""


OWN_AXIS = _DefaultAxis(-1)


def with_axis(axis: Axis, arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments if axis is OWN_AXIS else arguments | {"axis": axis}


def explain(
    x: Array,
    axis: Axis = OWN_AXIS,
    *,
    kernel: KernelArgument = None,
    device: str | None = None,
    gpu: str | None = None,
    function: Callable[..., Any] = softmax,
    **arguments: object,
) -> ExplainedPlan:
    """Return the plan that a call would follow. Nothing is read, compiled or run.

    Args:
        x: The function's first argument. `np.empty` will do.
        gpu: One of `GPUS`, to plan as if `x` were on it, on any machine.
        function: One of this module's functions that compute.
        axis, kernel, device, arguments: The function's other arguments, by name.

    >>> x, targets = np.empty((4096, 151936), np.float16), np.empty(4096, np.int64)
    >>> ns.explain(x, gpu="A100", function=ns.cross_entropy, targets=targets).kernel
    'online'
    """
    check_function(function)
    question = Question(kernel, None if gpu is None else gpus.gpu_named(gpu))
    function(x, **with_axis(axis, arguments), kernel=question, device=device)
    return ExplainedPlan(question.answered)


def check_function(function: Any) -> None:
    is_ours = inspect.isfunction(function) and function.__module__.startswith(f"{__package__}.")
    if not is_ours or function in (explain, has_gpu, groups_of):
        raise TypeError(
            f"function must be one of numba_softmax's own, such as log_softmax; got {function!r}"
        )


def has_gpu() -> bool:
    """Return whether `device="cuda"` works, as it does in the simulator. This starts CUDA.

    >>> y = ns.softmax([1.0, 2.0], device="cuda" if ns.has_gpu() else "cpu")
    """
    return presence.SIMULATED or presence.obstacle() is None

"""Showing how a call would run."""

import inspect
import numbers
import sys
from collections.abc import Callable
from typing import Any

from .._cuda import presence
from .._inspect.plan import ExplainedPlan
from .._inspect.questions import Question
from .._plan import gpus
from .._problem.request import Axis, KernelArgument
from .._support.dtypes import Array
from .._support.users_call import ADAPTERS, is_in_main_module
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
        x: The function's first argument. A `placeholder` will do, here and for any other array.
        gpu: One of `GPUS`, to plan as if `x` were on it, on any machine.
        function: One of this module's functions that compute.
        axis, kernel, device, arguments: The function's other arguments, by name.

    >>> x, targets = ns.placeholder((4096, 151936), "float16"), ns.placeholder(4096, "int64")
    >>> ns.explain(x, gpu="A100", function=ns.cross_entropy, targets=targets).kernel
    'online'
    """
    _refuse_adapter(function)
    check_function(function)
    if isinstance(x, tuple) and all(isinstance(each, numbers.Integral) for each in x):
        raise TypeError(f"x must be an array, but looks like a shape; pass placeholder({tuple(x)})")
    question = Question(kernel, None if gpu is None else gpus.gpu_named(gpu))
    function(x, **with_axis(axis, arguments), kernel=question, device=device)
    return ExplainedPlan.of(question)


def _refuse_adapter(function: object) -> None:
    adapter = ".".join(str(getattr(function, "__module__", "")).split(".")[:2])
    if adapter not in ADAPTERS:
        return
    name = getattr(function, "__name__", "")
    if name not in sys.modules["numba_softmax"].__all__:
        name = "softmax"
    raise TypeError(
        f"function must come from numba_softmax itself, and not from {adapter}; pass one such as "
        f"numba_softmax.{name}. To compile ahead for a function of {adapter}, run it once with the "
        "same cache folder"
    )


def check_function(function: Any) -> None:
    is_ours = inspect.isfunction(function) and is_in_main_module(function)
    if not is_ours or function is explain or "kernel" not in inspect.signature(function).parameters:
        raise TypeError(
            f"function must be one of numba_softmax's own, such as log_softmax; got {function!r}"
        )


def has_gpu() -> bool:
    """Return whether `device="cuda"` works, as it does in the simulator. This starts CUDA.

    >>> y = ns.softmax([1.0, 2.0], device="cuda" if ns.has_gpu() else "cpu")
    """
    return presence.SIMULATED or presence.obstacle() is None

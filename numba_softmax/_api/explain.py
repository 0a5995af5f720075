"""`explain`, which shows how a call would run, and `has_gpu`."""

from __future__ import annotations

import inspect
import numbers
import sys
from collections.abc import Callable
from typing import Any

from .._cuda import presence
from .._inspect.plan import ExplainedPlan
from .._inspect.questions import Question
from .._plan import gpus
from .._problem.request import Axis
from .._support.dtypes import Array
from .._support.users_call import LIBRARY_MODULES, is_in_main_module
from .softmax import softmax
from .types import Device, GpuName, Kernel

GPUS = tuple(gpus.GPUS)


class _DefaultAxis(int):
    """The type of `OWN_AXIS`, which stands for an `axis` that the user did not give.

    It shows as -1 in a signature, but is not passed on. So a function with another default, such as
    `segment_softmax`, keeps that default.
    """


OWN_AXIS = _DefaultAxis(-1)


def with_axis(axis: Axis, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments`, with `axis` among them if the user gave one."""
    return arguments if axis is OWN_AXIS else arguments | {"axis": axis}


def explain(
    x: Array,
    axis: Axis = OWN_AXIS,
    *,
    kernel: Kernel | None = None,
    device: Device | None = None,
    gpu: GpuName | None = None,
    function: Callable[..., Any] = softmax,
    **arguments: object,
) -> ExplainedPlan:
    """Return the plan for a call: which kernel it would run, with what grid, and why.

    The call is `function(x, axis=axis, **arguments)`. No array is read, and nothing is compiled or
    run. So this works on a machine with no GPU, and for arrays too large to allocate.

    Parameters
    ----------
    x : array_like or placeholder
        The function's first argument. A `placeholder` can stand in for it, and for any other array.
    axis : int, tuple of ints or None, optional
        The function's `axis`. If you leave it out, the function's own default applies.
    gpu : str, optional
        A name from `GPUS`, to plan as if `x` were on that GPU. By default, the plan is for this
        machine and for wherever `x` is.
    function : callable, default `softmax`
        Any function of `numba_softmax` that has a `kernel` argument. The functions of the modules
        `torch`, `jax`, `dask` and `special` are not accepted.
    kernel, device
        As in `softmax`.
    **arguments
        The function's other arguments, by name.

    Returns
    -------
    ExplainedPlan
        The plan. It shows as a table in Jupyter, and prints as one line elsewhere. Pass it to the
        same call as `kernel` to run it, or to `precompile` to compile it.

    Examples
    --------
    >>> x = ns.placeholder((4096, 128), "float32")
    >>> plan = ns.explain(x, gpu="H100")
    >>> plan.kernel
    'warp'

    For another function, give its other arguments by name:

    >>> x = ns.placeholder((4096, 151936), "float16")
    >>> targets = ns.placeholder(4096, "int64")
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
    if adapter not in LIBRARY_MODULES:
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
    """Raise a TypeError unless this is a function of `numba_softmax` that runs a kernel."""
    is_ours = inspect.isfunction(function) and is_in_main_module(function)
    if not is_ours or function is explain or "kernel" not in inspect.signature(function).parameters:
        raise TypeError(
            f"function must be one of numba_softmax's own, such as log_softmax; got {function!r}"
        )


def has_gpu() -> bool:
    """Return whether calls can run with `device="cuda"`.

    On a machine with a GPU, this starts CUDA in the process.

    Returns
    -------
    bool
        True if there is a GPU that the installed packages can use, or if Numba's simulator is on.

    Examples
    --------
    >>> y = ns.softmax([1.0, 2.0], device="cuda" if ns.has_gpu() else "cpu")
    """
    return presence.SIMULATED or presence.obstacle() is None

"""Finding the user's own call on the stack, so that a message about a compile can describe it.

Only a call that compiles needs this. Searching the stack then spares every other call from passing
its name and arguments down.
"""

import inspect
import re
import sys
from types import FrameType, FunctionType
from typing import Any

from .dtypes import name_of

# The public modules that wrap the main one for another library. The adapters in `_arrays/` are
# something else.
LIBRARY_MODULES = [f"numba_softmax.{each}" for each in ("torch", "jax", "special", "dask")]
_PUBLIC_MODULES = ["numba_softmax", *LIBRARY_MODULES]
_NOT_OPTIONS = ("out", "kernel", "device", "stream")  # Arguments that a description leaves out.
# For an operation's backward pass: the public functions that it serves, where their names differ.
_USERS_NAMES = {"log_prob": "log_prob or entropy", "soft_cross_entropy": "cross_entropy"}
_announced_dask_calls: dict[str, object] = {}


def users_call() -> FrameType:
    """Return the frame of the public function under way, or else the package's outermost frame.

    There is no public function in a backward pass, a callback from JAX or a task of Dask's.
    """
    frame: FrameType | None = sys._getframe()
    outermost = sys._getframe()
    while frame:
        if _public_function(frame):
            return frame
        if frame.f_globals.get("__name__", "").startswith("numba_softmax."):
            outermost = frame
        frame = frame.f_back
    return outermost


def is_first_time(call: FrameType) -> bool:
    """Return True only the first time for each call, so that a call announces only one compile.

    It leaves a mark among the frame's variables, which goes away when the call ends. Keeping a
    reference to the frame instead would keep the user's arrays alive.

    The tasks of one Dask call share no frame, so their mark is kept in a dictionary.
    """
    mark = object()
    if tasks := _dask_tasks(call):
        return _announced_dask_calls.setdefault(repr(tasks), mark) is mark
    return call.f_locals.setdefault("was announced", mark) is mark


def has_plan(call: FrameType) -> bool:
    """Whether `explain` accepts the call's function. It accepts only those of the main module."""
    function = _public_function(call)
    return function is not None and is_in_main_module(function)


def is_in_main_module(function: FunctionType) -> bool:
    """Whether `numba_softmax` itself exports this function, with or without its decorators."""
    exported = getattr(sys.modules["numba_softmax"], function.__name__, None)
    return exported is not None and inspect.unwrap(exported) is inspect.unwrap(function)


def description_of(call: FrameType, piece: str) -> str:
    """Return words such as "sample of float32 (8, 1000) with top_k".

    `piece` describes the code that is being compiled, and is used if the call has no better words.
    """
    if function := _public_function(call):
        return _with_arguments(function, call)
    if tasks := _dask_tasks(call):
        return f"{tasks.name} of a Dask array"
    if backward := re.match(r"(\w+)_backward\b", piece):
        return f"the backward pass of {_USERS_NAMES.get(backward[1], backward[1])}"
    return piece


def _with_arguments(function: FunctionType, call: FrameType) -> str:
    arguments = call.f_locals
    words = function.__name__
    x = arguments.get(function.__code__.co_varnames[0])
    if hasattr(x, "shape") and hasattr(x, "dtype"):
        words += f" of {name_of(x.dtype)} {tuple(x.shape)}"  # type: ignore[union-attr]
    options = [
        name
        for name, default in (function.__kwdefaults__ or {}).items()
        if name not in _NOT_OPTIONS and not _is_default(arguments.get(name, default), default)
    ]
    return f"{words} with {', '.join(options)}" if options else words


def _public_function(frame: FrameType) -> FunctionType | None:
    """Return the public function that a frame is running, or None if it runs anything else."""
    name = frame.f_code.co_name
    for module in map(sys.modules.get, _PUBLIC_MODULES):
        if name in getattr(module, "__all__", ()):
            function = inspect.unwrap(getattr(module, name, print))  # `print` has no `__code__`.
            if getattr(function, "__code__", None) is frame.f_code:
                return function
    return None


def _dask_tasks(call: FrameType) -> Any:
    """Return the `_Tasks` of `dask.py` if the call is one of its methods, and otherwise None."""
    is_in_dask = call.f_globals.get("__name__") == "numba_softmax.dask"
    return call.f_locals.get("self") if is_in_dask else None


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default

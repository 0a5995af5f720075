"""Finding on the stack the call that the user made, so that a message can speak of that.

Only a call that compiles needs this, so the others are spared passing their names down.
"""

import inspect
import sys
from types import FrameType, FunctionType

from .dtypes import name_of

_PUBLIC_MODULES = [f"numba_softmax{each}" for each in ("", ".torch", ".jax", ".special", ".dask")]
_NOT_OPTIONS = ("out", "kernel", "device", "stream")


def users_call() -> FrameType:
    """Return the frame of the public function under way, or else the package's outermost frame.

    There is no public function in a backward pass, or in a callback from JAX.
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
    """Whether this is the first time that this is asked of a call.

    The mark is left among the frame's variables, so that it ends with the call. To keep the frame
    itself would keep the user's arrays alive.
    """
    mark = object()
    return call.f_locals.setdefault("was announced", mark) is mark


def description_of(call: FrameType) -> str | None:
    """Return words such as "sample of float32 (8, 1000) with top_k", if the function is public."""
    if not (function := _public_function(call)):
        return None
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
    for module in _PUBLIC_MODULES:
        function = inspect.unwrap(getattr(sys.modules.get(module), frame.f_code.co_name, print))
        if getattr(function, "__code__", None) is frame.f_code:
            return function
    return None


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default

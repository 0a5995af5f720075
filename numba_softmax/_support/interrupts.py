"""Putting off signal handlers during work that cannot be left half done."""

# The functions of `signal` wrap these in conversions to enums, which take ten times as long.
import _signal  # type: ignore[import-not-found]
import ctypes
import sys
import threading
from collections.abc import Callable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from types import FrameType

_SIGNALS = sorted(_signal.valid_signals())
_sigaction = None if sys.platform == "win32" else ctypes.CDLL(None).sigaction
_SIGACTION_BYTES = 256  # More than any system's `struct sigaction`.


@contextmanager
def uninterrupted() -> Iterator[Sized]:
    """Run Python's signal handlers only once the block has ended. Yield the signals that wait.

    A handler may raise anything between any two lines, as for Ctrl-C or a timeout, and may call
    this package. An import of Numba that is cut short, or its first compile, breaks it for the
    whole process.
    """
    waiting: dict[int, FrameType | None] = {}
    handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
    has_ended = False

    def put_off(number: int, frame: FrameType | None) -> None:
        if has_ended:  # Another signal's handler raised before this one's was put back.
            handlers[number](number, frame)
        else:
            waiting[number] = frame

    try:
        if threading.current_thread() is threading.main_thread():  # No other runs handlers.
            for number in _SIGNALS:
                if callable(handler := _signal.getsignal(number)):
                    handlers[number] = handler
                    _replace_handler(number, put_off)
        yield waiting
    finally:
        has_ended = True
        with ExitStack() as deliveries:  # Each handler runs, even if one before it raises.
            for number, frame in reversed(waiting.items()):
                deliveries.callback(handlers[number], number, frame)
            for number, handler in handlers.items():
                if _signal.getsignal(number) is put_off:
                    _replace_handler(number, handler)


def _replace_handler(number: int, handler: Callable[[int, FrameType | None], object]) -> None:
    """Replace Python's handler, and keep what `faulthandler` or asyncio has told the system."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    if _sigaction:
        _sigaction(number, None, action)
    _signal.signal(number, handler)
    if _sigaction:
        _sigaction(number, action, None)

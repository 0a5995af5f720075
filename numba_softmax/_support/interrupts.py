"""Putting off signal handlers during work that cannot be left half done."""

# This is the C module behind `signal`, whose conversions to enums would take ten times as long.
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
    """Hold back Python's signal handlers until the block has ended. It is a decorator too.

    A handler can run between any two lines. It may raise, as for Ctrl-C or a timeout, and it may
    call this package. Some work cannot survive that: an import of Numba or a first compile that is
    cut short breaks Numba for the whole process.

    The value of the `with` statement is the signals that have arrived so far. A long block can test
    it, and end early if it is not empty.
    """
    waiting: dict[int, FrameType | None] = {}
    handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
    has_ended = False

    def put_off(number: int, frame: FrameType | None) -> None:
        if has_ended:
            # Another signal's handler raised while the handlers were being put back, which left
            # this stand-in installed. So pass the signal straight on.
            handlers[number](number, frame)
        else:
            waiting[number] = frame

    try:
        if threading.current_thread() is threading.main_thread():  # Handlers run only there.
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
    """Replace a signal's Python handler, and leave the operating system's setting as it was.

    `signal.signal` overwrites both. That would undo what `faulthandler` or asyncio has set up.
    """
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    if _sigaction:
        _sigaction(number, None, action)
    _signal.signal(number, handler)
    if _sigaction:
        _sigaction(number, action, None)

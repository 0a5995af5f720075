"""Keeping an array alive while a kernel uses it, where its library does not know of that kernel.

A background thread holds a reference to the array, and drops it once the stream has got that far.
"""

import threading
from queue import SimpleQueue

from .._support import forks
from .driver import Event, cu, is_capturing

Held = SimpleQueue[tuple[Event, object]]


def hold(memory: object, device: int, stream: int) -> None:
    """Keep a reference to `memory` until `stream` has done what it has been given so far."""
    if not is_capturing(stream):  # Whoever replays a graph keeps its operands alive.
        _held().put((Event(device, stream), memory))


@forks.cache
def _held() -> Held:
    held: Held = SimpleQueue()
    threading.Thread(target=_release, args=[held], name="numba_softmax", daemon=True).start()
    return held


def _release(held: Held) -> None:
    # In the default mode, this thread's waits would abort a graph capture in any other thread.
    cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    while True:
        event, memory = held.get()
        event.wait()
        del event, memory  # Now, and not only when the next item arrives.

"""Keeping memory alive while a kernel uses it, where its library would not know to."""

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
    # Otherwise this thread's waiting would abort a graph capture in any other.
    cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    while True:
        event, memory = held.get()
        event.wait()
        del event, memory

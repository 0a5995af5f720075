"""What surrounds every compile, for the GPU or the CPU."""

import gc
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger("numba_softmax")


@contextmanager
def compiling(what: str) -> Iterator[None]:
    """Log a compile and its time, and pause the garbage collector meanwhile.

    Numba makes objects by the million, and the collector would search them again and again.
    """
    if is_interactive():
        print(f"numba_softmax: compiling {what}", file=sys.stderr, flush=True)
    start = time.perf_counter()
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.collect(0)  # Numba's dead exceptions hold the caller's frames, and so its arrays.
            gc.enable()
    _log.info("Compiled %s in %.1f s", what, time.perf_counter() - start)


def is_interactive() -> bool:
    """Whether a person waits for each call: in Jupyter, or at IPython's or Python's prompt."""
    ipython = sys.modules.get("IPython")
    return hasattr(sys, "ps1") or bool(ipython and ipython.get_ipython())

"""What is done around every compile, for the GPU or the CPU: a message, a log, or a refusal."""

import gc
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .progress import is_interactive
from .users_call import description_of, has_plan, is_first_time, users_call

FORBIDDING_VARIABLE = "NUMBA_SOFTMAX_NO_COMPILE"
_log = logging.getLogger("numba_softmax")


@contextmanager
def compiling(piece: str, device: str) -> Iterator[None]:
    """Announce and log the compile of one piece of code, or refuse it if compiles are forbidden.

    `piece` describes the code, and `device` is "GPU" or "CPU". Both are only for messages.

    The garbage collector is paused meanwhile. Numba makes objects by the million, and the collector
    would search them again and again.
    """
    if os.environ.get(FORBIDDING_VARIABLE, "0") not in ("", "0"):
        raise RuntimeError(_refusal(piece, device))
    if is_interactive() and is_first_time(users_call()):
        what = description_of(users_call(), piece)
        print(f"numba_softmax: compiling {what} for the {device}", file=sys.stderr, flush=True)
    start = time.perf_counter()
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            # Exceptions that Numba has caught are left in reference cycles. They hold the caller's
            # frames, and so would keep its arrays alive.
            gc.collect(0)
            gc.enable()
    _log.info("Compiled %s in %.1f s", f"{piece} for the {device}", time.perf_counter() - start)


def _refusal(piece: str, device: str) -> str:
    call = users_call()
    other_way = ", or give its plan to numba_softmax.precompile" if has_plan(call) else ""
    return (
        f"{description_of(call, piece)} has to be compiled for the {device}, but "
        f"{FORBIDDING_VARIABLE} is set. To compile it beforehand, run it once with that variable "
        f"unset and the same cache folder{other_way}"
    )

"""Telling a person who waits how far some work has come."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
QUIET_SECONDS = 2  # Work that is over sooner shows no progress.
_SECONDS_PER_UPDATE = 0.5
_SECONDS_PER_LOG_LINE = 10


def with_progress(
    doing: str, items: Iterable[Item], count: int, *, in_logs: bool = False
) -> Iterator[Item]:
    """Yield `count` items, and count them on one line of stderr that is rewritten in place.

    Where stderr is a file or a pipe, nothing is shown unless `in_logs` asks for occasional lines.
    With `in_logs`, a last line there says that the work is done, even if it took no time.
    """
    is_watched = is_interactive() or sys.stderr.isatty()
    next_time = time.perf_counter() + QUIET_SECONDS
    line = ""
    for done, item in enumerate(items):
        if (is_watched or in_logs) and time.perf_counter() > next_time:
            line = f"{doing}: {done} of {count}"
            print(f"\r{line}" if is_watched else f"{line}\n", end="", file=sys.stderr, flush=True)
            pause = _SECONDS_PER_UPDATE if is_watched else _SECONDS_PER_LOG_LINE
            next_time = time.perf_counter() + pause
        yield item
    if line and is_watched:
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
    elif in_logs and not is_watched:
        print(f"{doing}: {count} of {count}, done", file=sys.stderr, flush=True)


def is_interactive() -> bool:
    """Whether a person waits for each call: in Jupyter, or at IPython's or Python's prompt."""
    ipython = sys.modules.get("IPython")
    return hasattr(sys, "ps1") or bool(ipython and ipython.get_ipython())

"""The method of every timing: warm up, take turns, rotate the buffers, and keep the median."""

import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from .._support.compiling import is_interactive

Timer = Callable[[], float]  # Each call measures once, and gives the seconds of one call.
Operands = tuple[Any, ...]
Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

ROUNDS = 7
ROTATED_BYTES = 200e6  # Several times any L2 cache.
MOST_COPIES = 2048
ROUND_SECONDS = 0.02  # Of calls by the clock.
PATIENCE_SECONDS = 2  # A contestant that has taken this long sits out the later rounds.
QUIET_SECONDS = 2  # A run that is over sooner shows no progress.


def copies_to_rotate(moved_bytes: int) -> int:
    return min(math.ceil(ROTATED_BYTES / max(moved_bytes, 1)), MOST_COPIES)


def by_the_clock(
    call: Callable[..., Any],
    sets: Sequence[Operands] = ((),),
    wait: Callable[[Any], object] = lambda result: None,
    *,
    calls: int | None = None,
) -> Timer:
    """Time a queue of calls, each on the next set of operands, up to the end of `wait(result)`."""
    turns = itertools.cycle(sets)

    def seconds(count: int) -> float:
        operands = list(itertools.islice(turns, count))
        start = time.perf_counter()
        for each in operands:
            result = call(*each)
        wait(result)
        return (time.perf_counter() - start) / count

    if (first := seconds(1)) > PATIENCE_SECONDS and calls is None:
        return lambda: seconds(1)
    count = calls or math.ceil(ROUND_SECONDS / min(first, seconds(1)))
    return lambda: seconds(count)


def take_turns(timers: Mapping[Key, Timer], rounds: int = ROUNDS) -> dict[Key, float]:
    """Return each one's median. Turns spread any drift in the machine's speed over all of them."""
    times: dict[Key, list[float]] = {key: [] for key in timers}
    for key in with_progress("timing", [*timers] * rounds):
        if sum(times[key]) < PATIENCE_SECONDS:
            times[key].append(timers[key]())
    return {key: statistics.median(each) for key, each in times.items()}


def with_progress(doing: str, items: Sequence[Item]) -> Iterator[Item]:
    """Yield the items. For a person who has waited a while, count them on one line of stderr."""
    next_time = time.perf_counter() + QUIET_SECONDS
    line = ""
    for done, item in enumerate(items):
        if time.perf_counter() > next_time and (is_interactive() or sys.stderr.isatty()):
            line = f"{doing}: {done} of {len(items)}"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            next_time = time.perf_counter() + 0.5
        yield item
    if line:
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)

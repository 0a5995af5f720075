"""The method of every timing: warm up, take turns, rotate the buffers, and keep the median."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from .._support.progress import with_progress

Timer = Callable[[], float]  # Each call measures once, and gives the seconds of one call.
Operands = tuple[Any, ...]
Key = TypeVar("Key", bound=Hashable)

ROUNDS = 7
ROTATED_BYTES = 200e6  # Several times any L2 cache.
MOST_COPIES = 2048
ROUND_SECONDS = 0.02  # Of calls by the clock.
PATIENCE_SECONDS = 2  # A contestant that has taken this long sits out the later rounds.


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
    for key in with_progress("timing", [*timers] * rounds, len(timers) * rounds):
        if sum(times[key]) < PATIENCE_SECONDS:
            times[key].append(timers[key]())
    return {key: statistics.median(each) for key, each in times.items()}

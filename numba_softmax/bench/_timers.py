"""How calls are timed.

Each function is warmed up. The functions then take turns for several rounds, and each one's median
counts. The calls *rotate* among copies of their operands, so that those are never in a cache.
"""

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
ROTATED_BYTES = 200e6  # The copies add up to this much, which is several times a GPU's L2 cache.
MOST_COPIES = 2048
ROUND_SECONDS = 0.02  # By the wall clock, a round makes enough calls to last this long.
PATIENCE_SECONDS = 2  # A function whose times add up to this is left out of the later rounds.


def copies_to_rotate(moved_bytes: int) -> int:
    return min(math.ceil(ROTATED_BYTES / max(moved_bytes, 1)), MOST_COPIES)


def by_the_clock(
    call: Callable[..., Any],
    sets: Sequence[Operands] = ((),),
    wait: Callable[[Any], object] = lambda result: None,
    *,
    calls: int | None = None,
) -> Timer:
    """Return a timer that uses the wall clock.

    Each measurement makes a series of calls, each on the next of `sets`, and ends when
    `wait(result)` returns for the last one.
    """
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
    """Return each timer's median. Taking turns spreads any drift in the machine's speed evenly."""
    times: dict[Key, list[float]] = {key: [] for key in timers}
    for key in with_progress("timing", [*timers] * rounds, len(timers) * rounds):
        if sum(times[key]) < PATIENCE_SECONDS:
            times[key].append(timers[key]())
    return {key: statistics.median(each) for key, each in times.items()}

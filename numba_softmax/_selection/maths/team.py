"""The threads that select from one row, and the arrays that they share.

On a GPU they are a block, and on the CPU one thread. All of them run the same code and get the same
result from each reduction, so they take the same branches. A pass hands its argument `given`, a
tuple of whatever its caller chooses, on to the function that it calls for each item.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..._operations.interface import Function, Math, Real
from ..._options.ranges import MAX_PICKS

MAX_LENGTH = 2**31 - 1  # Indices and counts are int32.
RUN = 128  # The elements in the shortest run.
MAX_RUNS = 2048  # A longer row has longer runs.
MIN_BINS, MAX_BINS = 32, 4096
ELEMENTS_PER_BIN = 32
HEAD_BYTES = 8
# The most candidates. Sorting them takes the square of their number, so filters make do with few.
ROOM_TO_FILTER = 512
ROOM_TO_PICK = 2 * MAX_PICKS

Numbers = tuple[Any, ...]  # Each is a real or an int32.
# NumPy's conversions, which Numba compiles too. The type checker takes their results for `int`.
int32: Any = np.int32
int64: Any = np.int64
float64: Any = np.float64


class RowData(NamedTuple):
    place: Any  # The target's handle on the row.
    length: int
    run_length: int
    runs: int
    bins: int  # In a histogram. The candidates share that memory.
    memory: int  # The address of the `Arrays`.


class Team(NamedTuple):
    """What a target provides. Past the end of a row, a logit is NaN, and so fails every test."""

    math: Math
    wide: Callable[[float], Real]  # Converts to the type of a sum over many runs.
    thread: Function  # () -> this thread's number
    threads: Function
    sync: Function  # A barrier.
    count: Function  # (bool) -> in how many threads it is true. It is a barrier too.
    as_int32: Function  # (integer) -> the same, with the promise that it fits 32 bits

    # From a type's name to `load(address, i)` and `store(address, i, value)`, for element `i`.
    loader: Callable[[str], Function]
    storer: Callable[[str], Function]
    add: Function  # (address, int32) -> the old value. It is atomic.

    # Both begin with a barrier. `all_reducer(identity, merge)` gives `all_reduce(numbers)`, and
    # `scan(wide number)` gives the sum over the threads before this one, and that over all.
    all_reducer: Callable[[Numbers, Function], Function]
    scan: Function

    # Neighbouring *lanes* share a run, and a warp takes several runs at once.
    lanes: int
    runs_at_once: int
    chunk: int  # How many candidates are compared each with each: a power of two.
    sum_over_lanes: Function  # (real) -> real
    # From `term(j, data, own)` to `f(first, end, data, own)`, which adds up this lane's `j`s.
    lane_summer: Callable[[Function], Function]
    # Each gives `f(data, run, is_on, state, given, row) -> state`, over this lane's elements. It
    # adds `terms(logit, index, given, row)` to the state in any order, or it takes
    # `state = step(state, logit, index, given, row)` in the elements' order.
    run_summer: Callable[[Numbers, Function], Function]
    run_folder: Callable[[Function], Function]
    # From `bin_of(logit, given)`, which is -1 for no bin, to a function with the same arguments. It
    # counts the elements in the histogram whose address is `state`.
    run_counter: Callable[[Function], Function]

    logit_at: Function  # (data, index, is_on)
    # It gives `reduce(data, row)`, which puts each run's state in `run_max` and `run_others`.
    summarise: Callable[["Arrays"], Function]
    picker: Callable[[], Function]  # It gives `pick(data, place, value, index)`, which stores.
    shortcuts: Callable[[Any], "Shortcuts"] | None = None  # It is given the `Selector`.


class Shortcuts(NamedTuple):
    """The CPU's ways with a short row. A GPU has kernels of their own for those."""

    rank: Function  # (data, k) -> whether it has made the `k` largest the first candidates
    cut: Function  # (data, summary, row) -> the threshold of top-k and top-p, or else NaN


class Array(NamedTuple):
    address: Function  # (data)
    get: Function  # (data, i)
    put: Function  # (data, i, value)


class Arrays(NamedTuple):
    logits: Array  # Of the candidates,
    indices: Array
    spare_logits: Array  # and a copy for sorting them.
    spare_indices: Array
    running: Array  # In place of `spare_logits`: the sum of the candidates' weights up to each.
    counts: Array  # In place of all those: a histogram,
    group_max: Array  # or the maxima of groups of elements.
    run_max: Array
    # The sum of a run's weights, without one element that is its maximum: `log1p` needs that.
    run_others: Array
    listed: Array  # The runs that a pass will read.
    counter: Array  # One number: how many candidates have been found.


def run_length_for(length: int) -> int:
    return RUN * (max(length - 1, 0) // (RUN * MAX_RUNS) + 1)


def bins_for(length: int) -> int:
    return min(length // ELEMENTS_PER_BIN + MIN_BINS, MAX_BINS)


def room_for(*, picks: bool) -> int:
    return ROOM_TO_PICK if picks else ROOM_TO_FILTER


def array_bytes(runs: int, bins: int, itemsize: int, *, picks: bool) -> int:
    """With no bins, there are no candidates either."""
    of_candidates = 2 * room_for(picks=picks) * (itemsize + 4) if bins else 0
    return HEAD_BYTES + runs * 3 * itemsize + max(of_candidates, 4 * bins)


@cache
def arrays_of(team: Team, picks: bool) -> Arrays:
    """After the counter come the arrays with an entry for each run, and then the others."""
    real, integer = np.dtype(type(team.math.real(0))), np.dtype(np.int32)
    size, room = real.itemsize, room_for(picks=picks)

    def after_runs(dtype: np.dtype[Any], offset: int) -> Array:
        return _array(team, dtype, HEAD_BYTES + offset, 3 * size)

    first = after_runs(real, 0)
    return Arrays(
        counter=_array(team, integer, 0, 0),
        run_max=_array(team, real, HEAD_BYTES, 0),
        run_others=_array(team, real, HEAD_BYTES, size),
        listed=_array(team, integer, HEAD_BYTES, 2 * size),
        spare_logits=first,
        logits=after_runs(real, room * size),
        spare_indices=after_runs(integer, 2 * room * size),
        indices=after_runs(integer, 2 * room * size + 4 * room),
        running=first,
        counts=after_runs(integer, 0),
        group_max=first,
    )


def _array(team: Team, dtype: np.dtype[Any], offset: int, per_run: int) -> Array:
    jit = team.math.jit
    load = team.loader(dtype.name)
    store = team.storer(dtype.name)
    address: Function = jit(lambda data: data.memory + offset + data.runs * per_run)
    return Array(
        address,
        jit(lambda data, i: load(address(data), i)),
        jit(lambda data, i, value: store(address(data), i, value)),
    )

"""The arrays that a team shares while it selects from one row, and their sizes.

They are in shared memory on the GPU, and in the thread's workspace on the CPU. Arrays that are
never needed at the same time use the same memory, and are drawn one below the other:

             an entry for each run              an entry for each candidate
    counter | run_max | run_others | to_read | spare_logits    | logits | spare_indices | indices
                      | run_inside |         | running_weights |
                                             | weights         |
                                             | histogram ...
                                             | group_max ...
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..._operations.interface import Math
from ..._options.ranges import MAX_PICKS

RUN = 128  # A run's length is this, or in a very long row a multiple of this.
MAX_RUNS = 2048  # A row that would have more runs gets longer ones.

# The histogram gains a bin for every `ELEMENTS_PER_BIN` of the row, within these limits.
MIN_BINS, MAX_BINS = 32, 4096
ELEMENTS_PER_BIN = 32

# How many candidates the arrays hold. The work of sorting them grows with the square of their
# number, so the filters make do with few. `softmax_top_k` needs all its `k` results among them.
MAX_FILTER_CANDIDATES = 512
MAX_PICK_CANDIDATES = 2 * MAX_PICKS

INT32_BYTES = 4
COUNTER_BYTES = 8  # The counter is an int32. The padding keeps the arrays aligned for float64.
ARRAYS_OF_RUNS = 3  # `run_max`, `run_others` and `to_read`. Each has a real's room for a run.


class RowData(NamedTuple):
    """The row that a team is working on. Nearly every compiled function takes it, as `data`."""

    source: Any  # What the team needs to load the row's logits. Only the team looks inside.
    length: int
    run_length: int
    runs: int  # How many the row has. The last one may be short.
    bins: int  # How many the histogram has.
    memory: int  # The address at which the `Arrays` start.


class Memory(Protocol):
    """The part of a `Team` that accesses the arrays. Addresses are in bytes."""

    def loader(self, dtype: str) -> Callable[[int, int], Any]:
        """Return `load(address, i)`, which gives entry `i` of the array at `address`."""

    def storer(self, dtype: str) -> Callable[[int, int, Any], None]:
        """Return `store(address, i, value)`, which sets entry `i` of the array at `address`."""

    def atomic_add(self, address: int, number: int, /) -> int:
        """Add to the int32 at `address`, and return the value that it had before."""


class Array(NamedTuple):
    """The compiled functions that access one array."""

    address: Callable[[RowData], int]
    get: Callable[[RowData, int], Any]  # `get(data, i)`
    put: Callable[[RowData, int, Any], None]  # `put(data, i, value)`


class Arrays(NamedTuple):
    counter: Array  # A single int32: how many candidates the current sift has found so far.

    run_max: Array
    # The sum of a run's weights, leaving out one element that is the run's maximum. Leaving it out
    # keeps a log-probability near 0 accurate, since that is then `-log1p` of a small sum.
    run_others: Array
    run_inside: Array  # In `softmax_top_k`: how many of a run's logits are inside the band.
    to_read: Array  # The numbers of the runs that the current pass reads.

    logits: Array  # The candidates' logits.
    indices: Array  # The candidates' indices in the row.
    spare_logits: Array  # The sort moves the candidates into the two spare arrays, and back.
    spare_indices: Array
    running_weights: Array  # For each sorted candidate, its weight plus those of all before it.
    weights: Array  # In a draw: each candidate's own weight, or 0 if the filters have dropped it.

    histogram: Array  # How many logits each bin has.
    group_max: Array  # The maxima among which `boundary.py` looks for a floor.


def run_length_for(length: int) -> int:
    """Return the shortest run length that cuts a row into at most `MAX_RUNS` runs."""
    return RUN * (max(length - 1, 0) // (RUN * MAX_RUNS) + 1)


def bins_for(length: int) -> int:
    return min(length // ELEMENTS_PER_BIN + MIN_BINS, MAX_BINS)


def max_candidates_for(*, picks: bool) -> int:
    return MAX_PICK_CANDIDATES if picks else MAX_FILTER_CANDIDATES


def array_bytes(runs: int, bins: int, itemsize: int, *, picks: bool) -> int:
    """Return the size of all the arrays, for reals of `itemsize` bytes.

    Pass `bins=0` for an operation that looks for no boundary. It has no candidates either.
    """
    of_candidates = 2 * max_candidates_for(picks=picks) * (itemsize + INT32_BYTES) if bins else 0
    of_runs = runs * ARRAYS_OF_RUNS * itemsize
    return COUNTER_BYTES + of_runs + max(of_candidates, bins * INT32_BYTES)


@cache
def arrays_of(math: Math, memory: Memory, *, picks: bool) -> Arrays:
    """Return the arrays, laid out as in the picture at the top of this file."""
    real, integer = math.limits.dtype.name, np.dtype(np.int32).name
    real_bytes = math.limits.dtype.itemsize
    logits_bytes = max_candidates_for(picks=picks) * real_bytes
    indices_bytes = max_candidates_for(picks=picks) * INT32_BYTES

    def array(dtype: str, offset: int, offset_per_run: int) -> Array:
        load, store = memory.loader(dtype), memory.storer(dtype)

        @math.jit
        def address(data: RowData) -> int:
            return data.memory + offset + data.runs * offset_per_run

        return Array(
            address=address,
            get=math.jit(lambda data, i: load(address(data), i)),
            put=math.jit(lambda data, i, value: store(address(data), i, value)),
        )

    def of_runs(dtype: str, arrays_before: int) -> Array:
        return array(dtype, COUNTER_BYTES, arrays_before * real_bytes)

    def after_runs(dtype: str, offset: int) -> Array:
        return array(dtype, COUNTER_BYTES + offset, ARRAYS_OF_RUNS * real_bytes)

    run_others = of_runs(real, arrays_before=1)
    spare_logits = after_runs(real, offset=0)
    return Arrays(
        counter=array(integer, offset=0, offset_per_run=0),
        run_max=of_runs(real, arrays_before=0),
        run_others=run_others,
        run_inside=run_others,
        to_read=of_runs(integer, arrays_before=2),
        spare_logits=spare_logits,
        logits=after_runs(real, offset=logits_bytes),
        spare_indices=after_runs(integer, offset=2 * logits_bytes),
        indices=after_runs(integer, offset=2 * logits_bytes + indices_bytes),
        running_weights=spare_logits,
        weights=spare_logits,
        histogram=after_runs(integer, offset=0),
        group_max=spare_logits,
    )

"""The memory that a selection needs in each thread's workspace.

This is apart from `team.py` so that a call can be planned without importing Numba.
"""

from typing import NamedTuple

from ..._cpu.workspace import CACHE_LINE
from ..._support.dtypes import SIZES
from ..._support.integers import round_up
from ..maths.arrays import MAX_BINS, MAX_RUNS, array_bytes
from ..table import CPU_MAX_BISECTED_LENGTH


class Scratch(NamedTuple):
    """The arrays in which a selection works on one row, as offsets from `Header.scratch`."""

    arrays: int  # The team's `Arrays`: each run's summary, and the candidates or a histogram.
    weights: int  # Each element's weight, in a row that is short enough to be bisected.
    end: int  # The size of the two together.


def scratch_for(acc_dtype: str) -> Scratch:
    itemsize = SIZES[acc_dtype]
    weights = round_up(array_bytes(MAX_RUNS, MAX_BINS, itemsize, picks=True), CACHE_LINE)
    return Scratch(arrays=0, weights=weights, end=weights + CPU_MAX_BISECTED_LENGTH * itemsize)

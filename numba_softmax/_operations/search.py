"""Operations that search a row: they reduce it again and again, each time for a new question.

One such reduction is a *sweep*. A search is written once, as a function of a `Sweeper`, which each
target provides. A GPU keeps the row in registers for all the sweeps if it fits, and the CPU in its
cache. All the threads that share a row run the same search, and get the same result from each
sweep, so they take the same branches.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from .interface import Function, Math, Real, RowOp
from .reductions import no_reduction, row_state

MAX_LENGTH = 2**31 - 1  # Indices and counts are int32.
MAX_PICKS = 64

RowData = Any  # The target's handle on a row's logits. A search only passes it on.
Numbers = tuple[Any, ...]  # Each is of `math.real`, or else an int32 or an int64.
# NumPy's conversions, which Numba compiles too. The type checker takes their results for `int`.
int32: Any = np.int32
int64: Any = np.int64


class Window(NamedTuple):
    """The elements that matter to a sweep. The target may skip the others, but need not."""

    floor: Real  # The lowest logit,
    begin: int  # and a range of indices.
    end: int


class Sweeper(Protocol):
    """Makes sweeps: `sweep(data, window, question, row) -> numbers`.

    A sweep calls `terms(logit, index, question, row)` for each element, which gives a tuple like
    `identity`. Padding has the logit -inf and a negative index.
    """

    def sums(self, identity: Numbers, terms: Function) -> Function:
        """Return the sweep that adds the terms up, field by field."""

    def maxima(self, identity: Numbers, terms: Function) -> Function:
        """Return the sweep that takes each field's maximum. No term may be NaN."""

    def picker(self) -> Function:
        """Return `pick(data, place, logit, index)`, for an operation with `k` results in a row.

        The index goes to the output "picked_indices". Once the search has ended, the row output
        "out" is called with `(logit,)` as its target, for the result at that place.
        """


def searching(math: Math, search: Callable[[Sweeper], Function], **parts: Any) -> RowOp:
    """Return the operation whose row stats come from `search(sweeper)(data, row)`."""
    return RowOp(no_reduction(math), math.jit(row_state), search=search, **parts)

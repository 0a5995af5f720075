"""A *team* is the threads that select from one row: a block on the GPU, and one thread on the CPU.

The algorithms in this folder are written against the protocol `Team`. `../gpu/team.py` and
`../cpu/team.py` implement it. Every thread of a team runs the same code and gets the same result
from each reduction, so all of them take the same branches and reach the same barriers.

A team has two kinds of method. One whose docstring begins with "Return `name(...)`" is a factory:
it runs in Python, and returns a compiled function. The others are compiled functions themselves.
Numba cannot look up a method of a Python object, so a factory first puts those that it needs into
local variables:

    thread_index = team.thread_index

    @team.math.jit
    def is_first_thread():
        return thread_index() == 0

A compiled function cannot make a closure either. So where a loop calls a function for each item,
it takes an argument `context`, which it passes on to that function untouched.
"""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from ..._operations.fusion import Fusion
from ..._operations.interface import Math, OptionValues, Real
from ..._operations.logits import tempered_exp
from .arrays import Arrays, Memory, RowData, arrays_of, max_candidates_for

# NumPy's conversions, which Numba compiles too. As `Any`, their results pass for `int` and `float`.
int32: Any = np.int32
int64: Any = np.int64
float64: Any = np.float64

Context = TypeVar("Context")
Carried = TypeVar("Carried")  # What a thread carries from one item of a loop to the next.
Numbers = TypeVar("Numbers", bound=tuple[Any, ...])  # Each is a real or an int32.

# `visit(data, run, is_active, carried, context, row)` takes `carried` through this lane's elements
# of one run, and returns its new value. A lane that has no run left calls it with `is_active`
# false, so that it still takes part in its warp's shuffles.
RunVisitor = Callable[[RowData, int, bool, Carried, Context, OptionValues], Carried]


class RowSummary(NamedTuple):
    """What the runs' summaries say about the whole row."""

    max: Real
    # The sum of the weights, leaving out one element that is the maximum. NaN if any logit is NaN.
    sum_of_others: Real
    lowest_run_max: Real


class Threads(Protocol):
    """Telling the threads apart, and combining a value from each.

    A method that waits at a barrier must be called by every thread of the team.
    """

    def thread_index(self) -> int:
        """Return this thread's number, from 0."""

    def thread_count(self) -> int:
        """Return the number of threads in the team."""

    def sync(self) -> None:
        """Wait at a barrier. After it, each thread sees what the others wrote to the arrays."""

    def count_true(self, condition: bool, /) -> int:
        """Wait at a barrier, and return the number of threads in which `condition` is true."""

    def scan(self, value: Real, /) -> tuple[Real, Real]:
        """Wait at a barrier, and return two sums of `value`, which must be of the `wide` type.

        The first is over the threads before this one, and the second over all the threads.
        """

    def all_reducer(
        self, identity: Numbers, merge: Callable[[Numbers, Numbers], Numbers]
    ) -> Callable[[Numbers], Numbers]:
        """Return `all_reduce(numbers)`, a barrier that gives every thread the merge of them all.

        `merge` is a compiled function. Merging a tuple with `identity` must leave it as it is.
        """


class Lanes(Protocol):
    """A few neighbouring threads of a warp, its *lanes*, share one run or one candidate."""

    lanes: int  # How many share one. A power of two.
    items_per_warp: int  # How many runs or candidates a warp therefore takes at once.

    def sum_over_lanes(self, value: Real, /) -> Real:
        """Return the sum over the lanes that share this thread's item. The whole warp calls it."""

    def range_summer(
        self, term: Callable[[int, RowData, Context], Real]
    ) -> Callable[[int, int, RowData, Context], Real]:
        """Return `add_up(first, end, data, context)`, for a range of the candidates.

        The lanes divide `range(first, end)` among themselves, and each gets the sum of
        `term(j, data, context)` over its own `j`. `first` must be a multiple of 32.
        """


class RowAccess(Protocol):
    """Reading the row's logits, after the options such as `bias` and `where`, and storing results.

    A function that is called for each element of a run may also be called past the end of the row.
    The logit is NaN there, so it fails every comparison.
    """

    def logit_at(self, data: RowData, index: int, is_active: bool, /) -> Real:
        """Return one logit. If `is_active` is false, load nothing and return NaN."""

    def run_summariser(self, arrays: Arrays) -> Callable[[RowData, OptionValues], None]:
        """Return `summarise_runs(data, row)`, which fills `run_max` and `run_others`.

        It takes each run's weights relative to that run's own maximum. It ends with no barrier.
        """

    def run_walker(
        self, step: Callable[[Carried, Real, int, Context, OptionValues], Carried]
    ) -> RunVisitor[Carried, Context]:
        """Return `visit(...)`, which goes through this lane's elements of a run in order.

        For each it sets `carried = step(carried, logit, index, context, row)`.
        """

    def run_summer(
        self, zeros: Numbers, terms: Callable[[Real, int, Context, OptionValues], Numbers]
    ) -> RunVisitor[Numbers, Context]:
        """Return `visit(...)`, which adds up tuples over this lane's elements of a run.

        It adds each element's `terms(logit, index, context, row)` to `carried`. The order is up to
        the team, which lets the CPU use vectors. `zeros` gives the tuples' size and types.
        """

    def run_binner(self, bin_of: Callable[[Real, Context], int]) -> RunVisitor[int, Context]:
        """Return `visit(...)`, which adds this lane's elements of a run to a histogram.

        `carried` is the histogram's address. `bin_of(logit, context)` gives an element's bin, or -1
        to leave it out.
        """

    def pick_storer(self) -> Callable[[RowData, int, Real, int], None]:
        """Return `store_pick(data, position, value, index)`, for one result of `softmax_top_k`."""


class Shortcuts(Protocol):
    """A team's quicker ways with a short row. If one declines, the caller takes the long way.

    Only the CPU has any. On the GPU, short rows have kernels of their own.
    """

    def short_row_ranker(self, selector: "Selector") -> Callable[[RowData, int], bool]:
        """Return `rank(data, k)`, which makes the `k` largest logits the first candidates, sorted.

        It returns whether it has done so.
        """

    def short_row_thresholder(
        self, selector: "Selector"
    ) -> Callable[[RowData, RowSummary, OptionValues], Real]:
        """Return `find(data, summary, row)`: the threshold of top-k and top-p, or else NaN."""


class Team(Threads, Lanes, Memory, RowAccess, Shortcuts, Hashable, Protocol):
    """All that a target provides: its arithmetic, the groups of methods above, and `Memory`."""

    math: Math
    sublist_length: int  # How many candidates the sort compares each with each. A power of two.

    def wide(self, value: float, /) -> Real:
        """Convert to the type of a sum over many runs.

        That is float64 on the CPU, where one thread adds them all up. On the GPU each thread adds
        only a few, so the accumulator type is accurate enough.
        """

    def as_int32(self, number: int, /) -> int:
        """Return `number`, with the promise that it fits in 32 bits.

        Numba computes every index in 64 bits, which takes a GPU twice as many instructions.
        """


class Selector(NamedTuple):
    """One operation on one team. The factories in this folder make their functions from it."""

    team: Team
    fusion: Fusion
    needs_weights: bool  # Whether a sift must add up weights. Top-k alone needs only counts.
    picks: bool  # Whether the operation is `softmax_top_k`, whose results are called *picks*.

    @property
    def math(self) -> Math:
        return self.team.math

    @property
    def arrays(self) -> Arrays:
        return arrays_of(self.math, self.team, picks=self.picks)

    @property
    def max_candidates(self) -> int:
        return max_candidates_for(picks=self.picks)

    @property
    def weight(self) -> Callable[[Real, Real, OptionValues], Real]:
        return weigher(self.math, self.fusion)


@cache
def weigher(math: Math, fusion: Fusion) -> Callable[[Real, Real, OptionValues], Real]:
    """Return `weight(logit, row_max, row)`, which is `exp((logit - row_max) / temperature)`.

    It is 1 for the maximum, even if that is infinite.
    """
    exp_t = tempered_exp(math, fusion)
    zero = math.real(0)
    return math.jit(
        lambda logit, row_max, row: exp_t(zero if logit == row_max else logit - row_max, row)
    )

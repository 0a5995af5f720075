"""What an operation is made of.

Every operation boils a row down to a *summary*: a peak, and totals that are relative to it. Pieces
of a row merge by taking the highest peak, rebasing each one's totals on it and adding up, so a
kernel may cut a row wherever it likes. The steps see one *element* at a time: a tuple of the
inputs, or of the one input and its weight. The loops belong to the kernels and to the CPU path.

Options reach the steps as two named tuples, which hold only those that the call has: `row`, with
one value for a whole row, and `entry`, with one for each element.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from .fusion import Fusion

Real = Any  # A float32 or a float64, as the target spells it.
Summary = Any  # (peak, total), or a peak and three totals.
Rule = Any  # What `result` and the reports need to know of a finished row.
Element = Any
Sums = Any
Row = Any
Entry = Any
Function = Callable[..., Any]


class Maths(NamedTuple):
    """What a target lends to an operation."""

    jit: Callable[[Function], Function]
    real: Any
    exp: Function
    reciprocal: Function
    product: Function  # Always rounded: never fused with an addition that follows.
    quotient: Function  # Worked out once, however many elements ask for the same one.
    log: Function
    log1p: Function
    tanh: Function


class Tally(NamedTuple):
    """How elements become a summary: their peak is found, and then each adds to some sums."""

    start: Sums
    add: Function  # (sums, element, peak, row) -> sums
    close: Function  # (peak, sums) -> summary


class Reduction(NamedTuple):
    empty: Summary  # That of no values. A peak of 0 says that the operation has no use for one.
    tally: Tally
    rebase: Function  # (summary, peak, whether this is the one piece that leads, row) -> totals
    merge: Function  # (summary, summary, row) -> summary
    omitted: Real  # What the first total leaves out: 1 if that is the peak's own term, else 0.

    @property
    def has_peak(self) -> bool:
        return bool(self.empty[0])


class Hook(NamedTuple):
    """A function of one element, and the fields that it wants in its `entry`."""

    function: Function
    fields: tuple[str, ...] = ()


class Steps(NamedTuple):
    """An operation with its options, compiled for one target."""

    reduction: Reduction
    finish: Function  # (the thread's own summary, the row's, row) -> rule
    result: Hook | None = None  # (element, rule, entry, row) -> the result's element
    reports: Mapping[str, Function] = MappingProxyType({})  # (rule, picked, row) -> a row's value
    prepare: Hook | None = None  # (x, whether the row has it, entry, row) -> (logit, weight)
    pick: Hook | None = None  # The same for the element at `row.targets`; it gives `picked`.


class Operation(NamedTuple):
    inputs: tuple[str, ...]
    steps: Callable[[Maths, Fusion], Steps]
    padding: float  # Stands in for the first input past the end of a row, and 0 for the others.
    per_row: bool = False  # The result is the report "out", and has no value for each element.
    weighted_by: str = ""  # The option that gives elements weights.
    wide: bool = False  # Whether a second plane takes three totals to summarise.

    @property
    def guide(self) -> int:
        """The operand whose order is followed: scattered stores cost more than scattered loads."""
        return len(self.inputs) - self.per_row

    def reported(self, fusion: Fusion) -> tuple[str, ...]:
        """Return the names of the results that have one value for each row."""
        return ("out",) * self.per_row + fusion.reports

    def planes(self, fusion: Fusion) -> int:
        """Return how many numbers of an element are of use."""
        return len(self.inputs) + fusion.has(self.weighted_by)

    def summary_size(self, fusion: Fusion) -> int:
        return 4 if self.wide and self.planes(fusion) > 1 else 2


def reduction(
    maths: Maths, empty: Summary, tally: Tally, rebase: Function, omitted: int = 0
) -> Reduction:
    rebase, short = maths.jit(rebase), len(empty) == 2

    def merge(a: Summary, b: Summary, row: Row) -> Summary:
        peak, first_leads = max(a[0], b[0]), a[0] >= b[0]
        x, y = rebase(a, peak, first_leads, row), rebase(b, peak, not first_leads, row)
        if short:
            return peak, x[0] + y[0]
        return peak, x[0] + y[0], x[1] + y[1], x[2] + y[2]

    return Reduction(empty, tally, rebase, maths.jit(merge), maths.real(omitted))


def sums_as_totals(maths: Maths, count: int, add: Function) -> Tally:
    """Return the tally whose `count` sums start at 0, and are the summary's totals."""
    close = maths.jit(lambda peak, sums: (peak, *sums))
    return Tally((maths.real(0),) * count, maths.jit(add), close)


def whole_summary(own: Summary, whole: Summary, row: Row) -> Rule:
    """The `finish` of an operation whose rule is just the row's summary."""
    return whole

"""What an operation is made of. It is the same for the GPU, the simulator and the CPU.

An operation reduces a row to a *state*, a named tuple of any size. The states of two stretches of
a row `combine` into the state of both, so a kernel may cut a row wherever it likes. `finalize`
turns the whole row's state into *row stats*, and the outputs are computed from those. In softmax:

    input --prepare--> element --thread_reduce, combine--> state --finalize--> row stats
      x                (logit,)                          (max, sum)          (max, 1 / sum)

    element, row stats --output--> exp(logit - max) * (1 / sum)

An operation's functions see one *element* at a time: a tuple with a number from each input, or
what `prepare` has made of that. The loops belong to the kernels and to the CPU path. The functions
are compiled, so only other compiled functions can call them.

Options arrive in two named tuples, which hold only the options that the call has. `row` has those
with one value for a whole row, such as `row.temperature`. `entry` has those with one value for each
element, such as `entry.bias`.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from .fusion import Fusion

Function = Callable[..., Any]  # Any compiled function whose signature has no name of its own.
Real = float  # A float32 or a float64: the call's accumulator type.
Element = tuple[Real, ...]
Sums = tuple[Real, ...]
State = tuple[Any, ...]
RowStats = tuple[Real, ...]
# Each operation has its own classes for its state and its row stats, and its functions take only
# those. mypy cannot follow them through a `RowOp`, so `dry_run.py` checks that they fit together.
OwnState = Any
OwnRowStats = Any
Maximum = Any  # One `Real`, or a pair of them if the `Summation` has two maxima.
Target = Any  # The `Element` at the row's target class, or None if there is no `prepare_target`.
AnyRow = Any  # The `row`, or else None or `()` from a caller that has no options.

_Function = TypeVar("_Function", bound=Function)


class OptionValues(Protocol):
    """The type of `row` and `entry`, whose fields depend on the call."""

    def __getattr__(self, name: str) -> Real: ...


# ---- The arithmetic that an operation is given


class Math(NamedTuple):
    """The arithmetic of the GPU, the simulator or the CPU, in one accumulator type."""

    jit: Callable[[_Function], _Function]  # Compiles a function.
    real: Callable[[float], Real]  # Converts a number to the accumulator type.
    exp: Callable[[Real], Real]  # It may give 0 in place of a subnormal result.
    # A faster `exp` for a logit less the maximum. If it overflows, it gives garbage and not inf.
    exp_of_gap: Callable[[Real], Real]
    log: Callable[[Real], Real]
    # A faster `log`, for normal numbers only. In float32 it is good to about six digits.
    quick_log: Callable[[Real], Real]
    log1p: Callable[[Real], Real]
    tanh: Callable[[Real], Real]
    reciprocal: Callable[[Real], Real]
    multiply: Callable[[Real, Real], Real]  # Rounds the product, so it never becomes an FMA.
    # A division that the compiler does only once, if many elements ask for the same quotient.
    divide: Callable[[Real, Real], Real]
    add_each: Callable[[Sums, Sums], Sums]  # Adds two tuples, field by field.

    @property
    def limits(self) -> "np.finfo[Any]":
        return np.finfo(type(self.real(0)))

    @property
    def lowest(self) -> Real:
        """The most negative finite number."""
        return self.real(float(self.limits.min))


# ---- The functions that an operation supplies, in the order in which a kernel calls them
#
# Two are marked `Hashable` so that mypy lets cached factories take an `ElementFunction` of them.


class Prepare(Hashable, Protocol):
    def __call__(
        self, x: Real, is_loaded: bool, entry: OptionValues, row: OptionValues, /
    ) -> Element:
        """Return the element for one number of the first input, with the options applied.

        `is_loaded` is False where `x` is padding, as it is past the end of a row.
        """


class Accumulate(Protocol):
    def __call__(
        self, sums: Sums, element: Element, maximum: Maximum, row: OptionValues, /
    ) -> Sums:
        """Return the sums with this element's terms added.

        `maximum` is that of all the elements that go into these sums, which may be a small part of
        the row.
        """


class SumsToState(Protocol):
    def __call__(self, maximum: Maximum, sums: Sums, /) -> State:
        """Return the state of the elements that have this maximum and these sums."""


class ElementToState(Protocol):
    def __call__(self, element: Element, row: OptionValues, /) -> State:
        """Return the state of one element alone."""


class Combine(Protocol):
    def __call__(self, a: OwnState, b: OwnState, row: AnyRow, /) -> State:
        """Return the state of the elements of both `a` and `b`.

        It must be associative and commutative, up to rounding.
        """


class Rescale(Protocol):
    def __call__(self, state: OwnState, maximum: Real, owns_max: bool, row: AnyRow, /) -> Sums:
        """Return the state's sums, made relative to a maximum that is at least the state's own.

        Of the states that are being combined, exactly one `owns_max`, even if several tie for the
        maximum. That state's sums must come back unchanged. A state's maximum is never NaN.
        """


class Finalize(Protocol):
    def __call__(self, own: OwnState, state: OwnState, row: AnyRow, /) -> RowStats:
        """Return the row stats, given the calling thread's `own` state and the whole row's.

        A thread that holds its elements in registers can then reuse the exponentials that it took
        relative to its own maximum. Code that reads the elements again passes the row's state as
        `own` too.
        """


class Output(Hashable, Protocol):
    def __call__(
        self, element: Element, stats: OwnRowStats, entry: OptionValues, row: OptionValues, /
    ) -> Real:
        """Return the result at this element's position."""


class RowOutput(Protocol):
    def __call__(self, stats: OwnRowStats, target: Target, row: OptionValues, /) -> Real:
        """Return one number for the whole row, such as its logsumexp."""


class ElementFunction(NamedTuple, Generic[_Function]):
    """A function of one element, and the fields of `entry` that must be loaded for it.

    Two fields are computed from the element's index, and are not options: `is_valid` says whether a
    causal call sees the element, and `is_target` whether it is the row's target class.
    """

    function: _Function
    fields: tuple[str, ...] = ()


# ---- The records that hold those functions


class Summation(NamedTuple):
    """One way for a thread to reduce its elements: find their maximum, and then add up terms.

    The pass for the maximum is left out if the state has none.
    """

    start: Sums  # The sums of no elements.
    accumulate: Accumulate
    to_state: SumsToState
    # Whether the first two numbers of an element each have a maximum, as in the KL divergence.
    has_two_maxima: bool = False


class Combination(NamedTuple):
    """The other way: make a state of each element, and `combine` those states one by one."""

    to_state: ElementToState


@dataclass(frozen=True, eq=False)
class Reduction:
    """How a row becomes a state. `reductions.py` has the usual ways to make one."""

    identity: State  # The state of no elements. It also gives the state's size and types.
    combine: Combine
    # How one thread reduces the elements that it holds. None if there are only states to combine.
    thread_reduce: Summation | Combination | None = None
    # Only a state that is one maximum followed by sums has this. Threads can then agree on the
    # maximum first, rescale once and add, which takes fewer exponentials than `combine` does.
    rescale: Rescale | None = None
    is_symmetric: bool = False  # Whether `combine(a, b)` and `combine(b, a)` give the same bits.


class RowOp(NamedTuple):
    """All the functions of an operation, for one `Math` and one set of options.

    With an `output`, the result has the input's shape. Without one, the result is the row output
    that is named "out".
    """

    reduction: Reduction
    finalize: Finalize
    output: ElementFunction[Output] | None = None
    row_outputs: Mapping[str, RowOutput] = MappingProxyType({})
    prepare: ElementFunction[Prepare] | None = None  # Without it, an element is just the inputs.
    # Prepares the input at the index `row.targets`, which the row outputs then get as `target`.
    prepare_target: ElementFunction[Prepare] | None = None
    # Only the operations of `_selection/` have this. It makes the function that finds the row
    # stats, which takes the place of `finalize`.
    selection: Function | None = None

    @property
    def result(self) -> Function:
        """The `Output` or the `RowOutput` that computes the result, whichever the operation has."""
        return self.output.function if self.output else self.row_outputs["out"]


class Operation(NamedTuple):
    """An entry of the registry: how to make a `RowOp`, and what a call needs to know beforehand."""

    inputs: tuple[str, ...]  # The inputs' names, for error messages.
    define: Callable[[Math, Fusion], RowOp]
    padding: float  # Stands in for the first input past the end of a row. Other inputs get 0.
    widens_halves: bool = False  # Whether the default result for 16-bit floats is float32.
    # Whether the result is int64. A call's `dtype` then applies to a row output.
    gives_indices: bool = False
    # Whether the result is a gradient, of the input's type. `dtype` then applies to the loss.
    gives_gradient: bool = False
    # The public function's names for options, where they differ. Error messages use them.
    argument_names: Mapping[str, str] = MappingProxyType({})

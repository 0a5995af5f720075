"""What an operation is made of, on any target.

An operation reduces a row to a *state*, a named tuple of any size. States of two stretches of a
row `combine` into the state of both, so a kernel may cut a row wherever it likes. `finalize` turns
the whole row's state into *row stats*, and the outputs are computed from those.

An operation's functions see one *element* at a time: a tuple with a number from each input, or
what `prepare` has made of that. The loops belong to the kernels and to the CPU path.

Options arrive in two named tuples, which hold only those that the call has. `row` has the options
with one value for a whole row, and `entry` those with one for each element.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from .fusion import Fusion

Function = Callable[..., Any]  # Compiled for a target, so only other such functions may call it.
Real = float  # A float32 or a float64: the call's accumulator type.
Element = tuple[Real, ...]
Sums = tuple[Real, ...]
State = tuple[Any, ...]
RowStats = tuple[Real, ...]


class OptionValues(Protocol):
    """The type of `row` and `entry`, whose fields depend on the call."""

    def __getattr__(self, name: str) -> Real: ...


class Math(NamedTuple):
    """The arithmetic of one target in one accumulator type."""

    jit: Callable[[Function], Function]  # Compiles a function for the target.
    real: Callable[[float], Real]  # Converts to the accumulator type.
    exp: Callable[[Real], Real]  # It gives 0 in place of a subnormal number.
    log: Callable[[Real], Real]
    quick_log: Callable[[Real], Real]  # Of a normal number. In float32, to about six digits.
    log1p: Callable[[Real], Real]
    tanh: Callable[[Real], Real]
    reciprocal: Callable[[Real], Real]
    multiply: Callable[[Real, Real], Real]  # Rounds the product, so it never becomes an FMA.
    divide: Callable[[Real, Real], Real]  # Done once, however many elements ask for the same one.
    add_each: Callable[[Sums, Sums], Sums]  # Adds two tuples, field by field.

    @property
    def limits(self) -> "np.finfo[Any]":
        return np.finfo(type(self.real(0)))

    @property
    def lowest(self) -> Real:
        """The most negative finite number."""
        return self.real(float(self.limits.min))


class Summation(NamedTuple):
    """A thread reduce that adds up terms, after a pass for the maximum if the state has one."""

    start: Sums
    accumulate: Function  # (sums, element, max, row) -> sums
    to_state: Function  # (max, sums) -> state
    has_two_maxima: bool = False  # Then `max` is a pair, of the element's first two numbers.


class Combination(NamedTuple):
    """A thread reduce that makes a state of each element, and combines those in turn."""

    to_state: Function  # (element, row) -> state


@dataclass(frozen=True, eq=False)
class Reduction:
    """How a row becomes a state. `reductions.py` has the usual ways to make one."""

    identity: State  # The state of no elements. It also gives the state's size and types.
    combine: Function  # (state, state, row) -> state; associative and commutative, up to rounding
    thread_reduce: Summation | Combination | None = (
        None  # How one thread reduces the elements it holds.
    )
    # Only for a state that is a maximum followed by sums, which can be reduced one after the other.
    rescale: Function | None = None  # (state, a higher max, whether the state owns it, row) -> sums
    is_symmetric: bool = False  # Whether `combine` gives the same bits for either order.


class ElementFunction(NamedTuple):
    """A function of one element, and the fields that it reads from its `entry`."""

    function: Function
    fields: tuple[str, ...] = ()


class RowOp(NamedTuple):
    """An operation with its options, for one target. Without `output`, its result is the row
    output named "out"."""

    reduction: Reduction
    # (thread state, row state, row) -> row stats. A target that reads the elements again, and so
    # keeps nothing that is relative to the thread's state, passes the row's state twice.
    finalize: Function
    output: ElementFunction | None = None  # (element, row stats, entry, row) -> one of the result
    row_outputs: Mapping[str, Function] = MappingProxyType({})  # (row stats, target, row) -> value
    prepare: ElementFunction | None = None  # (x, whether it was loaded, entry, row) -> element
    prepare_target: ElementFunction | None = None  # Likewise for x at `row.targets`: `target`.
    selection: Function | None = None  # It gives the row stats in their place: see `selection/`.


class Operation(NamedTuple):
    """What the registry holds."""

    inputs: tuple[str, ...]  # Their names, for error messages.
    define: Callable[[Math, Fusion], RowOp]
    padding: float  # Stands in for the first input past the end of a row; the others get 0.
    widens_halves: bool = False  # Whether the default result for 16-bit floats is float32.
    gives_indices: bool = False  # Whether the result is int64, and `dtype` that of a row output.
    gives_gradient: bool = False  # Whether it has the input's type, and `dtype` is the loss's.
    # The public function's names for options, where they differ. Error messages use them.
    argument_names: Mapping[str, str] = MappingProxyType({})

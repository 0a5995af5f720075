"""A call whose rows are cut into *shards*, which no one step can see together.

The shards may be chunks of a host array on their way through a GPU, the chunks of a Dask array, or
the classes that each rank of a process group holds. The call takes three kinds of step, which are
the *modes* of `_operations/modes.py`:

1. *Partial* reduces each shard of a row to a state. For softmax that is a maximum and a sum.
2. *Merge* combines the states of a row's shards. They are all that has to be brought together.
3. *Apply* computes each shard's results from the state of the whole row.

The states travel as one array. Its first axis is the state's fields. Its other axes are the
input's, except that a reduced axis has one index for each shard. So an input of 100 x 5000, in five
shards along its last axis, has softmax states of 2 x 100 x 5, which merge into 2 x 100 x 1.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from .._operations.modes import Mode, state_names
from .._options.table import Options, is_per_element
from .._support.dtypes import Array

Stack = Callable[[Sequence[Array]], Array]  # The array library's `stack`.


class Compute(Protocol):
    """Runs one mode of the operation on one shard, where that lives, with `keepdims=True`.

    It returns the result and the extra outputs. In the modes "partial" and "merge" those are the
    state's fields, and `dtype` is their type. In the mode "apply" they are the call's own outputs,
    and `dtype` is None.
    """

    def __call__(
        self, mode: Mode, inputs: Sequence[Array], options: Options, dtype: str | None
    ) -> Sequence[Array]: ...


class Shards(Protocol):
    """All of a call's shards, with the means to run each of the three modes over them."""

    @property
    def axes(self) -> tuple[int, ...]:
        """The input's axes that are reduced."""

    def map_partial(self) -> Array:
        """Run `partial` on every shard, and return all their states in one array."""

    def map_merge(self, states: Array) -> Array:
        """Run `merge` on all of a row's states, or on groups of neighbours. Return what is left."""

    def map_apply(self, states: Array) -> Array:
        """Run `apply` on every shard. Return the result, unless it is written in place."""


def run(shards: Shards) -> Array:
    """Run the whole call, merging as often as it takes to leave one state for each row."""
    states = shards.map_partial()
    while any(states.shape[1 + axis] > 1 for axis in shards.axes):
        states = shards.map_merge(states)
    return shards.map_apply(states)


def partial(
    compute: Compute,
    inputs: Sequence[Array],
    options: Options,
    acc_dtype: str,
    stack: Stack = np.stack,
) -> Array:
    """Return the state of each of a shard's rows."""
    return stack(compute("partial", inputs, options, acc_dtype))


def merge(compute: Compute, states: Array, options: Options, stack: Stack = np.stack) -> Array:
    """Return the states combined along the reduced axes.

    It works in float64, which keeps the error of many calls of `combine` small.
    """
    return stack(compute("merge", list(states), merge_options(options), "float64"))


def merge_options(options: Options) -> Options:
    """Return the options for the mode "merge", which reads states and no elements.

    The fields of a state may depend on which options the call has. So an option with a value for
    each element stays, but as a number that is never read.
    """
    kept = {name: value for name, value in options.items() if name != "causal"}
    return {name: 0.0 if is_per_element(name) else value for name, value in kept.items()}


def apply(
    compute: Compute, inputs: Sequence[Array], options: Options, states: Array
) -> Sequence[Array]:
    """Return a shard's result and extra outputs, given the states of its whole rows."""
    return compute("apply", inputs, apply_options(options, states), None)


def apply_options(options: Options, states: Array) -> Options:
    """Return the options for the mode "apply", which takes the state's fields as its last ones."""
    return options | dict(zip(state_names(len(states)), states, strict=True))

"""Partial, merge, apply: a call whose rows are cut into shards that no one call sees together.

The shards may be chunks of a host array on their way through a GPU, the chunks of a Dask array, or
the classes that each rank of a process group holds. Only their states are brought together. Those
travel as one array, with the state's fields along a new first axis, and with one index for each
shard along the reduced axes.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from .._operations.modes import Mode, state_names
from .._options.table import Options, is_per_element
from .._support.dtypes import Array

Stack = Callable[[Sequence[Array]], Array]  # The array library's `stack`.


class Compute(Protocol):
    """Runs the operation on one shard, where that lives, and keeps the reduced axes.

    It returns the result and the extra outputs. `dtype` is that of the states that it writes,
    and None in the mode "apply", whose result is the call's own.
    """

    def __call__(
        self, mode: Mode, inputs: Sequence[Array], options: Options, dtype: str | None
    ) -> Sequence[Array]: ...


class Shards(Protocol):
    """How a library maps this module's three functions over its shards."""

    @property
    def axes(self) -> tuple[int, ...]:
        """Those that are reduced."""

    def map_partial(self) -> Array:
        """Return the states from `partial` of every shard."""

    def map_merge(self, states: Array) -> Array:
        """Return fewer states, from `merge` of runs of neighbours, or of all."""

    def map_apply(self, states: Array) -> Array:
        """Run `apply` on every shard. Return the result, unless it is written in place."""


def run(shards: Shards) -> Array:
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
    """No element is read, but the state may depend on which options the call has."""
    kept = {name: value for name, value in options.items() if name != "causal"}
    return {name: 0.0 if is_per_element(name) else value for name, value in kept.items()}


def apply(
    compute: Compute, inputs: Sequence[Array], options: Options, states: Array
) -> Sequence[Array]:
    """Return a shard's result and extra outputs, given the states of its whole rows."""
    return compute("apply", inputs, apply_options(options, states), None)


def apply_options(options: Options, states: Array) -> Options:
    return options | dict(zip(state_names(len(states)), states, strict=True))  # They must be last.

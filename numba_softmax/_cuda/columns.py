"""Threads that work on several columns side by side, as those of the strided kernel do.

A thread with one row has one state, one `row` of options and one set of row stats. A thread whose
vectors lie across columns has a tuple of each, with an item for each component of a vector.
`Columns` hides that difference, so that the same loaders, reductions and storers serve both.
"""

from typing import NamedTuple, TypeVar

from .._operations.interface import Function
from .._plan.config import KernelConfig
from .arch import choose, device, unroll, with_index, zipped

Value = TypeVar("Value")


class Columns(NamedTuple):
    """How a kernel's threads lie across the columns. For a kernel of rows, both numbers are 1."""

    threads_across: int  # How many neighbouring lanes work on different columns.
    per_thread: int  # How many columns each thread works on.

    @classmethod
    def of(cls, config: KernelConfig) -> "Columns":
        return cls(threads_across=config.threads_across, per_thread=config.columns_per_thread)

    def repeat(self, value: Value) -> Value | tuple[Value, ...]:
        """Return a tuple with `value` for each of a thread's columns, or `value` if it has one."""
        return (value,) * self.per_thread if self.per_thread > 1 else value

    def each(self, function: Function) -> Function:
        """Return the function that applies `function` to each column's share of its arguments."""
        return zipped(function) if self.per_thread > 1 else function

    def collect(self, function: Function) -> Function:
        """Return `f(*args)`, which gives `function(column, *args)` for each column."""
        return unroll(function, self.per_thread) if self.per_thread > 1 else with_index(function, 0)

    @property
    def getter(self) -> Function:
        """The device function `of_column(values, column)`, which picks one column's value."""
        return choose if self.per_thread > 1 else _of_only_column


ONE_ROW = Columns(threads_across=1, per_thread=1)


@device
def _of_only_column(value: Value, column: int) -> Value:
    return value

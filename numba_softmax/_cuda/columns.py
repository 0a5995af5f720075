"""Threads that work on several rows side by side, as the strided kernel's do.

A thread with one row has one state, one `row` of options and one set of row stats. A thread with
several columns has a tuple of each. `Columns` hides that difference from the code that both use.
"""

from typing import NamedTuple, TypeVar

from .._operations.interface import Function
from .._plan.config import KernelConfig
from .arch import choose, device, unroll, with_index, zipped

Value = TypeVar("Value")


class Columns(NamedTuple):
    threads_across: int  # Neighbouring threads with different columns.
    per_thread: int

    @classmethod
    def of(cls, config: KernelConfig) -> "Columns":
        return cls(config.threads_across, config.columns_per_thread)

    def repeat(self, value: Value) -> Value | tuple[Value, ...]:
        """Return the same value for each column."""
        return (value,) * self.per_thread if self.per_thread > 1 else value

    def each(self, function: Function) -> Function:
        """Return `function` for arguments and a result that have a value for each column."""
        return zipped(function) if self.per_thread > 1 else function

    def collect(self, function: Function) -> Function:
        """Return `f(*args)`, which gives `function(column, *args)` for each column."""
        return unroll(function, self.per_thread) if self.per_thread > 1 else with_index(function, 0)

    @property
    def getter(self) -> Function:
        """`of_column(values, column)`, which picks one column's value."""
        return choose if self.per_thread > 1 else _of_only_column


ONE_ROW = Columns(threads_across=1, per_thread=1)


@device
def _of_only_column(value: Value, column: int) -> Value:
    return value

"""The row outputs of a row whose target is `ignore_index`, or is not one of the classes."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from .._operations.interface import Element, Math, OptionValues, Real, RowOutput, RowStats


@cache
def target_checker(math: Math) -> Callable[[Real, OptionValues, Real], Real]:
    """Return `if_counted(value, row, if_out_of_range)`.

    It gives `value` if the row's target is one of the classes, 0 if the target is `ignore_index`,
    and otherwise `if_out_of_range`. The host cannot check targets that are on a GPU.
    """
    zero = math.real(0)

    def if_counted(value: Real, row: OptionValues, if_out_of_range: Real) -> Real:
        if row.targets == row.ignore_index:
            return zero
        return value if 0 <= row.targets < row.classes else if_out_of_range

    return math.jit(if_counted)


def counted_stat(math: Math, stats_type: type[NamedTuple], field: str) -> RowOutput:
    """Return a row output that gives one field of the row stats, through `if_counted`."""
    if_counted = target_checker(math)
    k = stats_type._fields.index(field)
    nan = math.real(np.nan)

    def output(stats: RowStats, target: Element, row: OptionValues) -> Real:
        return if_counted(stats[k], row, nan)

    return math.jit(output)

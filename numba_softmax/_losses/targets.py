"""What becomes of a row whose target is ignored, or out of range."""

from functools import cache
from typing import NamedTuple

import numpy as np

from .._operations.interface import Element, Function, Math, OptionValues, Real, RowStats


@cache
def target_checker(math: Math) -> Function:
    """Return `if_counted(value, row, if_out_of_range)`, which gives 0 for an ignored row."""
    zero = math.real(0)

    def if_counted(value: Real, row: OptionValues, if_out_of_range: Real) -> Real:
        if row.targets == row.ignore_index:
            return zero
        return value if 0 <= row.targets < row.classes else if_out_of_range

    return math.jit(if_counted)


def counted_stat(math: Math, stats_type: type[NamedTuple], field: str) -> Function:
    """Return the row output that is one field of the row stats."""
    if_counted = target_checker(math)
    k = stats_type._fields.index(field)
    nan = math.real(np.nan)

    def output(stats: RowStats, target: Element, row: OptionValues) -> Real:
        return if_counted(stats[k], row, nan)

    return math.jit(output)

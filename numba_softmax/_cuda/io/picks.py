"""Storing the `k` results that a search picks from a row. The row's first thread does it."""

from typing import Any

import numpy as np

from ..._operations.interface import Function, Real, RowStats
from ..._plan.config import KernelConfig, Params
from ..arch import device, writer
from ..operation import operation_for
from .view import RowView, element_addresser


def picker(config: KernelConfig) -> Function:
    """Return the `pick` of a `Sweeper`. The logit has to wait for the row stats."""
    address = element_addresser(config, config.operation.operands.index("picked_indices"))
    write = writer("global", "int64", 1, "int64", config.capability)

    @device
    def pick(data: Any, place: int, logit: Real, index: int) -> None:
        view = data.view
        if (view.thread == 0) & (view.begin == 0):
            data.picked[place] = logit
            write(address(data.params, view, place, 0), True, (np.int64(index),))

    return pick


def picks_storer(config: KernelConfig) -> Function:
    """Return `store(params, view, stats, picked)`."""
    out_index = config.operation.out_index
    result = operation_for(config).row_outputs["out"]
    address = element_addresser(config, out_index)
    write = writer("global", config.dtypes[out_index], 1, config.acc_dtype, config.capability)

    @device
    def store(params: Params, view: RowView, stats: RowStats, picked: Any) -> None:
        if (view.thread == 0) & (view.begin == 0):
            for place in range(int(view.options.k)):
                value = result(stats, (picked[place],), view.options)
                write(address(params, view, place, 0), True, (value,))

    return store

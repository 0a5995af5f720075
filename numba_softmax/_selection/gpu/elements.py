"""Accessing single elements of a row by index: loading a logit, and storing a pick."""

from collections.abc import Callable

import numpy as np

from ..._cuda.arch import device, reader, writer
from ..._cuda.io.element_options import entries_reader
from ..._cuda.io.view import RowView, element_addresser
from ..._cuda.operation import operation_for
from ..._operations.interface import Real
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES


def logit_loader(config: KernelConfig) -> Callable[[Params, RowView, int, bool], Real]:
    """Return `load(params, view, index, is_active)`, which applies the options such as `bias`.

    If `is_active` is false, it loads nothing and gives NaN.
    """
    address = element_addresser(config, 0)
    read = reader("global", config.dtypes[0], 1, config.acc_dtype, np.nan)
    prepare = operation_for(config).prepare
    if prepare is None:
        return device(
            lambda params, view, i, is_active: read(address(params, view, i, 0), is_active)[0]
        )
    prepare_function = prepare.function
    read_entries = entries_reader(config, prepare, 1)
    nan = DTYPES[config.acc_dtype].type(np.nan)

    @device
    def load(params: Params, view: RowView, index: int, is_active: bool) -> Real:
        x = read(address(params, view, index, 0), is_active)[0]
        entry = read_entries(params, view, index, 0, is_active)[0]
        logit = prepare_function(x, True, entry, view.options)[0]
        return logit if is_active else nan

    return load


def pick_storer(config: KernelConfig) -> Callable[[Params, RowView, int, Real, int], None]:
    """Return `store(params, view, position, value, index)`, for one result of `softmax_top_k`."""
    operands = config.operation.operands
    out = config.operation.out_index
    value_address = element_addresser(config, out)
    index_address = element_addresser(config, operands.index("picked_indices"))
    write_value = writer("global", config.dtypes[out], 1, config.acc_dtype, config.capability)
    write_index = writer("global", "int64", 1, "int64", config.capability)

    @device
    def store(params: Params, view: RowView, position: int, value: Real, index: int) -> None:
        write_value(value_address(params, view, position, 0), True, (value,))
        write_index(index_address(params, view, position, 0), True, (np.int64(index),))

    return store

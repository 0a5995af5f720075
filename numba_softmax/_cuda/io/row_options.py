"""Reading the options that have one value for a whole row, such as a temperature or a target.

They become a named tuple, which a view holds as `options` and an operation takes as `row`.
"""

from typing import Protocol

from ..._operations.interface import Function, OptionValues, Real
from ..._options.table import is_in_float64
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import device, reader, records, unroll
from .indexing import Origins


class RowOptionsReader(Protocol):
    def __call__(self, params: Params, origins: Origins, has_row: bool, /) -> OptionValues:
        """Return the options of the row at `origins`. Without `has_row`, no memory is read.

        A thread with several columns gets a tuple, with the options of each column.
        """


def row_options_reader(config: KernelConfig) -> RowOptionsReader:
    fields = {name: _field_reader(config, name) for name in config.operation.fusion.row_fields}
    read_columns = records(fields, config.columns_per_thread)
    if config.columns_per_thread > 1:
        return read_columns

    @device
    def read(params: Params, origins: Origins, has_row: bool) -> OptionValues:
        return read_columns(params, origins, has_row)[0]

    return read


def _field_reader(config: KernelConfig, name: str) -> Function:
    """Return the function that reads one option.

    It gives one value if the option is a number, and a value for each column if it is an array.
    """
    operation = config.operation
    dtype = "float64" if is_in_float64(name) else config.acc_dtype
    if name == "classes":  # No caller passes this one. It is the number of elements in a row.
        return device(lambda params, origins, has_row: params.length)
    if name in operation.fusion.scalars:
        k = operation.fusion.scalars.index(name)
        convert = DTYPES[dtype].type
        return device(lambda params, origins, has_row: convert(params.scalars[k]))

    operand = operation.operands.index(name)
    read = reader("global", config.dtypes[operand], 1, dtype)

    @device
    def read_column(column: int, params: Params, origins: Origins, has_row: bool) -> Real:
        return read(origins[operand] + column * params.kept.strides[operand][0], has_row)[0]

    return unroll(read_column, config.columns_per_thread)

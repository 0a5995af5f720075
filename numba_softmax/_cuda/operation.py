"""The maths of a kernel's operation, which `_operations/` defines, as device functions."""

from .._operations.interface import RowOp
from .._plan.config import KernelConfig
from .._support.dtypes import SIZES
from .arch import MATH, MATH_FOR_HALVES


def operation_for(config: KernelConfig) -> RowOp:
    """Return the operation's functions in the kernel's accumulator type.

    If all the outputs are rounded to 16-bit floats, a quicker and less exact `log1p` serves.
    """
    operation = config.operation
    gives_halves = all(SIZES[config.dtypes[k]] == 2 for k in operation.output_indices)
    if gives_halves and config.acc_dtype == "float32":
        return operation.row_op(MATH_FOR_HALVES)
    return operation.row_op(MATH[config.acc_dtype])


def padding_for(config: KernelConfig, operand: int) -> float:
    """Return the number that stands in for an input past the end of a row, such as -inf."""
    return config.operation.padding(MATH[config.acc_dtype])[operand]

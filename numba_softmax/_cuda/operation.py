"""A kernel's operation, as device functions."""

from .._operations.interface import RowOp
from .._plan.config import KernelConfig
from .._support.dtypes import SIZES
from .arch import MATH, MATH_FOR_HALVES


def operation_for(config: KernelConfig) -> RowOp:
    operation = config.operation
    gives_halves = all(SIZES[config.dtypes[k]] == 2 for k in operation.output_indices)
    is_rounded = gives_halves and config.acc_dtype == "float32"
    return operation.row_op(MATH_FOR_HALVES if is_rounded else MATH[config.acc_dtype])


def padding_for(config: KernelConfig, operand: int) -> float:
    """Return what stands in for an input past the end of a row."""
    return config.operation.padding(MATH[config.acc_dtype])[operand]

"""A kernel's operation, as device functions."""

from .._operations.interface import RowOp
from .._plan.config import KernelConfig
from .arch import MATH


def operation_for(config: KernelConfig) -> RowOp:
    return config.operation.row_op(MATH[config.acc_dtype])


def padding_for(config: KernelConfig, operand: int) -> float:
    """Return what stands in for an input past the end of a row."""
    return config.operation.padding(MATH[config.acc_dtype])[operand]

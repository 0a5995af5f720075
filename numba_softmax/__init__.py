"""Softmax and its family at memory speed, as `numba.cuda` kernels."""

from ._api import (
    cross_entropy,
    explain,
    log_softmax,
    log_softmax_backward,
    logsumexp,
    softmax,
    softmax_backward,
)
from ._plan import KERNELS

__all__ = [
    "KERNELS",
    "cross_entropy",
    "explain",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "softmax",
    "softmax_backward",
]

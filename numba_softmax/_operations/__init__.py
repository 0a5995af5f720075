"""The maths of each operation, written once for the GPU, the simulator and the CPU."""

import math

from . import logarithms, loss, pieces, softmax, sums
from .fusion import PLAIN, Fusion
from .steps import Function, Hook, Maths, Operation, Real, Reduction, Row, Steps, Summary

__all__ = [
    "OPERATIONS",
    "PLAIN",
    "Function",
    "Fusion",
    "Hook",
    "Maths",
    "Real",
    "Reduction",
    "Row",
    "Steps",
    "Summary",
]

_X, _DY_Y, _BOTTOM = ("x",), ("dy", "y"), -math.inf
OPERATIONS = {
    "softmax": Operation(_X, softmax.softmax, _BOTTOM),
    "log_softmax": Operation(_X, logarithms.log_softmax, _BOTTOM),
    "logsumexp": Operation(_X, logarithms.logsumexp, _BOTTOM, True, "b", wide=True),
    "cross_entropy": Operation(_X, loss.cross_entropy, _BOTTOM, True, "label_smoothing", wide=True),
    "sum": Operation(_X, sums.total, 0.0, True),
    "mean": Operation(("x", "counted"), sums.mean, 0.0, True, wide=True),
    "softmax_backward": Operation(_DY_Y, sums.softmax_backward, 0.0),
    "log_softmax_backward": Operation(_DY_Y, sums.log_softmax_backward, 0.0),
    "logsumexp_backward": Operation(_X, softmax.logsumexp_backward, _BOTTOM, False, "b"),
    "logsumexp_bias_gradient": Operation(_X, softmax.logsumexp_bias_gradient, _BOTTOM, False, "b"),
    "cross_entropy_backward": Operation(_X, loss.cross_entropy_backward, _BOTTOM),
}
for _whole in list(OPERATIONS.items()):
    OPERATIONS |= pieces.parts_of(*_whole)

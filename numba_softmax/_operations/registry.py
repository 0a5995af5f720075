"""Every operation, by name. The core's are listed here, and each add-on registers its own."""

from collections.abc import Mapping
from math import inf

from . import softmax, sums
from .interface import Operation

OPERATIONS: dict[str, Operation] = {}
# The package's own entries. A user's program may add to OPERATIONS, but never to this dict.
BUILT_IN: dict[str, Operation] = {}


def register(operations: Mapping[str, Operation]) -> None:
    """Add operations that are defined in this package, so that the disk cache keeps their code."""
    OPERATIONS.update(operations)
    BUILT_IN.update(operations)


register(
    {
        "softmax": Operation(("x",), softmax.softmax, padding=-inf),
        "log_softmax": Operation(("x",), softmax.log_softmax, padding=-inf),
        "logsumexp": Operation(("x",), softmax.logsumexp, padding=-inf),
        "sum": Operation(("x",), sums.row_sum, padding=0.0),
        "mean": Operation(("x", "target_weight"), sums.weighted_mean, padding=0.0),
        "times_upstream": Operation(("x",), sums.times_upstream, padding=0.0),
        "softmax_backward": Operation(("dy", "y"), sums.softmax_backward, padding=0.0),
        "log_softmax_backward": Operation(("dy", "y"), sums.log_softmax_backward, padding=0.0),
        "logsumexp_backward": Operation(("x",), softmax.logsumexp_backward, padding=-inf),
        "logsumexp_bias_gradient": Operation(("x",), softmax.logsumexp_bias_gradient, padding=-inf),
    }
)

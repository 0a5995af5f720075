"""The functions for JAX, under all its transforms, on the GPU and the CPU.

The arguments are those of `numba_softmax`'s functions. `scale`, `softcap`, `label_smoothing` and
`z_loss` may also be traced. The logits, `bias`, `sinks`, `temperature`, `b` and probabilities as
targets have derivatives.
"""

from ._losses import cross_entropy, entropy, js_divergence, kl_divergence, log_prob
from ._sample import sample, softmax_top_k
from ._softmax import (
    log_softmax,
    logsumexp,
    segment_log_softmax,
    segment_logsumexp,
    segment_softmax,
    softmax,
)

__all__ = [
    "cross_entropy",
    "entropy",
    "js_divergence",
    "kl_divergence",
    "log_prob",
    "log_softmax",
    "logsumexp",
    "sample",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "softmax",
    "softmax_top_k",
]

"""The functions for PyTorch, with derivatives, autocast, `torch.func` and `torch.compile`.

They compute where the tensor lives. Keyword options are those of `numba_softmax`'s functions. The
logits, `bias`, `sinks`, `temperature`, `b` and probabilities as targets get gradients; any other
operand that requires one is a TypeError.
"""

from ._causal_lm import causal_lm_loss
from ._linear import (
    linear_cross_entropy,
    linear_js_divergence,
    linear_kl_divergence,
    linear_log_prob,
)
from ._losses import (
    CrossEntropyLoss,
    cross_entropy,
    entropy,
    js_divergence,
    kl_divergence,
    log_prob,
)
from ._override import disable, enable
from ._sample import sample, softmax_top_k
from ._segments import segment_log_softmax, segment_logsumexp, segment_softmax
from ._softmax import log_softmax, logsumexp, softmax

__all__ = [
    "CrossEntropyLoss",
    "causal_lm_loss",
    "cross_entropy",
    "disable",
    "enable",
    "entropy",
    "js_divergence",
    "kl_divergence",
    "linear_cross_entropy",
    "linear_js_divergence",
    "linear_kl_divergence",
    "linear_log_prob",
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

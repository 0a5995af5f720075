"""The functions for PyTorch, with autograd. Install PyTorch yourself: the package does not.

>>> import torch
>>> import numba_softmax.torch as nt
>>> logits = torch.randn(8, 1000, requires_grad=True)
>>> nt.cross_entropy(logits, torch.arange(8)).backward()

They differ from the functions of `numba_softmax` in these ways:

- The axis is called `dim`.
- There is no `out`, `kernel`, `device` or `stream`. A function computes where its tensor is, so a
  CPU tensor stays on the CPU.
- They have derivatives with respect to the logits, `bias`, `sinks`, `b`, a `temperature` that is a
  tensor, and targets that are probabilities. Any other option that requires a gradient raises a
  TypeError. The `linear_` functions have only the first derivatives of their layers.
- They work under `torch.compile(fullgraph=True)`, `torch.export` and `torch.func`. Import this
  module before you load an exported program.
- Under autocast, the result is float32 wherever PyTorch's own would be.

The manual's page :doc:`/docs/torch` has the rules for derivatives and memory. The page
:doc:`/docs/torch_distributed` has those for FSDP2, DTensors and split vocabularies.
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

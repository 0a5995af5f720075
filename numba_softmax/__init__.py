"""Softmax and its family at memory speed, as `numba.cuda` kernels."""

from ._api.backward import log_softmax_backward, softmax_backward
from ._api.explain import GPUS, explain, has_gpu
from ._api.precompile import placeholder, precompile
from ._api.softmax import log_softmax, logsumexp, softmax
from ._losses.api import (
    cross_entropy,
    cross_entropy_and_gradient,
    entropy,
    js_divergence,
    kl_divergence,
    log_prob,
)
from ._problem.request import KERNELS
from ._ragged.api import groups_of, segment_log_softmax, segment_logsumexp, segment_softmax
from ._selection.api import sample, softmax_top_k

__version__ = "0.3.0"

__all__ = [
    "GPUS",
    "KERNELS",
    "cross_entropy",
    "cross_entropy_and_gradient",
    "entropy",
    "explain",
    "groups_of",
    "has_gpu",
    "js_divergence",
    "kl_divergence",
    "log_prob",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "placeholder",
    "precompile",
    "sample",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "softmax",
    "softmax_backward",
    "softmax_top_k",
]

"""Softmax and its family at memory speed, as `numba.cuda` kernels."""

from ._api.backward import log_softmax_backward, softmax_backward
from ._api.divergences import js_divergence, kl_divergence
from ._api.entropy import entropy, log_prob
from ._api.explain import GPUS, explain, has_gpu
from ._api.groups import groups_of
from ._api.loss import cross_entropy, cross_entropy_and_gradient
from ._api.precompile import placeholder, precompile
from ._api.sample import sample, softmax_top_k
from ._api.segments import segment_log_softmax, segment_logsumexp, segment_softmax
from ._api.softmax import log_softmax, logsumexp, softmax
from ._problem.request import KERNELS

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

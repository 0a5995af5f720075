"""Softmax and its family at memory speed, as pure-Python `numba.cuda` kernels.

The functions take NumPy arrays, and PyTorch, CuPy, JAX and Numba arrays. They run on an NVIDIA GPU
or on the CPU. The examples in all the docstrings assume these two imports:

>>> import numpy as np
>>> import numba_softmax as ns
>>> ns.softmax(np.array([1.0, 2.0, 3.0])).round(3)
array([0.09 , 0.245, 0.665])

Start with `help(ns.softmax)`, which describes the arguments that most of the functions share.

Functions
---------
softmax, log_softmax, logsumexp
    Turn scores into probabilities, or into their logarithms.
softmax_backward, log_softmax_backward
    The gradients of the first two.
cross_entropy, cross_entropy_and_gradient, log_prob
    Losses and log-probabilities, for a target in each row.
entropy, kl_divergence, js_divergence
    Measure one softmax, or compare two.
sample, softmax_top_k
    Draw an index from each row, or find its most likely few.
segment_softmax, segment_log_softmax, segment_logsumexp, groups_of
    Work within groups of different sizes.
explain, placeholder, precompile, has_gpu, KERNELS, GPUS
    See how a call would run, and compile for it ahead of time.

Modules
-------
Each of these is imported by its own name, as in `from numba_softmax import testing`.

special
    Replacements for the three functions of `scipy.special`.
torch, jax, dask
    The functions for those libraries, with derivatives in PyTorch and JAX.
testing
    Check a result, or a kernel of your own.
bench
    Time a function, alone or beside other libraries.
device
    Softmax and reductions to call inside your own CUDA kernel.
ladder
    Eight small softmax kernels to learn from and to copy.

All other modules and names are private.
"""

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

__version__ = "0.4.0"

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

"""`python -m tests.api.on_a_small_stack DTYPE [NAME ...]` makes the named calls, or all of them.

They run in a thread with a stack of 128 KiB, and the pool's threads get stacks of that size too.
An overflow is a crash, so `test_small_stacks.py` runs this in a process of its own.
"""

import faulthandler
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import numba_softmax as ns

STACK_BYTES = 128 * 1024
ROWS = 8
LENGTHS = (100, 9000, 40000)  # Selections rank the first, bisect the second, and scan the third.
FILTERS = {"top_k": 50, "top_p": 0.9, "min_p": 0.001}


def calls(dtype, length):
    """Return the calls by name. A name starts with that of the function."""
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, ROWS, length)).astype(dtype)
    p = np.exp(y) / np.exp(y).sum(-1, keepdims=True)
    targets, offsets = np.arange(ROWS), [0, 3, 3, length]
    columns, ids = np.ascontiguousarray(x.T), rng.integers(5, size=length)
    logits = {"softcap": 5.0, "temperature": 0.7, "where": y > -2}
    attention = {**logits, "scale": 0.5, "bias": y, "causal": True, "sinks": 0.5}
    loss = {**logits, "weight": p[0], "label_smoothing": 0.1, "z_loss": 0.01}
    return {
        "softmax": partial(ns.softmax, x),
        "softmax of columns": partial(ns.softmax, columns, 0),
        "softmax of one row in parts": partial(ns.softmax, x, None),
        "softmax with top_p": partial(ns.softmax, x, top_p=0.9),
        "log_softmax with filters": partial(ns.log_softmax, x, **logits, **FILTERS),
        "logsumexp": partial(ns.logsumexp, x, **attention),
        "softmax_backward": partial(ns.softmax_backward, x, p),
        "log_softmax_backward": partial(ns.log_softmax_backward, x, np.log(p)),
        "cross_entropy of probabilities": partial(ns.cross_entropy, x, p),
        "cross_entropy_and_gradient": partial(ns.cross_entropy_and_gradient, x, targets, **loss),
        "entropy": partial(ns.entropy, x),
        "log_prob": partial(ns.log_prob, x, targets, return_entropy=True),
        "kl_divergence": partial(ns.kl_divergence, x, y),
        "js_divergence": partial(ns.js_divergence, x, y, **logits),
        "sample": partial(ns.sample, x, 0.3, return_log_prob=True, **logits, **FILTERS),
        "softmax_top_k": partial(ns.softmax_top_k, x, 20, **attention),
        "segment_softmax": partial(ns.segment_softmax, x, offsets, 1),
        "segment_log_softmax": partial(ns.segment_log_softmax, columns, offsets, temperature=0.7),
        "segment_logsumexp": lambda **on: ns.segment_logsumexp(columns, ns.groups_of(ids), **on),
    }


def results(dtype, names):
    cases = [calls(dtype, length) for length in LENGTHS]
    return [each[name](device="cpu") for each in cases for name in names or each]


if __name__ == "__main__":
    faulthandler.enable()
    dtype, *names = sys.argv[1:]
    threading.stack_size(STACK_BYTES)
    with ThreadPoolExecutor(1) as thread:  # It goes first, so it compiles or loads all the code.
        on_a_small_stack = thread.submit(results, dtype, names).result()
    np.testing.assert_equal(on_a_small_stack, results(dtype, names))
    print("compiled" if "numba" in sys.modules else "loaded")

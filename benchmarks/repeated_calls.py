"""Calls that are mostly Python's time, or the time of copies, and PyTorch's way to do each.

Only public names are used, so that `--baseline` can time them in an earlier version.
"""

from functools import lru_cache, partial

import numpy as np
import torch

import numba_softmax as ns
from numba_softmax import torch as nt
from numba_softmax.bench._timers import by_the_clock

F = torch.nn.functional


def on_the_gpu():
    """Return each call on 8 x 128 float32, with PyTorch's."""
    x, targets = torch.randn(8, 128, device="cuda"), torch.randint(128, (8,), device="cuda")
    out, where, uniform = torch.empty_like(x), x > -1, torch.rand(8, device="cuda")
    hidden = ~where
    softmax = partial(torch.softmax, x, -1)
    return {
        "`ns.softmax`": (partial(ns.softmax, x, -1), softmax),
        "with `out`": (partial(ns.softmax, x, -1, out=out), softmax),
        "with `temperature=0.7`": (
            partial(ns.softmax, x, -1, temperature=0.7),
            lambda: torch.softmax(x / 0.7, -1),
        ),
        "with `where`": (
            partial(ns.softmax, x, -1, where=where),
            lambda: torch.softmax(x.masked_fill(hidden, -torch.inf), -1),
        ),
        "on axis 0": (partial(ns.softmax, x, 0), partial(torch.softmax, x, 0)),
        "`ns.logsumexp`": (partial(ns.logsumexp, x, -1), partial(torch.logsumexp, x, -1)),
        "`ns.cross_entropy`": (
            partial(ns.cross_entropy, x, targets),
            partial(F.cross_entropy, x, targets),
        ),
        "`ns.sample`": (partial(ns.sample, x, uniform), lambda: torch.multinomial(softmax(), 1)),
        "`nt.softmax`": (partial(nt.softmax, x, -1), softmax),
        "`nt.cross_entropy`": (
            partial(nt.cross_entropy, x, targets),
            partial(F.cross_entropy, x, targets),
        ),
    }


def gpu_timer(label, is_ours=True):
    call = on_the_gpu()[label][not is_ours]
    return by_the_clock(call, wait=lambda _: torch.cuda.synchronize(), calls=500)


def on_the_cpu():
    x, targets = np.zeros((8, 128), np.float32), np.arange(8)
    return {
        "`ns.softmax` of 10 elements": partial(ns.softmax, x[0, :10]),
        "of 8 x 128": partial(ns.softmax, x),
        "with `out`": partial(ns.softmax, x, out=x.copy()),
        "with `temperature=0.7`": partial(ns.softmax, x, temperature=0.7),
        "of a list": partial(ns.softmax, [1.0, 2.0, 3.0]),
        "`ns.cross_entropy`": partial(ns.cross_entropy, x, targets),
        "`nt.softmax`": partial(nt.softmax, torch.from_numpy(x), -1),
    }


def cpu_timer(label):
    return by_the_clock(on_the_cpu()[label], calls=2000)


@lru_cache(1)  # Our timer and PyTorch's share the array.
def trips(kibibytes):
    """Return each call on a NumPy array with rows of 1024 float32, with PyTorch's round trip."""
    x = 3 * np.random.default_rng(0).standard_normal((kibibytes // 4, 1024), np.float32)
    where = x > -3

    def to_gpu(array):
        return torch.from_numpy(array).cuda()

    return {
        "softmax": (partial(ns.softmax, x), lambda: to_gpu(x).softmax(-1)),
        "logsumexp": (partial(ns.logsumexp, x), lambda: to_gpu(x).logsumexp(-1)),
        "on axis 0": (partial(ns.softmax, x, 0), lambda: to_gpu(x).softmax(0)),
        "with `where`": (
            partial(ns.softmax, x, where=where),
            lambda: to_gpu(x).where(to_gpu(where), -torch.inf).softmax(-1),
        ),
    }


def trip_timer(label, kibibytes, is_ours=True):
    # Once glibc has freed a block this large, it reuses smaller ones in place of mapping new pages.
    # Otherwise what ran before would decide which library's results pay for page faults.
    np.empty(31 * 2**20, np.uint8)
    ours, in_torch = trips(kibibytes)[label]
    calls = [lambda: in_torch().cpu().numpy(), partial(ours, device="cuda")]
    if is_ours:
        np.testing.assert_allclose(calls[1](), calls[0](), rtol=2e-5, atol=1e-30)
    return by_the_clock(calls[is_ours])

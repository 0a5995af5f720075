"""The cost of a call through each library's door, and the sizes at which our kernels start to pay.

python -m benchmarks.calls
"""

import os
import statistics
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import torch

import numba_softmax as ns
from numba_softmax import torch as nt
from numba_softmax._cuda.arch import cuda
from numba_softmax._plan import table

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
F = torch.nn.functional
ROUNDS = 15


@contextmanager
def enabled():
    nt.enable()
    try:
        yield
    finally:
        nt.disable()


def compare(label, ours, theirs, *, calls=200, context=nullcontext, wait=None):
    """Print two calls' wall times: medians of rounds that alternate, each ending on an idle GPU."""

    def seconds(call):
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result) if wait else torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    rounds = []
    for _ in range(1 + ROUNDS):
        with context():
            first = seconds(ours)
        rounds.append((first, seconds(theirs)))
    a, b = (statistics.median(each) for each in zip(*rounds[1:], strict=True))
    print(f"{label}: {a * 1e6:.1f} us against {b * 1e6:.1f} us, {a / b:.2f} x", flush=True)


def both_passes(function, x, *arguments):
    leaf = x.detach().requires_grad_()
    upstream = torch.ones_like(function(leaf, *arguments))
    return lambda: torch.autograd.grad(function(leaf, *arguments), leaf, upstream)


def small_calls():
    x, targets = torch.randn(8, 128, device="cuda"), torch.randint(128, (8,), device="cuda")
    out, in_numba = torch.empty_like(x), cuda.to_device(x.cpu().numpy())
    softmax, loss = partial(torch.softmax, x, -1), partial(F.cross_entropy, x, targets)
    compare("ns.softmax", partial(ns.softmax, x), softmax)
    compare("ns.softmax, out=", partial(ns.softmax, x, out=out), softmax)
    compare("nt.softmax", partial(nt.softmax, x, -1), softmax)
    compare("ns.cross_entropy", partial(ns.cross_entropy, x, targets), loss)
    compare("nt.cross_entropy", partial(nt.cross_entropy, x, targets), loss)
    compare("Numba array against tensor", partial(ns.softmax, in_numba), partial(ns.softmax, x))
    softmax, loss = both_passes(torch.softmax, x, -1), both_passes(F.cross_entropy, x, targets)
    compare("nt.softmax, both passes", both_passes(nt.softmax, x, -1), softmax)
    compare("nt.cross_entropy, both passes", both_passes(nt.cross_entropy, x, targets), loss)
    compare("enabled, both passes, passed on to PyTorch", softmax, softmax, context=enabled)
    with mock.patch.object(table, "MIN_LENGTH_TO_OVERRIDE", 0):
        compare("enabled, both passes, on our kernels", softmax, softmax, context=enabled)


@mock.patch.object(table, "MIN_LENGTH_TO_OVERRIDE", 0)
def where_enabling_pays():
    shapes = [(2**power // 2048, 2048) for power in (20, 22, 23, 24, 26)]
    shapes += [(4, 16, 2**power // 64) for power in (22, 24)]
    for shape in (*shapes, (4, 2**14), (4, 2**16), (4, 2**18)):
        call = partial(torch.softmax, torch.randn(shape, device="cuda").bfloat16(), 1)
        compare(f"enabled, bf16 {shape}", call, call, calls=50, context=enabled)


def in_jax():
    import jax

    from numba_softmax import jax as nj

    def gradient(softmax):
        return jax.jit(lambda x, dy: jax.vjp(softmax, x)[1](dy)[0])

    for shape, calls in (((8, 128), 200), ((2670, 50257), 20)):
        x, dy = (jax.random.normal(jax.random.key(seed), shape) for seed in (0, 1))
        contests = {
            "jit": [partial(jax.jit(each.softmax), x) for each in (nj, jax.nn)],
            "jit, both passes": [partial(gradient(each.softmax), x, dy) for each in (nj, jax.nn)],
        }
        for label, (ours, theirs) in contests.items():
            expected = theirs()
            assert abs(ours() - expected).max() <= 1e-5 * abs(expected).max()
            compare(f"JAX {label}, {shape}", ours, theirs, calls=calls, wait=jax.block_until_ready)


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    small_calls()
    in_jax()
    where_enabling_pays()

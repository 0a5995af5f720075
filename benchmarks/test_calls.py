"""The cost of a call through each library's door, and what else lies around the kernels."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import pytest

import numba_softmax as ns
from numba_softmax._inspect.plan import ExplainedPlan
from numba_softmax._plan import plan_for
from numba_softmax.bench._timers import by_the_clock

from .cases import F16, F32, Case
from .machines import needs_gpu

pytestmark = needs_gpu
torch = pytest.importorskip("torch")

from numba_softmax import torch as nt  # noqa: E402
from numba_softmax.torch import _override  # noqa: E402

from .buffers import Buffers, our_timer  # noqa: E402

F = torch.nn.functional
ROUNDS = 15


@contextmanager
def enabled(min_length=_override.MIN_LENGTH_TO_OVERRIDE):
    with mock.patch.object(_override, "MIN_LENGTH_TO_OVERRIDE", min_length):
        nt.enable()
        try:
            yield
        finally:
            nt.disable()


def inside(context, timer):
    def seconds():
        with context():
            return timer()

    return seconds


@pytest.fixture
def beside(race, publish):
    """Return a function that times two queues of calls by the clock, each up to an idle GPU."""

    def compare(name, label, ours, theirs, context=nullcontext, wait=None, calls=200):
        clock = partial(
            by_the_clock, wait=wait or (lambda _: torch.cuda.synchronize()), calls=calls
        )
        with context():
            our_clock = clock(ours)
        a, b = race({"ours": inside(context, our_clock), "theirs": clock(theirs)}, ROUNDS).values()
        cells = {"Call": label, "µs": 1e6 * a, "Theirs, µs": 1e6 * b, "Ratio": a / b}
        publish(name, cells, torch.cuda.get_device_name())

    return compare


def both_passes(function, x, *arguments):
    leaf = x.detach().requires_grad_()
    upstream = torch.ones_like(function(leaf, *arguments))
    return lambda: torch.autograd.grad(function(leaf, *arguments), leaf, upstream)


def of_softmax(ours, *context):
    return lambda x, _: (both_passes(ours, x, -1), both_passes(torch.softmax, x, -1), *context)


def of_loss(x, targets):
    return both_passes(nt.cross_entropy, x, targets), both_passes(F.cross_entropy, x, targets)


def of_routing(x, targets):
    def in_torch(x):
        weights = x.softmax(-1).topk(8).values
        return weights / weights.sum(-1, keepdim=True)

    ours = both_passes(lambda x: nt.softmax_top_k(x, 8, renormalize=True)[0], x)
    return ours, both_passes(in_torch, x)


def of_numba_array(x, targets):
    from numba_softmax.device import cuda

    return partial(ns.softmax, cuda.to_device(x.cpu().numpy())), partial(ns.softmax, x)


SMALL_CALLS = {
    "`nt.softmax`, both passes": of_softmax(nt.softmax),
    "`nt.cross_entropy`, both passes": of_loss,
    "`nt.softmax_top_k`, both passes": of_routing,
    "`torch.softmax` after `nt.enable()`, both passes, passed on to PyTorch": of_softmax(
        torch.softmax, enabled
    ),
    "the same, forced onto our kernels": of_softmax(torch.softmax, partial(enabled, 0)),
    "`ns.softmax` on a Numba array, against a tensor": of_numba_array,
}


@pytest.mark.parametrize("label", SMALL_CALLS)
def test_a_small_call(beside, label):
    x, targets = torch.randn(8, 128, device="cuda"), torch.randint(128, (8,), device="cuda")
    beside("calls", label, *SMALL_CALLS[label](x, targets))


@pytest.mark.parametrize("passes", ["", ", both passes"])
@pytest.mark.parametrize("shape", [(8, 128), (2670, 50257)], ids=str)
def test_under_jit(beside, shape, passes):
    jax = pytest.importorskip("jax")
    from numba_softmax import jax as nj

    def job(softmax):
        return jax.jit(lambda x, dy: jax.vjp(softmax, x)[1](dy)[0] if passes else softmax(x))

    x, dy = (jax.random.normal(jax.random.key(seed), shape) for seed in (0, 1))
    ours, theirs = (partial(job(each.softmax), x, dy) for each in (nj, jax.nn))
    assert abs(ours() - theirs()).max() <= 1e-5 * abs(theirs()).max()
    name, calls = ("calls", 200) if x.size < 10**6 else ("JAX", 20)
    beside(
        name,
        f"`nj.softmax` under `jit`{passes}",
        ours,
        theirs,
        wait=jax.block_until_ready,
        calls=calls,
    )


@pytest.mark.parametrize(
    "shape", [(2048, 2048), (4096, 2048), (4, 2**14), (4, 2**16), (4, 2**18)], ids=str
)
def test_where_enabling_pays(beside, shape):
    call = partial(torch.softmax, torch.randn(shape, device="cuda").bfloat16(), 1)
    beside("enable", f"bf16 {shape}", call, call, partial(enabled, 0), calls=50)


def with_pdl(answer, on):
    tiling = answer.choice._replace(pdl=on)
    return ExplainedPlan(
        answer._replace(plan=plan_for(answer.layout, answer.gpu, tiling), choice=tiling)
    )


DEPENDENT = [(F32, (32, 1024)), (F16, (4, 128, 2048)), (F32, (1, 151936)), (F32, (64, 128256))]


@pytest.mark.parametrize("case", [Case("", *each) for each in DEPENDENT], ids=str)
def test_dependent_launch(rig, race, publish, case):
    buffers = Buffers(case)
    answer = ns.explain(buffers.sets[0][0])._answer
    plans = {on: with_pdl(answer, on) for on in (True, False)}
    on, off = race({str(on): our_timer(rig, buffers, kernel=p) for on, p in plans.items()}).values()
    publish(
        "dependent launch",
        {"Case": str(case), "On, µs": 1e6 * on, "Off, µs": 1e6 * off},
        rig.device,
    )


FIRST_CALL = """
import time, torch, numba_softmax as ns, numba_softmax._cuda.launch
x = torch.zeros(64, 4096, device="cuda"); torch.cuda.synchronize()
start = time.perf_counter(); ns.softmax(x); torch.cuda.synchronize()
print(time.perf_counter() - start)
"""


def test_the_first_call_of_a_later_process(race, publish, tmp_path):
    environment = {**os.environ, "NUMBA_SOFTMAX_CACHE_DIR": str(tmp_path)}

    def seconds():
        return float(subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment))

    seconds()
    cells = {"Measure": "First call in a later process, from the disk cache"}
    cells["Time (ms)"] = 1e3 * race({"ours": seconds}, rounds=1)["ours"]
    publish("around a call", cells, torch.cuda.get_device_name())


def test_growth_in_memory(race, publish):
    x = torch.randn(2, 4096, device="cuda")

    def in_use():
        torch.cuda.synchronize()
        return resource.getrusage(
            resource.RUSAGE_SELF
        ).ru_maxrss * 1024, -torch.cuda.mem_get_info()[0]

    timer = by_the_clock(partial(ns.softmax, x), calls=10_000)
    with_scratch = by_the_clock(partial(ns.softmax, x, kernel="cooperative"), calls=10_000)
    timer(), with_scratch()
    before = in_use()
    race({"plain": timer, "with scratch": with_scratch}, rounds=5)
    host, gpu = (late - early for early, late in zip(before, in_use(), strict=True))
    cells = {"Measure": "Growth in memory over 100,000 calls"}
    cells |= {"On the host (bytes)": host, "On the GPU (bytes)": gpu}
    publish("around a call", cells, torch.cuda.get_device_name())

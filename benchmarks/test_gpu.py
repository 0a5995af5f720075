"""Device time of the public calls, beside the ceiling and every installed peer."""

import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import pytest

import numba_softmax as ns
from numba_softmax._cuda import presence

from .cases import FUSED, LADDER, OTHER_OPERATIONS, SOFTMAX, SWEEP

if presence.SIMULATED or presence.obstacle():
    pytest.skip("needs an NVIDIA GPU", allow_module_level=True)
torch = pytest.importorskip("torch", reason="the GPU benchmarks time with PyTorch's CUDA graphs")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

from . import peers, variants  # noqa: E402
from .contest import ROUNDS, Contest  # noqa: E402
from .formulas import options_of  # noqa: E402


class DeviceClock:
    """A timer for pytest-benchmark that moves only by the GPU time of our calls."""

    now = 0.0

    def __call__(self):
        return self.now


CLOCK = DeviceClock()


def warm_up(case):
    """Compile for a case, ours and the peers', so that the timing process finds it on disk."""
    x = torch.zeros(case.shape, dtype=getattr(torch, case.dtype), device="cuda")
    options = options_of(case)
    getattr(ns, case.operation)(*[x] * case.inputs, axis=case.axis, **options)
    for call in variants.of(case, x).values():
        call(x, x)
    for name in {"compile", "Liger"} & set(peers.INSTALLED):
        with suppress(Exception):  # The contest reports a refusal.
            peers.peer(name, case, options)(*[x] * (case.inputs + 1))
    torch.cuda.empty_cache()


@pytest.fixture(scope="module", autouse=True)
def compiled_on_every_core(request):
    cases = [
        item.callspec.params["case"]
        for item in request.session.items
        if item.module is request.module
    ]
    workers = min(os.cpu_count(), 16, torch.cuda.mem_get_info()[0] // 2**32 + 1)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(warm_up, cases))


@pytest.mark.benchmark(timer=CLOCK)
@pytest.mark.parametrize(
    "case",
    SOFTMAX + OTHER_OPERATIONS + FUSED + [LADDER] + SWEEP,
    ids=lambda case: f"{case.group} {case}",
)
def test_gpu(benchmark, records, case):
    def one_round():
        CLOCK.now += contest.round()

    with torch.cuda.stream(torch.cuda.Stream()):
        contest = Contest(case)
        benchmark.group = case.group
        benchmark.pedantic(one_round, rounds=ROUNDS)
    records.append(contest.record())
    contest = None
    peers.release_memory()
    gc.freeze()  # What is left is mostly the compilers', and slow to go through after every case.

"""Sizes, repetition and concurrency that only a real GPU can take."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._runtime import prepared, replay

from ..reference import FLOATS, assert_right, logits, operands
from ..selection.test_sampling import check_sample
from ..targets import Mirror, Target, needs_gpu

pytestmark = needs_gpu
LARGE = [
    ((3001, 10), 1),
    ((1001, 197), 1),
    ((300, 4096), 1),
    ((150, 50257), 1),
    ((40, 131072), 1),
    ((1, 151936), 1),
    ((2, 3000001), 1),
    ((3, 21, 4096), 1),
    ((9, 1024, 512), 1),
    ((16384, 200), 0),
    ((700001, 3), 0),
    ((22, 40007, 9), 1),
    ((30, 300, 88), 1),
    ((700, 99, 37), 1),
]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    yield torch
    torch.cuda.empty_cache()


@pytest.mark.parametrize("function", ["softmax", "logsumexp", "softmax_backward"])
@pytest.mark.parametrize("dtype", FLOATS[1:3])
@pytest.mark.parametrize(("shape", "axis"), LARGE)
def test_large_shapes(shape, axis, dtype, function):
    Target("auto").check(function, *operands(function, shape, dtype, axis), axis=axis)


@pytest.mark.parametrize("rows", [31, 90, 300])
def test_sampling_a_batch_that_registers_cannot_hold(rows):
    uniform = (np.arange(rows, dtype=np.float32) + 0.5) / rows
    check_sample(Target("auto"), logits((rows, 50004), FLOATS[1]), uniform, top_k=50, top_p=0.9)


@pytest.fixture
def without_clusters(monkeypatch):
    from numba_softmax._cuda import driver

    gpu = driver.gpu_of(0)._replace(
        max_cluster_size=1, shared_bytes=min(driver.gpu_of(0).shared_bytes, 99 * 1024)
    )
    monkeypatch.setattr(driver, "gpu_of", lambda device: gpu)
    forget_plans()
    yield
    forget_plans()


def forget_plans():
    prepared.prepare.cache_clear()
    replay.recipes.clear()


@pytest.mark.parametrize(("shape", "axis"), LARGE[3:])
def test_the_plans_for_gpus_without_clusters(without_clusters, shape, axis):
    x = logits(shape)
    described = repr(ns.explain(Mirror(x), axis))
    assert "cluster" not in described.replace("this GPU, which has no clusters", "")
    Target("auto").check("softmax", x, axis=axis)


@pytest.mark.parametrize(
    ("shape", "axis", "kernel"),
    [
        *(((2**21 + 1, 1024), 1, kernel) for kernel in (None, "block", "online")),
        ((2**28 + 1, 9), 1, None),
        ((2**14 + 1, 2**17), 1, "cluster"),
        ((1, 2**31 + 9), 1, "cooperative"),
        ((1024, 2**21 + 8), 0, "strided"),
    ],
)
def test_offsets_past_two_to_the_31(torch, shape, axis, kernel):
    if torch.cuda.mem_get_info()[0] < 6e9:
        pytest.skip("needs 6 GB of free GPU memory")
    x = torch.zeros(shape, dtype=torch.float16, device="cuda")
    x[-1, -1] = peak = 8 if shape[axis] <= 2**17 else 22
    ns.softmax(x, axis, out=x, kernel=kernel)
    assert x[-1, -1].item() == pytest.approx(1 / (1 + (shape[axis] - 1) * np.exp(-peak)), rel=1e-3)
    assert x[0, 0].item() == pytest.approx(1 / shape[axis], rel=1e-3, abs=6e-8)


def test_many_threads_and_streams(torch):
    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.from_numpy(logits((2, 300000), seed=seed)).cuda()
            results = [ns.softmax(x, kernel=kernel) for kernel in (None, "cooperative") * 100]
            return all(torch.allclose(y, x.softmax(-1), rtol=4e-5, atol=0) for y in results)

    def host_work(seed):  # In a thread that has never touched CUDA.
        x = logits((9, 100), seed=seed)
        assert_right(ns.softmax(x, device="cuda"), "softmax", x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(host_work, range(8)))
        assert all(pool.map(work, range(16)))


def test_calls_leave_nothing_behind(torch):
    x = torch.zeros(2, 4096, device="cuda")

    def after(calls):
        for _ in range(calls):
            ns.softmax(x)
            ns.logsumexp(x, kernel="cooperative")
        return sys.getallocatedblocks(), torch.cuda.memory_reserved()

    (blocks, reserved), (more_blocks, more_reserved) = after(100), after(50000)
    assert more_blocks - blocks < 500
    assert more_reserved == reserved


def test_running_out_of_memory_and_carrying_on():
    one = np.zeros(1, np.float32)
    with pytest.raises(MemoryError, match="GPU is out of memory"):
        ns.softmax(Mirror(np.broadcast_to(one, (2**28, 1024))))
    assert ns.softmax(one, device="cuda") == 1


def test_a_later_process_does_not_compile(tmp_path):
    script = "import numba_softmax as n, sys; print(n.softmax([0., 0.], device='cuda'),"
    script += "'numba' in sys.modules)"
    environment = {**os.environ, "NUMBA_SOFTMAX_CACHE_DIR": str(tmp_path)}
    printed = [
        subprocess.check_output([sys.executable, "-c", script], env=environment) for _ in range(2)
    ]
    assert printed == [b"[0.5 0.5] True\n", b"[0.5 0.5] False\n"]

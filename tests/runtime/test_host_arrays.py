"""Host arrays through the GPU's real transfer buffers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._runtime import table
from numba_softmax._support import threads

from ..reference import logits
from ..targets import needs_gpu

pytestmark = needs_gpu


def pinned_bytes():
    from numba_softmax._runtime.transfer import gpu_buffers

    return sum(buffer.memory.nbytes for buffer in gpu_buffers.current().all if buffer.on_host)


@pytest.mark.parametrize("function", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((3001, 4096), 1), ((3, 4000001), 1), ((4000, 3001), 0), ((40001, 300), 0)]
)
def test_many_chunks_agree_with_the_cpu(function, shape, axis):
    x, call = logits(shape), getattr(ns, function)
    expected = call(x, axis, dtype=np.float64, device="cpu")
    np.testing.assert_allclose(call(x, axis, device="cuda"), expected, rtol=2e-5)


def test_more_callers_than_transfer_buffers():
    def is_right(seed):
        x = logits((700, 4096), seed=seed)
        return np.allclose(ns.softmax(x, device="cuda"), ns.softmax(x, device="cpu"), 2e-5, 0)

    with ThreadPoolExecutor(24) as pool:
        assert all(pool.map(is_right, range(24)))
    assert pinned_bytes() <= 257 * 2**20


def test_eight_threads_of_mixed_small_and_large_calls():
    shapes = [(8, 128), (16, 1024), (64, 4096), (1024, 4096), (3, 3 * 10**6), (5000, 3001)]
    cases = [(logits(shape), axis) for shape in shapes for axis in (0, 1)]
    expected = [ns.softmax(x, axis, dtype=np.float64, device="cpu") for x, axis in cases]

    def wrong_calls(seed):
        order = np.random.default_rng(seed).integers(len(cases), size=40)
        results = ((k, ns.softmax(*cases[k], device="cuda")) for k in order)
        return sum(not np.allclose(y, expected[k], 2e-5, 0) for k, y in results)

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(wrong_calls, range(8))) == 0
    assert 0 < pinned_bytes() <= 257 * 2**20


@pytest.mark.parametrize("shape", [(5, 70), (700, 1030), (3000, 2050)])
@pytest.mark.parametrize("axis", [0, 1])
def test_any_layout_of_the_input_and_of_out(shape, axis):
    x, where = logits(shape).astype(">f4")[::-1, ::2], np.arange(shape[1] // 2) != 3
    out = np.zeros((x.shape[1], x.shape[0] + 1), ">f4")[:, 1:].T
    expected = ns.softmax(x, axis, where=where, dtype=np.float64, device="cpu")
    assert ns.softmax(x, axis, where=where, out=out, device="cuda") is out
    np.testing.assert_allclose(out, expected, rtol=2e-5)


def test_a_stream_is_waited_for():
    torch = pytest.importorskip("torch")
    x, stream = torch.zeros(2, 1000).pin_memory(), torch.cuda.Stream()
    source = torch.randn(2, 1000, device="cuda")
    ns.softmax(x, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        x.copy_(source, non_blocking=True)
    torch.testing.assert_close(ns.softmax(x, stream=stream.cuda_stream), source.softmax(-1).cpu())


@pytest.mark.parametrize("axis", [1, 0, None])
def test_a_memory_map_passes_through_bounded_gpu_memory(tmp_path, axis):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float16, (2**16, 2**13))
    x[-1, -1] = peak = 8 if axis is not None else 20
    ns.softmax(x, axis, out=x, device="cuda")
    length = x.size if axis is None else x.shape[axis]
    assert x[-1, -1] == pytest.approx(1 / (1 + (length - 1) * np.exp(-peak)), rel=1e-3)
    assert pinned_bytes() <= 257 * 2**20


def test_a_forked_worker_of_a_process_that_uses_the_gpu_gets_the_cpu():
    script = f"""
import multiprocessing, numpy as np, numba_softmax as ns
from numba_softmax._cuda.presence import obstacle
x = np.zeros(({table.MIN_HOST_BYTES_FOR_GPU * threads.available() // 512}, 64))
def where(): return ns.softmax(x, top_p=0.5)[-1, -1].item() * 64, obstacle() is None
print(where(), multiprocessing.get_context("fork").Pool(1).apply(where))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=200)
    assert printed == "(1.0, True) (1.0, False)\n"

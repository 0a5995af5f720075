"""Device time of the public calls, beside the ceiling and every installed peer."""

import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import pytest

import numba_softmax as ns
from numba_softmax.bench._timers import by_the_clock

from .cases import FUSED, OTHER_OPERATIONS, SOFTMAX, SWEEP
from .machines import needs_gpu

pytestmark = needs_gpu
torch = pytest.importorskip("torch", reason="the peers and the references are PyTorch's")

from . import peers  # noqa: E402
from .buffers import Buffers, ceiling, checked_timer, our_timer  # noqa: E402
from .formulas import options_of  # noqa: E402

PEER_SLACK = 64  # Peers promise less accuracy. This only makes sure that they do the same job.


def warm_up(case):
    """Compile for a case, ours and the peers', so that the timing process finds it on disk."""
    x = torch.zeros(case.shape, dtype=getattr(torch, case.dtype), device="cuda")
    options = options_of(case)
    getattr(ns, case.operation)(*[x] * case.inputs, axis=case.axis, **options)
    for name in {"compile", "Liger", "QuACK"} & set(peers.INSTALLED):
        with suppress(Exception):  # The timing reports a refusal.
            peers.peer(name, case, options)(*[x] * (case.inputs + 1))
    torch.cuda.empty_cache()


@pytest.fixture(scope="module", autouse=True)
def compiled_on_every_core(request):
    own = (item for item in request.session.items if item.module is request.module)
    cases = [item.callspec.params["case"] for item in own if hasattr(item, "callspec")]
    workers = min(os.cpu_count(), 16, torch.cuda.mem_get_info()[0] // 2**32 + 1)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(warm_up, cases))


@pytest.fixture(autouse=True)
def memory_is_given_back():
    yield
    peers.release_memory()
    gc.freeze()  # What is left is mostly the compilers', and slow to go through after every case.


def jax_timer(rig, buffers, function):
    import jax

    inputs = [jax.numpy.array(jax.dlpack.from_dlpack(x)) for x, _ in buffers.sets[:64]]
    result = torch.from_dlpack(function(inputs[0]).block_until_ready())
    assert buffers.is_right(result, PEER_SLACK), "JAX is wrong"
    return by_the_clock(function, [(x,) for x in inputs], jax.block_until_ready, calls=64)


def beside_peers(rig, race, case, left_out=()):
    """Return the microseconds of ours, the ceiling and each peer, and why any peer refused."""
    buffers, refusals = Buffers(case), {}
    timers = {"ours": our_timer(rig, buffers), "ceiling": ceiling(rig, buffers)}
    for name in (name for name in peers.INSTALLED if name not in left_out):
        try:
            if (call := peers.peer(name, case, buffers.options)) and name == "JAX":
                timers[name] = jax_timer(rig, buffers, call)
            elif call:
                timers[name] = checked_timer(rig, buffers, name, call, PEER_SLACK)
        except Exception as error:  # A peer may refuse a shape in any way that it likes.
            refusals[name] = f"{type(error).__name__}: {str(error)[:100]}"
    times = {name: round(1e6 * seconds, 2) for name, seconds in race(timers).items()}
    return {"microseconds": times, "refusals": refusals}


def cells_of(case, kernel, times):
    ours, of_peers = times["ours"], {n: t for n, t in times.items() if n not in ("ours", "ceiling")}
    best = min(of_peers, key=of_peers.get)
    return {
        "Case": str(case),
        "Kernel": kernel,
        "Ceiling (µs)": times["ceiling"],
        "Ours (µs)": ours,
        "Efficiency": times["ceiling"] / ours,
        "Best peer": best,
        "Best peer's time / ours": times[best] / ours,
        "PyTorch's time / ours": times["torch"] / ours,
    }


def kernel_of(case):
    from numba_softmax._cuda import driver

    return "" if case.options else case.plan(driver.gpu_of(0)).kernel


@pytest.mark.parametrize("case", SOFTMAX + OTHER_OPERATIONS + FUSED, ids=str)
def test_device_time(rig, race, publish, case):
    raw = beside_peers(rig, race, case)
    publish("device time", cells_of(case, kernel_of(case), raw["microseconds"]), rig.device, **raw)


@pytest.mark.parametrize("case", SWEEP, ids=str)
def test_lengths(rig, race, publish, case):
    raw = beside_peers(rig, race, case, left_out=("CuPy", "JAX"))
    cells = cells_of(case, kernel_of(case), raw["microseconds"])
    publish("lengths", cells, rig.device, dtype=case.dtype, length=case.shape[-1], **raw)

"""Looking inside a call, for a GPU that need not be here."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._support import compiling

from ..reference import assert_right, logits
from ..targets import SIMULATOR, needs_gpu
from ..tiers import exhaustive

X = np.empty((64, 5000), np.float32)
TARGETS = np.full(64, -7)  # Nothing is read, so they may be out of range.
CALLS = {
    ns.softmax: {"causal": True, "bias": X[0]},
    ns.log_softmax: {"top_p": 0.5},
    ns.logsumexp: {"return_sign": True},
    ns.cross_entropy: {"targets": TARGETS},
    ns.log_prob: {"indices": TARGETS, "return_entropy": True},
    ns.entropy: {"batch_invariant": True},
    ns.kl_divergence: {"y": X},
    ns.js_divergence: {"y": X},
    ns.sample: {"uniform": 0.5, "return_log_prob": True, "batch_invariant": True},
    ns.softmax_top_k: {"k": 3},
    ns.segment_softmax: {"offsets": [0, 64]},
    ns.segment_log_softmax: {"offsets": [0, 64]},
    ns.segment_logsumexp: {"offsets": [0, 64]},
    ns.softmax_backward: {"y": X},
    ns.log_softmax_backward: {"y": X, "dtype": "float16"},
}


@pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__name__)
def test_every_function_on_every_gpu(function):
    explain = partial(ns.explain, X, function=function, **CALLS[function])
    for gpu in ns.GPUS:
        plan = explain(gpu=gpu)
        assert plan.kernel in (*ns.KERNELS, "ragged", "selection")
        assert min(*plan.grid, plan.block_size, plan.shared_bytes) > 0
        assert "@cuda.jit" in plan.source()
        assert explain(gpu=gpu, kernel=plan) == plan
        assert f"on the {gpu}</caption>" in plan._repr_html_()
    assert explain(device="cpu").kernel == "cpu"


def test_only_gpus_with_clusters_get_them():
    x = np.broadcast_to(np.empty(131072, np.float32), (999, 131072))
    assert [gpu for gpu in ns.GPUS if ns.explain(x, gpu=gpu).kernel == "cluster"] == list(
        ns.GPUS[4:]
    )
    with pytest.raises(ValueError, match=r"kernel's plan, on the A100, cannot serve .* a cluster"):
        ns.explain(x, gpu="A100", kernel=ns.explain(x, gpu="H100"))


def test_alternatives_are_distinct():
    plan = ns.explain(X, 0, gpu="H100")
    plans = [plan, *plan.alternatives()]
    assert len(plans) == len(set(plans)) == len({each.summary for each in plans}) > 10


def test_each_alternative_is_followed_beside_a_bias_in_another_order():
    x, bias = np.empty((33, 32, 257, 64), np.float16).T, np.empty((64, 257, 32, 33), np.float16)
    plan = partial(ns.explain, x, 1, gpu="H100", function=ns.log_softmax, bias=bias)
    alternatives = plan().alternatives()
    assert alternatives
    assert [plan(kernel=each) for each in alternatives] == alternatives


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 10**7), 0), ((10**6, 3, 5), 1), ((513, 10**5), 0)]
)
def test_ragged_scratch_is_a_small_part_of_the_input(shape, axis):
    x = np.empty(shape, np.float16)
    plan = ns.explain(x, axis, gpu="H100", function=ns.segment_softmax, offsets=[0, shape[axis]])
    assert plan._answer.plan.scratch_bytes < x.nbytes / 10


def test_a_tile_has_its_own_source_and_the_warp_kernels_name():
    plan = ns.explain(np.empty((9999999, 3), np.float16), 1, gpu="H100")
    assert (plan.kernel, "def tile_kernel" in plan.source()) == ("warp", True)


def test_a_plan_for_the_cpu_runs_there_and_has_no_code():
    x = logits((3, 5))
    plan = ns.explain(x, device="cpu")
    assert_right(ns.softmax(x, kernel=plan), "softmax", x)
    assert (plan.grid, plan.alternatives()) == (None, [])
    with pytest.raises(ValueError, match=r'has no ptx.*gpu="H100"'):
        plan.ptx()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(ns.log_softmax, X), "for softmax, not for log_softmax"),
        (partial(ns.softmax, X, scale=2), "for softmax, not for softmax.*scale"),
        (partial(ns.softmax, X[1:]), "for 64 rows of 5000, not for 63 rows"),
        (partial(ns.softmax, X, dtype="float16"), "float32 out, not for float32 x, float16 out"),
        (partial(ns.softmax, X[::-1]), "other shapes or strides"),
        (partial(ns.softmax, X, device="cpu"), "runs on a GPU, so device cannot"),
    ],
)
def test_a_plan_for_another_call(call, message):
    with pytest.raises(ValueError, match=message):
        call(kernel=ns.explain(X, gpu="H100"))


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"gpu must be None or one of T4, .*; got 'H900'"):
        ns.explain(X, gpu="H900")
    with pytest.raises(TypeError, match="function must be one of numba_softmax's own"):
        ns.explain(X, function=np.exp)
    with pytest.raises(TypeError, match="'targets'"):
        ns.explain(X, function=ns.cross_entropy)
    with pytest.raises(ValueError, match='device is "cpu"'):
        ns.explain(X, gpu="T4", device="cpu")


@pytest.mark.parametrize(
    "environment", [None, exhaustive(SIMULATOR)], ids=["compiler", "simulator"]
)
def test_ptx_and_registers(environment):
    pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")
    script = """
import sys, numpy as np, numba_softmax as ns
plan = ns.explain(np.empty((9999, 128), np.float32), gpu="L4")
assert not {"numba", "matplotlib"} & set(sys.modules)
assert ".target sm_89" in plan.ptx() and 16 < plan.registers() <= 64
"""
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0


@needs_gpu
def test_registers_are_what_the_driver_counts():
    from numba_softmax._cuda.driver import checked, cu
    from numba_softmax._cuda.launch import _function

    plan = ns.explain(X, device="cuda", kernel="online")
    attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS
    assert plan.registers() == checked(
        cu.cuFuncGetAttribute(attribute, _function(plan._launch.config, 0))
    )


def test_a_compile_is_announced_only_at_a_prompt(monkeypatch, capsys):
    for printed in ("", "numba_softmax: compiling a kernel for the GPU\n"):
        with compiling.compiling("a kernel", "GPU"):
            monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
        assert capsys.readouterr().err == printed

"""The kernels compile for each generation of GPU, to the instructions that they are meant to."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from numba_softmax._layout import dense_form

from .targets import SIMULATED
from .test_plan import AMPERE, BLACKWELL, HOPPER, TURING, plan

pytestmark = pytest.mark.skipif(SIMULATED, reason="the simulator's process cannot compile")
pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")

CALLS = {
    "warp": {"shape": (99999, 197), "dtype": "float16"},
    "tile": {"shape": (999999, 10)},
    "block": {"shape": (9999, 4096), "dtype": "bfloat16", "operation": "log_softmax"},
    "long": {"shape": (999, 50257), "dtype": "bfloat16"},
    "shifted": {"shape": (999, 50257), "phase": 4, "operation": "softmax_backward"},
    "online": {"shape": (999, 2**17), "operation": "logsumexp"},
    "cooperative": {"shape": (1, 2**24)},
    "strided": {"shape": (64, 1024, 2048), "axis": 1},
    "attention": {
        "shape": (32, 2048, 2048),
        "dtype": "bfloat16",
        "options": {
            "softcap": 30.0,
            "where": dense_form((2048,), "bool"),
            "causal": True,
            "sinks": dense_form((32, 1, 1), "float32"),
        },
    },
}
ON_EACH_SIDE_OF_CLUSTERS = [
    pytest.param(call, gpu, id=f"{name}-{gpu.name}")
    for n, (name, call) in enumerate(CALLS.items())
    for gpu in ((TURING, HOPPER), (AMPERE, BLACKWELL))[n % 2]
]


@pytest.fixture
def compiler(monkeypatch):
    from numba_softmax._cuda import compiler

    def aim_at(gpu):  # Numba asks the current GPU what to compile device functions for.
        device = SimpleNamespace(compute_capability=gpu.capability)
        monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
        return compiler

    return aim_at


@pytest.mark.parametrize(("call", "gpu"), ON_EACH_SIDE_OF_CLUSTERS)
def test_wide_accesses_registers_only_and_no_float64(compiler, gpu, call):
    variant = plan(**call, gpu=gpu).launches[-1].variant
    ptx = compiler(gpu).to_ptx(variant)
    assert re.search(r"ld\.global[.a-z]*\.v4|cp\.async", ptx) or variant.phase == "second"
    assert re.search(r"st\.global[.a-z]*\.v4", ptx) or variant.operation == "logsumexp"
    assert ".local" not in ptx
    assert not re.search(r"(add|sub|mul|fma|div|max|setp)[.a-z]*\.f64", ptx)
    assert ("griddepcontrol" in ptx) == (gpu.capability >= (9, 0))
    assert compiler(gpu).assemble(ptx, variant).startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_float64_stays_in_registers(compiler, dtype):
    ptx = compiler(HOPPER).to_ptx(plan((999, 4096), dtype=dtype).launches[0].variant)
    assert "fma.rn.f64" in ptx
    assert ".local" not in ptx


def test_cross_entropy_stays_in_registers(compiler):
    options = {"targets": dense_form((999,), "int64"), "ignore_index": -100.0}
    chosen = plan((999, 50257), operation="cross_entropy", options=options, reports=("counted",))
    ptx = compiler(HOPPER).to_ptx(chosen.launches[0].variant)
    assert re.search(r"ld\.global[.a-z]*\.v4", ptx)
    assert ".local" not in ptx


def test_the_ladder_is_in_float32_and_its_last_step_in_registers(compiler):
    from numba import float32

    from numba_softmax.ladder import _kernels

    cuda, matrix = compiler(HOPPER).cuda, float32[:, ::1]
    for kernel in (_kernels.shared_memory, _kernels.warps_per_block, _kernels.rows_per_warp(16)):
        ptx, _ = cuda.compile(
            kernel.py_func, (matrix, matrix), device=False, cc=(9, 0), abi="numba"
        )
        assert ".f64" not in ptx
        assert ".local" not in ptx


def test_numpy_is_left_as_it_was_found(compiler):
    assert hasattr(np, "row_stack") == (np.lib.NumpyVersion(np.__version__) < "2.5.0")

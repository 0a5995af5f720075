"""The short way through Numba's compiler gives stock Numba's code, and leaves Numba as it was."""

import importlib
import math
import os
import re
import struct
import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._inspect.code import register_count
from numba_softmax._support.closures import identity_of
from numba_softmax._support.integers import round_up

from ..targets import SIMULATED
from ..tiers import exhaustive

pytestmark = pytest.mark.skipif(SIMULATED, reason="the simulator's process cannot compile")
ROWS = ns.placeholder(64, "int64")
NOP = 0x918  # Its opcode.


@pytest.fixture
def gpu():
    pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")
    names = {"compile": "compile", "lean": "arch.ptx.lean", "arch": "arch"}
    modules = {k: importlib.import_module(f"numba_softmax._cuda.{v}") for k, v in names.items()}
    return SimpleNamespace(**modules)


def instructions(cubin):
    """Return how many a cubin has, without the NOPs that pad its code to a multiple of eight.

    Each takes 16 bytes of a section that is marked executable, and starts with a 12-bit opcode.
    """
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    entry_bytes, count = struct.unpack_from("<HH", cubin, 0x3A)
    sections = (
        struct.unpack_from("<8xQ8xQQ", cubin, table + k * entry_bytes) for k in range(count)
    )
    code = b"".join(cubin[start : start + size] for flags, start, size in sections if flags & 4)
    return sum(word & 0xFFF != NOP for (word,) in struct.iter_unpack("<H14x", code))


@pytest.mark.parametrize(
    ("shape", "dtype", "arguments"),
    [
        ((9999, 4096), "float32", {}),
        exhaustive((999, 50257), "bfloat16", {"gpu": "A100"}),
        exhaustive((64, 151936), "float32", {"function": ns.cross_entropy, "targets": ROWS}),
        exhaustive((2, 2**22), "float64", {"function": ns.logsumexp}),
        exhaustive((32, 512, 512), "bfloat16", {"causal": True, "scale": 0.1, "sinks": 1.0}),
        exhaustive((8, 3000, 21), "float32", {"axis": 1}),
        exhaustive((64, 21, 4096), "float16", {"axis": 1}),
        exhaustive((999, 64), "float32", {"function": ns.softmax_top_k, "k": 8}),
        exhaustive((64, 50257), "bfloat16", {"function": ns.sample, "uniform": 0.5}),
    ],
)
def test_stock_numba_gives_the_same_registers_and_nearly_the_same_instructions(
    gpu, monkeypatch, shape, dtype, arguments
):
    configs = ns.explain(ns.placeholder(shape, dtype), **{"gpu": "H100"} | arguments)._pieces()
    ours = [gpu.compile.to_cubin(config) for config in configs]
    monkeypatch.setattr(gpu.compile, "ptx_of", gpu.lean.stock_ptx)
    for config, cubin in zip(configs, ours, strict=True):
        stock = gpu.compile.to_cubin(config)
        assert register_count(cubin) == register_count(stock)
        assert instructions(cubin) == pytest.approx(instructions(stock), rel=0.02)


def test_a_short_row_gets_the_same_registers_and_no_more_instructions(gpu, monkeypatch):
    """Under stock Numba, NVVM widens this kernel's bounds checks to 64 bits, which adds a few."""
    (config,) = ns.explain(ns.placeholder((9999, 128), "float32"), gpu="H100")._pieces()
    ours = gpu.compile.to_cubin(config)
    monkeypatch.setattr(gpu.compile, "ptx_of", gpu.lean.stock_ptx)
    stock = gpu.compile.to_cubin(config)
    assert register_count(ours) == register_count(stock)
    assert instructions(ours) <= instructions(stock)
    padded = [round_up(instructions(each), 8) for each in (ours, stock)]
    assert padded[0] == pytest.approx(padded[1], rel=0.02)


@pytest.mark.exhaustive
def test_a_tile_needs_no_more_registers_or_instructions_than_from_stock_numba(gpu, monkeypatch):
    """NVVM finds here that some comparisons need only 32 bits, which it misses in stock code."""
    x = ns.placeholder((99999, 10), "float16")
    (config,) = ns.explain(x, gpu="H100", function=ns.log_softmax)._pieces()
    ours = gpu.compile.to_cubin(config)
    monkeypatch.setattr(gpu.compile, "ptx_of", gpu.lean.stock_ptx)
    stock = gpu.compile.to_cubin(config)
    assert register_count(ours) <= register_count(stock)
    assert instructions(ours) <= instructions(stock)


@pytest.mark.exhaustive
@pytest.mark.parametrize("setting", ["NUMBA_CUDA_DEBUGINFO=1", "NUMBA_OPT=0"])
def test_numbas_debug_settings_get_stock_numba(gpu, tmp_path, setting):
    script = """import numba_softmax as ns
plan = ns.explain(ns.placeholder((9999, 128)), gpu="H100")
print(plan.registers() > 0, "NumbaEnv" in plan.ptx(), "warp.py" in plan.ptx())"""
    environment = os.environ | dict([setting.split("=")], NUMBA_SOFTMAX_CACHE_DIR=str(tmp_path))
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == f"True True {'DEBUGINFO' in setting}\n"


@pytest.mark.exhaustive
def test_kernels_with_row_outputs_compile_with_line_numbers(gpu, tmp_path):
    """Numba cannot give lines to a lambda that is a dict's entry, or to a tuple of empty tuples."""
    script = """import numba_softmax as ns
x = ns.placeholder((99, 512))
for function, arguments in [
    (ns.logsumexp, {}),
    (ns.entropy, {}),
    (ns.js_divergence, {"y": x}),
    (ns.cross_entropy, {"targets": x}),
    (ns.sample, {"uniform": 0.5}),
]:
    assert "store.py" in ns.explain(x, gpu="H100", function=function, **arguments).ptx()"""
    settings = {"NUMBA_CUDA_DEBUGINFO": "1", "NUMBA_SOFTMAX_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)


def test_equal_closures_are_compiled_once_and_others_apart(gpu):
    def kernel_that_adds(step):
        add = gpu.arch.device(lambda value: value + step)

        @gpu.arch.cuda.jit
        def kernel(x):
            x[0] = add(x[0])

        return gpu.lean.ptx_of(kernel, (numba.int64[::1],), (9, 0)), add

    (one, first), (_, again), (two, other) = map(kernel_that_adds, (1111, 1111, 2222))
    assert first.lean_callee is again.lean_callee is not other.lean_callee
    assert [re.findall(r"1111|2222", ptx)[-1] for ptx in (one, two)] == ["1111", "2222"]
    assert not first.overloads  # Numba's own dispatcher has not been touched.


FACTOR = 2


def test_constants_that_python_finds_equal_and_a_changed_global_are_told_apart(monkeypatch):
    def key(constant):
        return identity_of(lambda x: x * constant * FACTOR, lambda each: each)

    constants = [1, 1.0, True, np.float32(1), 0.0, -0.0, (1,), [1], np.ones(1), np.zeros(1), math]
    keys = [key(each) for each in constants]
    assert len(set(keys)) == len(constants)
    assert keys == [key(each) for each in constants]
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert key(1) != keys[0]


def test_a_users_njit_function_keeps_numbas_own_rules():
    ns.softmax(np.zeros(3), device="cpu")

    @numba.njit
    def divide(x, by):
        return ns.logsumexp(x) / by

    assert divide(np.zeros(1), 2.0) == 0
    with pytest.raises(ZeroDivisionError):  # Our own code would give infinity.
        divide(np.zeros(2), 0.0)

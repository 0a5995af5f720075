"""What is particular to the CPU path: its tilings, threads, arithmetic and machine code."""

import os
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._cpu import code, compiled, table
from numba_softmax._cpu.compiled.elementary import cpu_math
from numba_softmax._cpu.compiled.intrinsics import loader, storer
from numba_softmax._cpu.compiled.jit import for_njit
from numba_softmax._cpu.tiling import cpu_tiling
from numba_softmax._cpu.units import Converter, TileMaths
from numba_softmax._operations.fused import FusedOperation
from numba_softmax._operations.fusion import Fusion
from numba_softmax._problem.layout import dense_spec
from numba_softmax._ragged.cpu.program import RaggedProgram
from numba_softmax._runtime import host as on_host
from numba_softmax._runtime import replay
from numba_softmax._runtime.dispatch import call
from numba_softmax._support import threads as thread_pool
from numba_softmax._support.memo import Memo

from ..plans import layout
from ..reference import FLOATS, assert_right, logits, operands
from ..targets import Target, extra_memory
from ..tiers import exhaustive

CPU = Target("cpu")
SHAPES = {
    "short rows": ((1501, 10), 1),
    "several rows in a tile": ((77, 197), 1),
    "rows in parts": ((3, 41000), 1),
    "wide columns": ((70, 4200), 0),
    "narrow columns": ((9001, 3), 0),
    "slabs": ((40, 21, 17), 1),
    "slabs of three": ((300, 10, 3), 1),
    "axes apart": ((50, 3, 90), (0, 2)),
    "a few short rows": ((200, 10), 1),
    "a few columns": ((5, 30, 20), 1),
}


@pytest.fixture
def threads(monkeypatch):
    """Return a function that sets the thread count. Small arrays are shared out like large ones."""

    def use(count):
        monkeypatch.setattr(thread_pool, "available", lambda: count)
        monkeypatch.setattr(on_host, "prepared_calls", Memo(on_host.PreparedHostCall, 64))
        replay.recipes.clear()

    monkeypatch.setattr(table, "CPU_MIN_PARALLEL", 1)
    monkeypatch.setattr(table, "CPU_BATCH", 1)
    use(3)
    return use


@pytest.mark.parametrize("function", ["softmax", "logsumexp", "softmax_backward"])
@pytest.mark.parametrize(("shape", "axis"), SHAPES.values(), ids=SHAPES)
def test_every_tiling_gives_the_same_bits_on_any_number_of_threads(threads, shape, axis, function):
    inputs = operands(function, shape, axis=axis)
    result = CPU.check(function, *inputs, axis=axis)
    for count in (1, 23):
        threads(count)
        assert CPU.call(function, *inputs, axis=axis).tobytes() == result.tobytes()


def test_a_call_in_several_jobs(threads, monkeypatch):
    monkeypatch.setattr(table, "CPU_JOB", 5000)
    for shape, axis in SHAPES.values():
        CPU.check("softmax", logits(shape), axis=axis)


def test_small_arrays_of_any_layout_share_their_steps():
    cases = [((7,), 0), ((200, 3), 1), ((30, 100), 0), ((4, 5, 60), 1), ((2, 2000), 1)]
    assert all(cpu_tiling(layout(shape, axis), 2).along for shape, axis in cases)
    assert not cpu_tiling(layout((3000, 3)), 2).along


@pytest.mark.parametrize(("shape", "axis"), SHAPES.values(), ids=SHAPES)
def test_every_tiling_in_place_on_gapped_big_endian_halves(threads, shape, axis):
    x = logits((*shape, 2), ">f2")[..., 0]
    CPU.check("softmax", x, axis=axis, out=x)


@pytest.mark.parametrize("shape", [(2, 700, 20), (2, 2, 9000)])
def test_all_options_across_rows_and_along_parts(threads, shape):
    options = {"scale": -0.7, "softcap": 3.0, "bias": logits(shape[1:], seed=1)}
    options |= {"where": logits(shape[2], seed=2) > -1, "causal": True}
    options |= {"temperature": 0.3 + abs(logits((shape[1], 1))), "sinks": logits((2, 1, 1))}
    CPU.check("log_softmax", logits(shape), **options)


@pytest.mark.parametrize(("shape", "axis"), [((700, 20), 1), ((300, 50), 0), ((2, 9000), 1)])
def test_cross_entropy_across_rows_and_along_parts(threads, shape, axis):
    classes = shape[axis]
    targets = np.random.default_rng(0).integers(classes, size=shape[1 - axis])
    options = {"weight": 0.1 + abs(logits(classes, seed=1)), "label_smoothing": 0.2}
    CPU.check("cross_entropy", logits(shape, np.float64), targets, axis=axis, **options)


@pytest.mark.parametrize("columns", [1, 16])
def test_small_terms_survive_in_very_long_rows(threads, columns):
    x = np.full((2**22 // columns, columns), -17, np.float32)
    x[0] = 0
    expected = 1 / (1 + (len(x) - 1) * np.exp(-17))
    np.testing.assert_allclose(CPU.call("softmax", x, axis=0)[0], expected, rtol=2e-5)


@pytest.mark.parametrize("function", ["softmax", "logsumexp"])
def test_special_values_in_vector_lanes_and_parts(threads, function):
    x = np.zeros((100, 32), np.float32)
    x[70, 0] = x[0, 1] = np.nan
    x[1:, 1] = x[:, 2] = x[:-1, 3] = -np.inf
    x[[7, 99], 4], x[:, 5] = np.inf, np.finfo(np.float32).min
    CPU.check(function, x, axis=0)


@pytest.mark.parametrize("dtype", FLOATS[:2])
@np.errstate(all="ignore")
def test_halves_convert_as_numpy_does(dtype):
    def convert(array, to):
        return call("sum", (array, None), (), {}, dtype=to, device="cpu")[0].astype(np.float32)

    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = halves.astype(np.float32)
    np.testing.assert_array_equal(convert(halves, np.float32), wide)
    ties = wide / 2 + np.roll(wide, 1) / 2
    for values in (wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), wide * 1.001):
        expected = values.astype(dtype).astype(np.float32)
        np.testing.assert_array_equal(convert(values, dtype), expected)


@pytest.mark.parametrize(("real", "allowed"), [("float32", 2e-6), ("float64", 2e-14)])
@np.errstate(all="ignore")
def test_elementary_functions(real, allowed):
    math, info = cpu_math(real), np.finfo(real)
    exp, log, log1p, tanh = math.exp, math.log, math.log1p, math.tanh
    load, store = loader(real), storer(real)

    def evaluate(source, target, count):
        for i in range(count):
            x = load(source, i)
            store(target, 4 * i, exp(x))
            store(target, 4 * i + 1, log(x))
            store(target, 4 * i + 2, log1p(x))
            store(target, 4 * i + 3, tanh(x))

    sizes = [*np.geomspace(1e-30, 80, 999), *np.linspace(0, 3, 999), info.smallest_subnormal]
    x = np.array([*sizes, *np.negative(sizes), -1, 1e4, -1e4, np.inf, -np.inf, np.nan], real)
    wide = x.astype(np.longdouble)
    expected = np.array([np.exp(wide), np.log(wide), np.log1p(wide), np.tanh(wide)]).T.astype(real)
    found, run = np.empty((len(x), 4), real), for_njit(evaluate, 3)
    numba.njit(lambda integers: run(integers))((x.ctypes.data, found.ctypes.data, len(x)))
    np.testing.assert_allclose(found, expected, rtol=allowed)


@pytest.mark.parametrize("along", [True, False])
def test_the_tile_maths_is_vectorised_and_calls_no_library(along):
    fusion = Fusion(("softcap",), ("where",))
    module = compiled.to_module(TileMaths(FusedOperation("log_softmax", fusion), "float32", along))
    called = [function.name for function in module.functions if function.is_declaration]
    assert all(name.startswith("llvm.") for name in called)
    for wanted in ("fmuladd", "maxnum", "fabs"):  # Those of the sums, the maxima and the soft cap.
        assert any(name.startswith(f"llvm.{wanted}.v") for name in called)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("shape", "vectors"), [((9,), "along"), ((9, 8), "across"), ((9, 2), "neither")]
)
def test_ragged_groups_get_vectors_where_their_elements_are_contiguous(shape, vectors, monkeypatch):
    units = []
    monkeypatch.setattr(
        "numba_softmax._ragged.cpu.program.TaskRunner", lambda unit, *_: units.append(unit)
    )
    RaggedProgram(layout(shape, 0, options={"offsets": dense_spec((3,), "int64")}), (False,) * 3, 1)
    assert [unit.vectors for unit in units] == [vectors]
    if vectors != "neither":
        called = [function.name for function in compiled.to_module(*units).functions]
        assert any(name.startswith("llvm.fmuladd.v") for name in called)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_halves_need_no_widened_copy(threads, axis):
    x = np.zeros((4096, 4096), np.float16)
    threads(1)
    assert extra_memory(lambda: ns.softmax(x, axis, out=x, device="cpu")) < x.nbytes / 100


def test_callers_on_many_threads(threads):
    arrays = [logits((3 + seed % 2, 9000), seed=seed) for seed in range(32)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: ns.softmax(x, device="cpu"), arrays))
    for x, y in zip(arrays, results, strict=True):
        assert_right(y, "softmax", x)


@pytest.mark.parametrize("calls", [300, exhaustive(20000)])
def test_jobs_of_all_sizes_from_rival_callers_as_threads_sleep_and_wake(threads, calls):
    threads(1)
    arrays = [logits((rows, 4096), seed=rows) for rows in (2, 3, 7, 12, 31)]
    expected = [CPU.call("softmax", x) for x in arrays]
    threads(9)

    def caller(seed):
        rng = np.random.default_rng(seed)
        for n in rng.integers(len(arrays), size=calls):
            out = np.full_like(arrays[n], np.nan)
            assert np.array_equal(CPU.call("softmax", arrays[n], out=out), expected[n])
            time.sleep(rng.choice([0, 1e-4, 2e-3], p=[0.8, 0.17, 0.03]))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(caller, range(3)))


def test_the_caller_does_the_work_of_threads_that_cannot_start(threads, monkeypatch):
    threads(5)
    monkeypatch.setattr("numba_softmax._cpu.pool._start_thread", lambda *_: -1)
    CPU.check("softmax", logits((40, 4096)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forks_while_another_thread_has_the_pool():
    script = """
import os, threading, numpy as np, numba_softmax as ns
from numba_softmax._cpu.pool import pool_of_size
x = np.zeros((64, 4096), "f4")
def is_right():
    return (ns.softmax(x, device="cpu") == 2.0**-12).all()
def for_ever():
    while is_right():
        pass
assert is_right()
threading.Thread(target=for_ever, daemon=True).start()
for _ in range(20):
    if not (child := os.fork()):
        os._exit(not (is_right() and pool_of_size(3).started == 3))
    assert os.waitpid(child, 0)[1] == 0
"""
    environment = {**os.environ, "NUMBA_NUM_THREADS": "3"}
    finished = subprocess.run([sys.executable, "-c", script], env=environment, timeout=120)
    assert finished.returncode == 0


def test_the_pool_needs_no_python_thread_which_gevent_would_make_a_greenlet(threads, monkeypatch):
    threads(4)
    monkeypatch.delattr(threading.Thread, "start")
    CPU.check("softmax", logits((40, 4096)))


WORKERS = """
import atexit, multiprocessing, sys
import numpy as np, numba_softmax as ns
from numba_softmax._cpu.pool import pool_of_size

def total(rows):
    return round(float(ns.softmax(np.zeros((rows, 4096), "f4"), device="cpu").sum()))

if __name__ == "__main__":
    print(total(200), pool_of_size(3).started > 1, "numba" in sys.modules)
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map_async(total, [300, 400]).get(60) == [300, 400]
    atexit.register(lambda: print(total(500)))
"""


def test_a_later_process_and_its_workers_use_threads_and_do_not_compile(tmp_path):
    ns.softmax(np.zeros((200, 4096), np.float32), device="cpu")
    (script := tmp_path / "script.py").write_text(WORKERS)
    environment = {**os.environ, "NUMBA_NUM_THREADS": "3", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert printed.split() == ["200", "True", "False", "500"]


def test_with_numbas_compiler_switched_off(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT is set"):
        code.address_of(Converter("int8", ">float16"))


def test_a_bad_thread_count(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "all")
    with pytest.raises(ValueError, match="NUMBA_NUM_THREADS must be a whole number above 0"):
        thread_pool.available.__wrapped__()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs fork and affinity")
def test_a_forked_child_counts_its_own_cores(monkeypatch):
    script = """
import os, numpy as np, numba_softmax as ns
from numba_softmax._cpu import tasks
x = np.zeros((64, 4096), "f4")
ns.softmax(x, device="cpu")
if not (child := os.fork()):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    tasks.pool_of_size = None  # One thread needs no pool.
    os._exit(not (ns.softmax(x, device="cpu") == 2.0**-12).all())
assert os.waitpid(child, 0)[1] == 0
"""
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_long_rows_take_memory_for_the_threads_that_work_and_give_it_back(threads):
    threads(128)
    x = np.zeros((2, 2**22), np.float32)
    ns.sample(x[:, :99], 0.5, device="cpu")
    tracemalloc.start()
    tokens = ns.sample(x, 0.5, device="cpu")
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert tokens.tolist() == [2**21] * 2
    assert peak < 4 * x.nbytes
    assert kept < x.nbytes / 16


def test_ragged_groups_of_many_short_rows_take_little_memory():
    x = logits((500_000, 4))
    out = np.empty_like(x)
    call = partial(ns.segment_softmax, x, [0, 2, 4], axis=1, out=out, device="cpu")
    assert extra_memory(call) < x.nbytes / 16
    assert_right(out[-999:].reshape(-1, 2), "softmax", x[-999:].reshape(-1, 2))


def test_empty_groups_make_no_tasks():
    offsets = {"offsets": dense_spec((100_001,), "int64")}
    many, few = (
        RaggedProgram(layout((10, 10_000), 0, options=options), (False,) * 3, 2).tasks
        for options in (offsets, {"offsets": dense_spec((2,), "int64")})
    )
    assert many == few

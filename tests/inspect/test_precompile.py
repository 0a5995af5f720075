"""Placeholders, compiling ahead, and forbidding a compile."""

import errno
import math
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax import special
from numba_softmax._cli import precompile as command
from numba_softmax._cli.command import main
from numba_softmax._inspect import ahead
from numba_softmax._inspect.plan import ExplainedPlan
from numba_softmax._inspect.questions import Question
from numba_softmax._plan.gpus import GPUS
from numba_softmax._support import disk_cache, progress

from ..targets import HAS_GPU, SIMULATED, needs_gpu
from ..tiers import exhaustive

pytestmark = pytest.mark.skipif(SIMULATED, reason="the simulator compiles nothing")
X = ns.placeholder((8, 100))


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_SOFTMAX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def python(script, *, forbidden=False, flags=()):
    environment = os.environ | {"NUMBA_SOFTMAX_NO_COMPILE": str(int(forbidden))}
    command = [
        sys.executable,
        *flags,
        "-c",
        f"import sys, numpy as np, numba_softmax as ns\n{script}",
    ]
    return subprocess.run(command, env=environment, capture_output=True, text=True, input="")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float16, "float64", np.dtype("int8")])
def test_a_placeholder_is_planned_as_its_array(dtype, order):
    def plan(make):
        x, bias, out = (
            make((300, 70), dtype, order),
            make(70, "float32"),
            make((300, 70), "float32"),
        )
        return ns.explain(x, gpu="H200", bias=bias, out=out)

    assert plan(ns.placeholder) == plan(np.empty)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ns.softmax(X),
        lambda: ns.softmax(np.zeros((8, 100)), bias=X),
        lambda: ns.softmax(np.zeros((8, 100)), out=X),
        lambda: ns.cross_entropy(np.zeros((8, 100)), ns.placeholder(8, "int64")),
        lambda: ns.groups_of(ns.placeholder(8, "int64")),
        lambda: special.softmax(X),
        lambda: np.exp(X),
    ],
)
def test_only_explain_takes_a_placeholder(call):
    with pytest.raises(TypeError, match="only explain takes one"):
        call()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ns.explain((8, 100)), TypeError, r"pass placeholder\(\(8, 100\)\)"),
        (lambda: ns.placeholder((8, 1.5)), TypeError, "shape must be an integer or a tuple"),
        (lambda: ns.placeholder((8, -1)), ValueError, "shape must have no negative size"),
        (lambda: ns.placeholder((2**40, 2**40)), ValueError, "too large for any array"),
        (lambda: ns.placeholder(8, complex), TypeError, "dtype must be one of .*; got complex128"),
        (lambda: ns.placeholder(8, order="K"), ValueError, 'order must be "C" or "F"'),
        (lambda: ns.explain(X, gpu="H900"), ValueError, "gpu must be None or one of .*H200"),
        (lambda: ns.precompile(X), TypeError, "plans must be plans from explain; got Placeholder"),
        (lambda: ns.precompile([ns.explain(X), "warp"]), TypeError, "it holds str"),
    ],
)
def test_refusals_come_before_any_work(folder, call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not folder.exists()


@pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")
def test_a_forced_kernel_with_no_gpu_suggests_naming_one():
    with pytest.raises(RuntimeError, match='"H100" to plan for one, leave out kernel="online", or'):
        ns.explain(X, kernel="online")


@pytest.mark.parametrize(
    ("function", "arguments", "operations"),
    [
        (ns.cross_entropy, {"targets": ns.placeholder(8, "int64")}, ["cross_entropy", "mean"]),
        (ns.softmax, {"top_k": 5}, ["softmax", "threshold"]),
        (ns.js_divergence, {"y": X}, ["js_divergence", "kl_divergence"]),
        (
            ns.cross_entropy_and_gradient,
            {"targets": ns.placeholder(8, "int64")},
            ["at_targets", "cross_entropy_and_gradient", "mean", "sum"],
        ),
    ],
)
def test_a_plan_and_its_alternatives_cover_every_step(function, arguments, operations):
    plan = ns.explain(X, gpu="H100", function=function, **arguments)
    for each in (plan, plan.alternatives()[0]):
        assert sorted({piece.operation.name for piece in each._pieces()}) == operations


CALLS = """
x, rows = np.linspace(0, 1, 2**18, dtype=np.float32).reshape(64, -1), np.arange(64)
calls = [
    (ns.softmax, x, {"axis": 0, "out": x}),
    (ns.log_softmax, x.astype(">f4")[:, ::2], {"temperature": 0.5}),
    (ns.cross_entropy_and_gradient, x, {"targets": rows}),
    (ns.cross_entropy, x.reshape(1, -1), {"targets": rows[:1], "reduction": "sum"}),
    (ns.segment_softmax, x, {"offsets": np.array([0, 5, 64])}),
    (ns.softmax, x, {"min_p": 0.5}),
]
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_precompiled_calls_need_no_compile_and_no_numba(folder, device):
    calls = f"{CALLS}\ncalls.append((ns.softmax, np.zeros((3, 5 * 10**6 + 1), np.float32), {{}}))\n"
    plans = f"[ns.explain(x, function=f, device={device!r}, **options) for f, x, options in calls]"
    ahead = python(f"{calls}print(ns.precompile({plans}), ns.precompile({plans}))", forbidden=True)
    assert ahead.stdout.split() == [str(len(list(folder.iterdir()))), "0"], ahead.stderr
    assert "compiling" in ahead.stderr
    script = f"{calls}for f, x, options in calls: f(x, device={device!r}, **options)\n"
    run = python(script + "print('numba' in sys.modules)", forbidden=True)
    assert run.stdout == "False\n", run.stderr


def test_a_forbidden_compile_names_the_users_call(folder):
    run = python("ns.sample(np.zeros((2, 9), 'f'), 0.5, top_k=3, device='cpu')", forbidden=True)
    assert (
        "RuntimeError: sample of float32 (2, 9) with top_k has to be compiled for the CPU, but "
        "NUMBA_SOFTMAX_NO_COMPILE is set"
    ) in run.stderr
    assert run.stderr.endswith("or give its plan to numba_softmax.precompile\n")


@pytest.mark.exhaustive
def test_a_forbidden_compile_under_autograd_gives_advice_that_works(folder):
    pytest.importorskip("torch")
    script = """import os, torch, numba_softmax.torch as nt
def step():
    return nt.cross_entropy(torch.zeros(2, 9, requires_grad=True), torch.arange(2))
"""
    refusals = """
def refuse(call):
    os.environ["NUMBA_SOFTMAX_NO_COMPILE"] = "1"
    try:
        call()
    except RuntimeError as error:
        print(error)
    del os.environ["NUMBA_SOFTMAX_NO_COMPILE"]
refuse(step)
refuse(step().backward)
step().backward()
"""
    assert python(script + refusals).stdout.splitlines() == [
        f"{call} has to be compiled for the CPU, but NUMBA_SOFTMAX_NO_COMPILE is set. To compile "
        "it beforehand, run it once with that variable unset and the same cache folder"
        for call in ("cross_entropy of float32 (2, 9)", "the backward pass of cross_entropy")
    ]
    run = python(script + "step().backward()", forbidden=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("adapter", "name", "advised"),
    [
        ("torch", "cross_entropy", "cross_entropy"),
        ("torch", "linear_cross_entropy", "softmax"),
        ("special", "logsumexp", "logsumexp"),
    ],
)
def test_explain_says_what_to_pass_for_an_adapters_function(adapter, name, advised):
    function = getattr(pytest.importorskip(f"numba_softmax.{adapter}"), name)
    with pytest.raises(TypeError, match=rf"{adapter}; pass one such as numba_softmax\.{advised}\."):
        ns.explain(X, function=function)


def test_importing_the_dask_adapter_changes_no_other_message(folder):
    pytest.importorskip("dask.array")
    script = "import numba_softmax.dask\nns.softmax(np.zeros(7, 'f'), scale=2.0, device='cpu')"
    assert "softmax of float32 (7,) with scale has to be" in python(script, forbidden=True).stderr


@pytest.mark.exhaustive
def test_at_a_prompt_all_the_tasks_of_a_dask_call_say_one_line(folder):
    pytest.importorskip("dask.array")
    script = """import dask.array as da, numba_softmax.dask as nd
sys.ps1 = ">>> "
nd.softmax(da.ones((4, 10), chunks=(2, 5)), axis=1).compute()
"""
    assert python(script).stderr == "numba_softmax: compiling softmax of a Dask array for the CPU\n"


@pytest.mark.parametrize("in_logs", [False, True])
def test_progress_in_a_log_ends_with_a_closing_line(capsys, in_logs):
    assert list(progress.with_progress("compiling", "ab", 2, in_logs=in_logs)) == ["a", "b"]
    assert capsys.readouterr().err == "compiling: 2 of 2, done\n" * in_logs


@pytest.mark.exhaustive
def test_at_a_prompt_each_call_that_compiles_says_one_line(folder):
    script = """sys.ps1 = ">>> "
x = np.zeros((64, 4096), np.float32)
for function in (ns.softmax, ns.softmax, ns.logsumexp):
    function(x, device="cpu")
ns.cross_entropy(x, np.arange(64), label_smoothing=0.1, device="cpu")
"""
    assert python(script).stderr.splitlines() == [
        f"numba_softmax: compiling {call} for the CPU"
        for call in (
            "softmax of float32 (64, 4096)",
            "logsumexp of float32 (64, 4096)",
            "cross_entropy of float32 (64, 4096) with label_smoothing",
        )
    ]


def test_a_cache_that_cannot_be_written_is_refused_before_any_work(folder, monkeypatch):
    folder.write_text("a file, where the folder should be")
    monkeypatch.delattr(ahead, "Worker")
    with pytest.raises(OSError, match=r"the cache .* cannot be written.*NUMBA_SOFTMAX_CACHE_DIR"):
        ns.precompile(ns.explain(X, device="cpu"))


def test_a_full_disk_leaves_no_part_of_an_entry(folder, monkeypatch):
    def write_half(path, data, write=Path.write_bytes):
        write(path, data[: len(data) // 2])
        if len(data) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    monkeypatch.setattr(ahead.Worker, "call", lambda *_: b"code")
    with pytest.raises(OSError, match="cannot be written: No space left on device"):
        ns.precompile(ns.explain(X, device="cpu"))
    assert not list(folder.iterdir())


def test_damaged_entries_are_compiled_again_and_too_many_are_refused(folder, monkeypatch):
    monkeypatch.setattr(ahead.Worker, "call", lambda *_: b"code")
    plan = ns.explain(X, device="cpu")
    assert ns.precompile(plan) == len(list(folder.iterdir()))
    next(folder.iterdir()).write_bytes(b"cut sh")
    assert ns.precompile(plan) == 1
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 100)
    with pytest.raises(RuntimeError, match="do not fit in the cache"):
        ns.precompile(ns.explain(X, device="cpu", temperature=2))


def test_a_worker_that_dies(folder, monkeypatch):
    call = ahead.Worker.call
    monkeypatch.setattr(ahead.Worker, "call", lambda *given: given[0].kill() or call(*given))
    with pytest.raises(RuntimeError, match="a worker process was killed by signal 9"):
        ns.precompile(ns.explain(X, device="cpu"))
    assert not list(folder.iterdir())


@pytest.mark.exhaustive
def test_ctrl_c_ends_the_command_and_its_workers(folder):
    script = """import signal, sys
from numba_softmax._cli.command import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(["--precompile", "--device", "cpu"]))"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as run:
        while not (folder.exists() and any(path.stat().st_size > 1 for path in folder.iterdir())):
            assert run.poll() is None
            time.sleep(0.05)
        workers = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        run.send_signal(signal.SIGINT)
        assert run.communicate(timeout=60)[1].endswith("numba-softmax: interrupted\n")
    assert run.returncode == 130
    assert workers
    assert not any(Path("/proc", worker).exists() for worker in workers)
    keys = [ahead.cache_key(piece) for piece in set(command.pieces_for_cpu("float32"))]
    assert sum(disk_cache.load(key) is not None for key in keys) == len(list(folder.iterdir()))


def drawn_calls(dtype, count, largest):
    """Yield each function that the command covers, with placeholders of any shape, and an axis."""
    rng = random.Random(0)

    def size(most):
        multiple = rng.choice((1, 1, 2, 4, 8))
        return max(int(math.exp(rng.uniform(0, math.log(most + 1)))) // multiple * multiple, 1)

    for _ in range(count):
        room, shape = size(largest), []
        for _ in range(rng.randint(0, 3)):
            shape.append(size(max(room, 1)))
            room //= shape[-1]
        shape.insert(rng.randint(0, len(shape)), max(room, 1))
        axis, function = rng.randrange(len(shape)), rng.choice(command.FUNCTIONS)
        arrays = [ns.placeholder(shape, dtype)] * (1 + function.__name__.endswith("backward"))
        if function is ns.cross_entropy:
            arrays.append(ns.placeholder(shape[:axis] + shape[axis + 1 :], "int64"))
        yield function, arrays, axis


@pytest.mark.parametrize(
    ("gpu_name", "dtype"),
    [(None, "float16"), exhaustive("H100", "bfloat16"), exhaustive("T4", "float64")],
)
def test_the_command_covers_any_shape(gpu_name, dtype):
    gpu = GPUS.get(gpu_name)
    covered = set(command.pieces_for_gpu(dtype, gpu) if gpu else command.pieces_for_cpu(dtype))
    for function, arrays, axis in drawn_calls(dtype, 5000 if gpu else 300, 2**33):
        question = Question(None, gpu)
        function(*arrays, axis=axis, kernel=question, device=None if gpu else "cpu")
        assert set(ExplainedPlan.of(question)._pieces()) <= covered, (function, arrays, axis)
    where = {"gpu": gpu_name} if gpu else {"device": "cpu"}
    for length in (1, 7, 1000, 50257, 10**7):
        x = ns.placeholder(length, dtype)
        plan = ns.explain(x, function=ns.cross_entropy, targets=0, **where)
        assert set(plan._pieces()) <= covered, length


@pytest.mark.parametrize("flags", [["--shape", "3,4"], ["--gpu", "H100", "--device", "cpu"]])
def test_the_command_refuses_flags_that_it_would_ignore(folder, capsys, flags):
    assert main(["--precompile", *flags]) == 1
    assert capsys.readouterr().err.count("\n") == 1
    assert not folder.exists()


def test_the_commands_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"numba-softmax {ns.__version__}\n"

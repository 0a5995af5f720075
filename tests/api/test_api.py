"""Arguments, results and errors of the public functions, on host arrays."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import numba_softmax as ns
from numba_softmax._cuda import presence
from numba_softmax._runtime import table
from numba_softmax._support import exp64

from ..reference import assert_right, logits
from ..targets import HAS_GPU

X = logits((3, 5))


def test_importing_touches_neither_cuda_nor_numba():
    script = "import sys, numba_softmax; print({'cuda', 'numba', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "hold", [np.ndarray.tolist, np.matrix, lambda x: x.astype(">f4"), unaligned, memoryview]
)
def test_other_ways_to_hold_an_array(hold):
    y = ns.softmax(hold(X))
    assert type(y) is np.ndarray
    assert y.dtype.isnative
    assert_right(y, "softmax", X)


def test_a_read_only_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert_right(ns.softmax(np.load(tmp_path / "x.npy", mmap_mode="r")), "softmax", X)


def test_the_result_keeps_the_order_of_x():
    assert ns.softmax(X.T).flags.f_contiguous
    assert ns.softmax(np.broadcast_to(X[0], (3, 5))).flags.c_contiguous


@pytest.mark.parametrize("dtype", ["float16", np.float16, np.dtype("float16"), "f2"])
def test_spellings_of_dtype(dtype):
    assert ns.softmax(X, dtype=dtype).dtype == np.float16


def test_mixed_types_promote():
    assert ns.softmax_backward(X.astype(np.float16), X).dtype == np.float32


def test_a_big_endian_out():
    out = np.zeros(X.shape, ">f4")
    assert ns.softmax(X, out=out) is out
    assert_right(out, "softmax", X)


def test_an_out_that_overlaps_x_in_part():
    x = logits((4, 700))
    before = x.copy()
    assert_right(ns.softmax(x[:-1], out=x[1:]), "softmax", before[:-1])
    x[...] = before
    assert_right(ns.logsumexp(x, out=x[::-1, 0]), "logsumexp", before)


def test_an_out_that_is_also_a_bias_along_the_rows():
    x, bias = logits((700, 700)), logits(700, seed=1)
    before = bias.copy()
    assert_right(ns.logsumexp(x, bias=bias, out=bias), "logsumexp", x, bias=before)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": X.astype(complex)}, TypeError, "x must hold .* complex128"),
        ({"x": [["a"] * 5] * 3}, TypeError, "x must hold"),
        ({"x": None}, TypeError, "x must hold .* object"),
        ({"x": [[1, 2], [3]]}, ValueError, "x cannot be made into an array"),
        ({"axis": 2}, np.exceptions.AxisError, "axis 2 is out of bounds"),
        ({"axis": (1, -1)}, ValueError, "repeated axis"),
        ({"axis": 1.0}, TypeError, "axis must be an integer"),
        ({"dtype": np.int32}, TypeError, "dtype must be one of"),
        ({"dtype": "nonsense"}, TypeError, "dtype must be one of"),
        ({"dtype": np.float64}, TypeError, "dtype is float64, but out holds float32"),
        ({"out": np.zeros((3, 5), int)}, TypeError, "out must hold"),
        ({"out": np.zeros((5, 3))}, ValueError, r"out has shape \(5, 3\)"),
        ({"out": [[0.0] * 5] * 3}, TypeError, "out must be an array"),
        ({"out": np.broadcast_to(0.0, (3, 5))}, ValueError, "out is read-only"),
        ({"out": np.ndarray((3, 5), strides=(0, 8))}, ValueError, "out is a broadcast view"),
        ({"out": np.ndarray((3, 5), strides=(16, 8))}, ValueError, "elements share memory"),
        ({"x": scipy.sparse.csr_array(X)}, TypeError, "x is a sparse csr_array; pass x.todense"),
        ({"axis": 10**30}, np.exceptions.AxisError, "is out of bounds"),
        ({"scale": 10**400}, ValueError, "scale is too large"),
        ({"sinks": 10**400}, ValueError, "sinks is too large"),
        ({"kernel": "fast"}, ValueError, "kernel must be None, a plan, or one of warp"),
        ({"kernel": "warp", "device": "cpu"}, ValueError, "device cannot be"),
        ({"device": "gpu"}, ValueError, "device must be"),
        ({"stream": "default"}, TypeError, "stream must be"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(options, error, message):
    out = np.zeros_like(X)
    with pytest.raises(error, match=message):
        ns.softmax(**{"x": X, "out": out, **options})
    assert not out.any()


def test_refusals_of_the_backward_functions():
    with pytest.raises(ValueError, match=r"y has shape \(5,\), but dy has shape \(3, 5\)"):
        ns.softmax_backward(X, X[0])
    with pytest.raises(ValueError, match="scale must be finite"):
        ns.log_softmax_backward(X, X, scale=np.inf)
    for scale in ("2", 1j, np.ones(2)):
        with pytest.raises(TypeError, match="scale must be a real number"):
            ns.softmax_backward(X, X, scale=scale)


@pytest.mark.skipif(HAS_GPU or presence.SIMULATED, reason="describes a machine with no GPU")
def test_without_a_gpu():
    assert ns.explain(X).kernel == "cpu"
    for options in ({"device": "cuda"}, {"kernel": "block"}):
        with pytest.raises(RuntimeError, match=r"needs a GPU.*NUMBA_ENABLE_CUDASIM=1"):
            ns.softmax(X, **options)


@pytest.mark.skipif(presence.SIMULATED, reason="the simulator takes every array")
def test_only_heavy_work_on_a_large_host_array_looks_for_a_gpu(monkeypatch):
    looked = []
    monkeypatch.setattr(presence, "obstacle", lambda: looked.append(1) or "it is away")
    monkeypatch.setattr(table, "MIN_HOST_BYTES_FOR_GPU", X.nbytes)
    monkeypatch.setattr(table, "LARGE_HOST_BYTES", X.nbytes)
    monkeypatch.setattr("numba_softmax._support.threads.available", lambda: 1)
    assert_right(ns.softmax(X), "softmax", X)
    assert 'cpu: x is on the host, where the CPU beats a trip to a GPU; device="cuda"' in repr(
        ns.explain(X)
    )
    assert not ns.js_divergence(X[1:], X[1:]).any()
    assert not looked
    assert not ns.js_divergence(X, X).any()
    assert looked


@pytest.mark.exhaustive
def test_ctrl_c_while_numba_is_first_imported(tmp_path):
    script = """
import signal, sys, numba_softmax as ns
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0] == "numba.core.dispatcher":
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
try:
    ns.softmax([0, 0.], device="cpu")
except KeyboardInterrupt:
    print(ns.softmax([0, 0.], device="cpu"))
"""
    environment = {**os.environ, "NUMBA_SOFTMAX_CACHE_DIR": str(tmp_path)}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment) == b"[0.5 0.5]\n"
    )


def test_an_out_that_numpy_can_only_copy():
    class Copying:
        def __array__(self, dtype=None, copy=None):
            return X.copy()

        def __dlpack__(self):
            raise BufferError

    with pytest.raises(TypeError, match="out is a Copying, which gives NumPy only a copy"):
        ns.softmax(X, out=Copying())


def test_an_out_whose_rows_interleave_without_overlapping():
    out = np.ndarray((3, 5), np.float32, np.zeros(99, np.float32), strides=(20, 12))
    assert_right(ns.softmax(X, out=out), "softmax", X)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_torch_tensors_on_the_cpu(dtype):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X).to(getattr(torch, dtype)).T
    torch.testing.assert_close(ns.softmax(x, 0), x.softmax(0))
    out = torch.empty(5, dtype=torch.float64)
    assert ns.logsumexp(x, out=out, dtype=torch.float64) is out
    torch.testing.assert_close(out, x.double().logsumexp(-1))

    x.requires_grad_()
    with pytest.raises(TypeError, match=r"x requires a gradient.*numba_softmax\.torch"):
        ns.softmax(x)
    with torch.no_grad():
        torch.testing.assert_close(ns.softmax(x), x.softmax(-1))


def test_jax_arrays_on_the_cpu():
    jax = pytest.importorskip("jax")
    y = ns.softmax(jax.device_put(X, jax.devices("cpu")[0]))
    assert isinstance(y, jax.Array)
    assert_right(np.asarray(y), "softmax", X)


def test_the_float64_exponential():
    exp, exp_of_gap = exp64.exponentials(lambda function: function)
    x = np.concatenate([np.linspace(-708, 709, 20001), [-np.inf, -800, 800, np.inf, np.nan, 0]])
    gaps = x[~(x > 0)]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose([*map(exp, x)], np.exp(x), rtol=2e-15)
        np.testing.assert_allclose([*map(exp_of_gap, gaps)], np.exp(gaps), rtol=2e-15)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (ns.log_prob, {"indices": [0, 3]}, ValueError, "indices holds 3, which is neither one of"),
        (ns.log_prob, {"indices": [0]}, ValueError, r"indices has shape \(1,\)"),
        (ns.log_prob, {"indices": [0.0, 1.0]}, TypeError, "indices must hold integers"),
        (ns.log_prob, {"indices": [0, 1], "axis": None}, TypeError, "axis must be one integer"),
        (ns.kl_divergence, {"y": np.zeros(3)}, ValueError, r"y has shape \(3,\), but x has"),
        (ns.js_divergence, {"y": np.zeros((2, 3)), "beta": 0}, ValueError, "beta must be between"),
        (ns.cross_entropy, {"targets": np.zeros((2, 2))}, ValueError, r"has shape \(2, 2\)"),
        (
            ns.cross_entropy,
            {"targets": np.zeros((2, 3)), "ignore_index": 1},
            ValueError,
            "are prob",
        ),
        (ns.cross_entropy, {"targets": [0, 1], "z_loss": -1}, ValueError, "z_loss must not be"),
        (ns.entropy, {"batch_invariant": True, "axis": 0}, ValueError, "axis to be the last"),
        (ns.entropy, {"batch_invariant": True, "kernel": "warp"}, ValueError, "chooses the kernel"),
        (ns.entropy, {"batch_invariant": "yes"}, TypeError, "batch_invariant must be True or"),
    ],
)
def test_refusals_of_the_functions_for_training(function, arguments, error, message):
    is_summed = function is ns.cross_entropy
    out = np.full(() if is_summed else 3 if arguments.get("axis") == 0 else 2, 7.0)
    with pytest.raises(error, match=message):
        function(np.zeros((2, 3)), out=out, **arguments)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"offsets": [1, 3]}, ValueError, "offsets must go from 0 to 3, the length of x"),
        ({"offsets": [0, 2, 1, 3]}, ValueError, "offsets must never fall; they go from 2 to 1"),
        ({"offsets": [[0, 3]]}, ValueError, "offsets must have one axis"),
        ({"offsets": [0.0, 3.0]}, TypeError, "offsets must hold integers"),
        ({"offsets": 3}, TypeError, "offsets must be an array of integers"),
        ({"offsets": [0, 1, 3], "temperature": [1, 1, 1]}, ValueError, r"broadcast to \(2,\)"),
    ],
)
def test_refusals_of_ragged_groups(arguments, error, message):
    with pytest.raises(error, match=message):
        ns.segment_softmax(np.zeros(3), **arguments)


@pytest.mark.exhaustive
def test_out_may_overlap_x_in_a_call_that_reads_twice():
    x, indices = np.log([[1.0, 3.0], [2.0, 2.0]]), [0, 1]
    log_p, _ = ns.log_prob(x, indices, return_entropy=True, batch_invariant=True, out=x[:, 0])
    np.testing.assert_allclose(log_p, np.log([1 / 4, 1 / 2]))

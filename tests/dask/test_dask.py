"""Dask arrays, whose rows may span chunks."""

import numpy as np
import pytest

from ..operations.examples import MOMENTS, TOP_TWO, expected
from ..reference import FORWARD, assert_right, logits
from ..targets import needs_gpu
from ..tiers import exhaustive

da = pytest.importorskip("dask.array", reason="needs the dask extra")

import numba_softmax.dask as nd  # noqa: E402

INF = np.inf
SPECIAL = np.full((7, 90), -INF, np.float32)
SPECIAL[0, 3], SPECIAL[1, [0, -1]], SPECIAL[2, [0, -1]] = np.nan, (0, -30), INF
SPECIAL[3, [0, -1]], SPECIAL[4], SPECIAL[5, 40:42] = 3e9, np.finfo(np.float32).min, (0, 1)


def check(function, x, chunks, **options):
    lazy = getattr(nd, function)(da.from_array(x, chunks, asarray=False), **options)
    result = lazy.compute()
    assert (lazy.shape, lazy.dtype) == (result.shape, result.dtype)
    options.pop("dtype", None)
    assert_right(np.asarray(result), function, x, **options)
    return lazy


@pytest.mark.parametrize("function", FORWARD)
@pytest.mark.parametrize(
    ("chunks", "axis"),
    [
        ((2, -1), -1),
        ((2, 30), 1),
        exhaustive((2, 30), 0),
        ((2, 30), None),
        ((-1, 1), 1),
        ((5, (0, 70)), 1),
    ],
)
def test_any_chunks_and_axes(function, chunks, axis):
    check(function, logits((5, 70)), chunks, axis=axis)


@pytest.mark.parametrize("function", FORWARD)
def test_special_values_across_chunks(function):
    check(function, SPECIAL, (4, 20))


def test_small_terms_survive_many_chunks():
    x = np.full(16385, -17, np.float32)
    x[0] = 0
    check("softmax", x, 64)


@pytest.mark.parametrize("name", [exhaustive(MOMENTS), TOP_TWO])
def test_other_states(name):
    x = logits((3, 140))
    lazy = nd._call(name, da.from_array(x, (2, 2)), 1, None, None)
    np.testing.assert_allclose(lazy.compute(), expected(name, x, 1), rtol=2e-5)


@pytest.mark.exhaustive
def test_types_options_and_masks():
    assert check("logsumexp", logits((4, 9), np.float16), 3, keepdims=True).dtype == np.float16
    assert check("softmax", logits((4, 9), np.float16), 3, dtype="f4").dtype == np.float32
    assert check("logsumexp", np.arange(9), 3, temperature=0.5).dtype == np.float64
    check("softmax", np.ma.masked_less(logits((4, 9)), [[0], [0], [0], [99]]), 3)


def test_chunks_of_unknown_size():
    x = logits(70)
    lazy = da.from_array(x, 9)
    assert_right(nd.softmax(lazy[lazy > 0]).compute(), "softmax", x[x > 0])


def test_it_is_lazy_and_never_gathers_the_axis():
    def fail(chunk):
        raise AssertionError

    x = da.zeros((4, 10**9), chunks=(2, 10**7)).map_blocks(fail, meta=np.empty((0, 0)))
    y = nd.softmax(x)
    assert y.chunks == x.chunks
    assert not any(name.startswith("concatenate") for name in y.dask.layers)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": da.zeros(3, dtype=complex)}, TypeError, "x must hold"),
        ({"axis": 1}, np.exceptions.AxisError, "axis 1 is out of bounds"),
        ({"temperature": 0}, ValueError, "temperature must be above 0"),
        ({"temperature": np.ones(3)}, TypeError, "temperature must be a real number"),
        ({"dtype": int}, TypeError, "dtype must be one of"),
    ],
)
def test_refusals_come_before_any_computing(options, error, message):
    with pytest.raises(error, match=message):
        nd.softmax(**{"x": da.zeros(3), **options})


def test_on_a_cluster_of_two_processes():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        for function in FORWARD:
            check(function, logits((4, 3000)), (2, 500))
            check(function, SPECIAL, (4, 20))
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(done) == 2
    assert all(done.values())


@needs_gpu
@pytest.mark.parametrize("function", FORWARD)
@pytest.mark.parametrize(("x", "axis"), [(SPECIAL, 1), (logits((50, 700), np.float64), 0)])
def test_cupy_chunks_stay_on_the_gpu(function, x, axis):
    cupy = pytest.importorskip("cupy")
    lazy = getattr(nd, function)(da.from_array(cupy.asarray(x), (4, 20), asarray=False), axis)
    result = lazy.compute()
    assert isinstance(result, cupy.ndarray)
    assert_right(result.get(), function, x, axis=axis)

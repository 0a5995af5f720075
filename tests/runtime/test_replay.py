"""A repeated call is replayed, and gives and refuses just what the function itself would."""

import inspect
import weakref

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._arrays.keys import key_function
from numba_softmax._options.table import OPTIONS
from numba_softmax._options.values import LIMITED_IN_MAGNITUDE, magnitudes_of
from numba_softmax._runtime import dispatch, replay

from ..targets import HAS_GPU, SIMULATED, needs_gpu
from ..tiers import exhaustive


def in_library(name):
    """Return the function that gives a NumPy array to a library, and its arguments for a call."""
    if name in ("host", "trip"):
        return (lambda array: array), {"device": "cpu" if name == "host" else "cuda"}
    if name == "numba":
        from numba_softmax.device import cuda

        return cuda.to_device, {}
    if name == "jax":
        return pytest.importorskip("jax.numpy").asarray, {}
    module = pytest.importorskip(name)
    on_gpu = {"device": "cuda"} if name == "torch" and HAS_GPU else {}
    return (lambda array: module.asarray(array, **on_gpu)), {}


def on_host(result):
    if isinstance(result, tuple):
        return [on_host(each) for each in result]
    for method in ("copy_to_host", "get", "cpu"):
        if hasattr(result, method):
            return np.asarray(getattr(result, method)())
    return np.asarray(result)


def calls(rng, array):
    """Return each function's arguments. All the arrays and floats differ from call to call."""

    def x():
        return array(rng.standard_normal((3, 20), np.float32))

    def between(low, high):
        return float(rng.uniform(low, high))

    targets = array(rng.integers(20, size=3).astype(np.int32))
    ids = array(rng.permutation(np.arange(20, dtype=np.int32) % 4))
    where = array(np.arange(20) != rng.integers(20))
    return {
        "plain": (ns.softmax, [x()], {}),
        "numbers": (
            ns.softmax,
            [x(), 0],
            {"scale": between(-2, -1), "temperature": np.float32(between(2, 3))},
        ),
        "filter": (ns.log_softmax, [x()], {"min_p": between(0.1, 0.5), "where": where}),
        "two axes": (ns.logsumexp, [x(), (0, 1)], {"b": between(2, 3), "return_sign": True}),
        "loss": (ns.cross_entropy, [x(), targets], {"label_smoothing": between(0.1, 0.9)}),
        "gradient": (ns.cross_entropy_and_gradient, [x(), targets], {"z_loss": between(0.1, 0.9)}),
        "log_prob": (ns.log_prob, [x(), targets], {"return_entropy": True}),
        "draw": (ns.sample, [x(), between(0.1, 0.9)], {"top_k": 5, "top_p": between(0.5, 0.9)}),
        "picks": (ns.softmax_top_k, [x(), 2], {"bias": x()}),
        "divergence": (ns.js_divergence, [x(), x()], {"beta": 0.3}),
        "ragged": (ns.segment_softmax, [x(), ns.groups_of(ids, 4), 1], {}),
        "backward": (ns.softmax_backward, [x(), x()], {"scale": between(2, 3)}),
    }


@pytest.fixture
def full_calls(monkeypatch):
    """The operations that have gone the whole way, through their checks."""
    made, make_request = [], dispatch.make_request
    monkeypatch.setattr(
        dispatch, "make_request", lambda *given: made.append(given[0]) or make_request(*given)
    )
    return made


QUICK = ("plain", "numbers", "loss")
CASES = list(calls(np.random.default_rng(0), np.asarray))
ON_A_GPU = [pytest.param(name, marks=needs_gpu) for name in ("trip", "numba", "cupy")]


@pytest.mark.parametrize("library", ["host", *map(exhaustive, ("torch", "jax")), *ON_A_GPU])
@pytest.mark.parametrize("case", [each if each in QUICK else exhaustive(each) for each in CASES])
def test_new_arrays_and_numbers_give_the_bits_of_a_full_call(full_calls, case, library):
    rng, (array, placement) = np.random.default_rng(1), in_library(library)
    for is_first in (True, False, False):
        function, args, keywords = calls(rng, array)[case]
        full_calls.clear()
        result = function(*args, **keywords, **placement)
        assert bool(full_calls) == is_first
        expected = inspect.unwrap(function)(*args, **keywords, **placement)
        assert type(result) is type(expected)
        np.testing.assert_equal(on_host(result), on_host(expected))


X = np.float32([[0, 1, 2], [3, 5, 4]])


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("function", "right", "wrong"),
    [
        *((ns.softmax, {"temperature": 0.5}, {"temperature": t}) for t in (0.0, -1.0, np.nan)),
        (ns.softmax, {"temperature": 2.0}, {"temperature": 2e38}),
        (ns.softmax, {"temperature": 2.0}, {"temperature": np.inf}),
        (ns.softmax, {"axis": 1}, {"axis": True}),
        (ns.softmax, {"axis": (1,)}, {"axis": (1.0,)}),
        (ns.softmax, {"out": X.copy()}, {"out": read_only(X.copy())}),
        (ns.softmax, {"temperature": X[:, :1] + 1}, {"temperature": X[:, :1] + 0}),
        (ns.cross_entropy, {"targets": np.array([0, 2])}, {"targets": np.array([0, 3])}),
        exhaustive(ns.sample, {"uniform": 0.5}, {"uniform": 1.5}),
    ],
)
def test_a_wrong_value_is_refused_as_in_a_first_call(function, right, wrong):
    with pytest.raises((TypeError, ValueError)) as first:
        function(X, **wrong)
    for _ in range(2):
        function(X, **right)
    with pytest.raises(first.type) as later:
        function(X, **wrong)
    assert str(later.value) == str(first.value)


@pytest.mark.parametrize(
    "calls",
    [
        [{"temperature": np.array(t)} for t in (0.5, 0.25)],  # These are read as numbers.
        [{"alpha": alpha} for alpha in (1.0, 0.5, 1, 2, 1.0)],
        [{"scale": scale} for scale in (0.5, 0.0, 3, 4)],
        [{"bias": X}, {"bias": 2 * X}, {"bias": X}],  # The first is `x` itself.
    ],
)
def test_a_value_that_changes_is_never_taken_from_the_first_call(calls):
    for keywords in calls:
        np.testing.assert_equal(ns.softmax(X, **keywords), ns.softmax.__wrapped__(X, **keywords))


@pytest.mark.exhaustive
def test_a_number_that_a_function_derives_others_from():
    for beta in (0.3, 0.3, 0.6, 0.3):
        given = {"y": X[::-1], "beta": beta}
        np.testing.assert_equal(
            ns.js_divergence(X, **given), ns.js_divergence.__wrapped__(X, **given)
        )


def test_a_call_in_place_serves_one_with_another_out(full_calls):
    x, out = X.copy(), np.empty_like(X)
    expected = ns.softmax(x, out=x).copy()
    x[...] = X
    assert ns.softmax(x, out=out) is out
    assert len(full_calls) == 1
    np.testing.assert_equal([x, out], [X, expected])


def test_no_array_is_kept_alive():
    x = X.copy()
    references = [weakref.ref(each) for each in (x, ns.softmax(x, bias=x[0]))]
    del x
    assert replay.recipes
    assert [each() for each in references] == [None, None]


def test_no_check_of_a_number_changes_within_a_range_that_shares_a_key():
    def is_accepted(check, value):
        try:
            return check("option", value) == value
        except ValueError:
            return False

    sizes = [1.0001e-30, 1e-9, 0.5, np.nextafter(1, 0), np.nextafter(1, 2), 2, 1e9, 0.9999e30]
    for name, option in OPTIONS.items():
        outcomes = {}
        for value in (sign * float(size) for size in sizes for sign in (1, -1)):
            least, most = (
                magnitudes_of(name, "float32") if name in LIMITED_IN_MAGNITUDE else (0, np.inf)
            )
            is_checked = option.check and "float64" in option.accepts.dtypes
            outcome = is_checked and is_accepted(option.check, value), least <= abs(value) <= most
            assert outcomes.setdefault(key_function(float)(value), outcome) == outcome, name
            assert value != option.off
        assert len(outcomes) == 3


@pytest.mark.skipif(SIMULATED, reason="PyTorch's tensors stay on the CPU")
def test_a_tensor_that_would_lose_a_derivative_is_refused_after_one_that_would_not():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, device="cuda" if HAS_GPU else "cpu", requires_grad=True)
    with torch.no_grad():
        ns.softmax(x), ns.softmax(x)
    with pytest.raises(TypeError, match="x requires a gradient"):
        ns.softmax(x)
    with torch.autograd.forward_ad.dual_level():
        ns.softmax(x.detach())
        dual = torch.autograd.forward_ad.make_dual(x.detach(), x.detach())
        with pytest.raises(TypeError, match="x has a tangent"):
            ns.softmax(dual)


def test_an_axis_that_is_given_as_an_array_is_read_each_time():
    x = np.arange(9.0).reshape(3, 3) ** 2
    for axis in (0, 1):
        np.testing.assert_array_equal(ns.logsumexp(x, (np.array(axis),)), ns.logsumexp(x, axis))


def test_calls_of_several_steps_on_tensors_are_replayed(monkeypatch):
    torch = pytest.importorskip("torch")
    from numba_softmax import torch as nt

    x, y, uniform = torch.randn(4, 10), torch.rand(4, 10), torch.rand(4)

    def results():
        return nt.sample(x, uniform), nt.js_divergence(x, y), nt.logsumexp(x, -1, b=y)

    first = results()
    monkeypatch.setattr(dispatch, "call", None)
    torch.testing.assert_close(results(), first, rtol=0, atol=0)


def test_tensors_of_one_size_in_more_layouts_than_are_remembered():
    torch = pytest.importorskip("torch")
    x = torch.randn(2**12)
    for rows in [2**n for n in range(12)] * 2:
        for view in (x.view(rows, -1), x.view(-1, rows).T):
            torch.testing.assert_close(ns.softmax(view), view.softmax(-1))

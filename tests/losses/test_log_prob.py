"""The log-probability at each row's index, with and without the entropy, on every target."""

import ctypes
import mmap

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._runtime.dispatch import call

from ..operations.test_values import INF, NAN, f32
from ..reference import FLOATS, assert_right, exact, logits
from ..targets import HAS_GPU, TARGETS
from ..tiers import exhaustive


def check_pair(target, x, indices, **options):
    log_p, entropy = target.call("log_prob", x, indices, return_entropy=True, **options)
    assert_right(log_p, "log_prob", x, indices, **options)
    is_ignored = indices == options.pop("ignore_index", -100)
    expected = np.where(is_ignored, 0, exact("entropy", x, **options)).astype(float)
    np.testing.assert_allclose(entropy, expected, rtol=2e-5)
    assert entropy.dtype == log_p.dtype
    return log_p, entropy


def test_a_long_row_of_halves(target, longest):
    x = logits((3, longest(9001)), FLOATS[1])
    x[0, 0] = 40  # A confident index.
    indices = np.array([0, -100, x.shape[1] - 1])
    assert target.check("log_prob", x, indices).dtype == np.float32
    check_pair(target, x, indices)


@pytest.mark.parametrize("axis", [1, exhaustive(0)])
def test_options(target, axis):
    x = logits((20, 20))
    where = np.arange(400).reshape(20, 20) % 7 != 3
    where[2] = where[:, 2] = False
    x[~where] = NAN
    temperature = np.expand_dims(f32(np.linspace(0.3, 2, 20)), axis)
    options = {"axis": axis, "softcap": 4.0, "temperature": temperature, "where": where}
    check_pair(target, x, np.arange(20, dtype=np.int16), ignore_index=5, **options)


def test_special_values(target):
    x = f32([[0, -30], [0, -INF], [0, -INF], [NAN, 0], [NAN, 0], [INF, 0], [-INF, -INF]])
    indices = np.array([0, 0, 1, -100, 1, 1, 0])
    log_p, entropy = target.call("log_prob", x, indices, return_entropy=True)
    np.testing.assert_allclose(log_p, [-9.357623e-14, 0, -INF, 0, NAN, NAN, NAN], rtol=2e-5)
    np.testing.assert_allclose(entropy, [2.9008631e-12, 0, 0, 0, NAN, NAN, NAN], rtol=2e-5)


@pytest.mark.exhaustive
def test_an_index_that_a_gpu_cannot_check_spoils_its_row(target, monkeypatch):
    monkeypatch.setattr("numba_softmax._runtime.host.check_host_values", lambda *_: None)
    indices = np.array([45, -1, 2**62, 1])
    for result in target.call("log_prob", logits((4, 45)), indices, return_entropy=True):
        assert np.isnan(result).tolist() == [True, True, True, False]


# The strided kernel loads neighbouring rows together, so it cannot leave one out.
one_row_at_a_time = pytest.mark.parametrize(
    "target", [each for each in TARGETS if each.name != "strided"], ids=lambda target: target.name
)


@pytest.fixture
def unreadable_middle_row(target, longest):
    """Three rows, of which the second is on pages that kill the process if they are read."""
    if HAS_GPU and target.name != "cpu":
        pytest.skip("a GPU gets a copy of the whole array")
    length = 4099 if target.name == "cpu" else longest(4099) - 1
    pitch = 5 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * pitch), np.float32).reshape(3, -1)
    x = memory[:, 1 : 1 + length]
    x[...] = readable = logits(x.shape)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory[1].ctypes.data), pitch, 0)
    return x, readable


@one_row_at_a_time
def test_an_ignored_row_is_not_read(target, unreadable_middle_row):
    x, readable = unreadable_middle_row
    indices = np.array([7, 3, 0])
    arguments = {"ignore_index": 3, **target.run_arguments}
    assert_right(
        ns.log_prob(x, indices, **arguments), "log_prob", readable, indices, ignore_index=3
    )
    loss = ns.cross_entropy(x, indices, **arguments)
    assert_right(loss, "cross_entropy", readable, indices, ignore_index=3)


@one_row_at_a_time
@pytest.mark.parametrize("name", ["log_prob_backward", exhaustive("cross_entropy_backward")])
def test_nor_is_it_in_the_backward_pass(target, unreadable_middle_row, name):
    x, readable = unreadable_middle_row
    options = {"targets": np.array([7, -100, 0]), "ignore_index": -100.0, "upstream": 1.0}
    options |= {"target_gradient": 0.5, "label_sum": -1.0}
    if name == "log_prob_backward":
        logsumexp = f32(exact("logsumexp", readable, keepdims=True))
        options |= {"row_max": 0.0, "log_sum": logsumexp}
    (gradient,) = call(name, (x, None), -1, options, **target.run_arguments)
    expected = -exact("softmax", readable).astype(float)
    expected[1], expected[0, 7], expected[2, 0] = 0, 0.5, 0.5
    np.testing.assert_allclose(gradient, expected, rtol=2e-5)

"""Host arrays that go to the GPU in several chunks, here of a few hundred bytes."""

from functools import partial

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._runtime import table
from numba_softmax._runtime.dispatch import call
from numba_softmax._runtime.transfer import chunks

from ..operations.examples import MOMENTS, TOP_TWO, expected
from ..operations.test_options import OPTIONS
from ..operations.test_values import INF, NAN, f32
from ..reference import assert_right, logits, operands
from ..tiers import exhaustive

pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True)
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "SPARE_BYTES", chunks.SPARE_BYTES + table.CHUNK_BYTES - 400)
    for name, value in {
        "CHUNK_BYTES": 400,
        "MIN_CHUNK_COLUMNS": 2,
        "SPLIT_CHUNK_COLUMNS": 2,
    }.items():
        monkeypatch.setattr(table, name, value)


def check(function, *inputs, out=None, kernel=None, **options):
    before = [array.copy() for array in inputs]
    result = getattr(ns, function)(*inputs, out=out, kernel=kernel, device="cuda", **options)
    assert_right(result, function, *before, **options)
    return result


@pytest.mark.parametrize("function", ["softmax", "logsumexp", "softmax_backward"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((7, 20), 1), ((2, 150), 1), ((70, 3), 0), ((3, 2, 40), (0, 2))]
)
def test_whole_rows_and_split_ones(function, shape, axis):
    check(function, *operands(function, shape, axis=axis), axis=axis)


def test_explain_says_how_the_array_is_cut():
    assert "one of 4 chunks, which each go to the GPU once" in repr(
        ns.explain(logits((7, 20)), device="cuda")
    )
    assert "twice, as rows span them" in repr(ns.explain(logits(150), device="cuda"))


@pytest.mark.parametrize("shape", [(2, 2, 44), (2, 2, 8)])
def test_all_options(shape):
    keys = shape[-1]
    options = {**OPTIONS, "bias": OPTIONS["bias"][..., :keys], "where": OPTIONS["where"][:, :keys]}
    check("log_softmax", logits(shape), **options)


def test_causal_limits_follow_the_chunk():
    check("softmax", logits((16, 9)), causal=True)
    check("softmax", logits((3, 51)), causal=True)


@pytest.mark.parametrize("function", ["softmax", "logsumexp"])
def test_special_values_in_split_rows(function):
    x = np.full((5, 120), -INF, np.float32)
    x[0, 3], x[1, [0, -1]], x[2, [0, -1]], x[3, [0, -1]] = NAN, (0, -30), INF, 3e9
    check(function, x)


def test_states_of_three_and_four_numbers():
    x, weights = logits((2, 90)), 0.1 + abs(logits(90, seed=1))
    check("logsumexp", x, b=weights)
    options = {"weight": weights, "label_smoothing": 0.2, "temperature": 0.5, "reduction": "none"}
    check("cross_entropy", x, np.array([89, 1]), **options)


@pytest.mark.parametrize("name", [MOMENTS, TOP_TWO])
@pytest.mark.parametrize(("shape", "axis"), [((2, 150), 1), exhaustive((70, 3), 0)])
def test_other_states(name, shape, axis):
    x = logits(shape)
    (result,) = call(name, (x, None), axis, {}, keepdims=True, device="cuda")
    np.testing.assert_allclose(result, expected(name, x, axis), rtol=2e-5)


def test_a_result_that_depends_on_the_targets_place_is_refused():
    options = {"targets": 3.0, "ignore_index": -1.0, "upstream": 1.0}
    options |= {"target_gradient": 1.0, "label_sum": 1.0}
    with pytest.raises(ValueError, match="rows must fit in a chunk"):
        call("cross_entropy_backward", (logits(150), None), -1, options, device="cuda")


def test_in_place_on_a_gapped_big_endian_array():
    memory = logits((2, 120), ">f4")
    gaps, x = memory[:, 1::2].copy(), memory[:, ::2]
    y = check("softmax", x, out=x).astype(np.float32)
    np.testing.assert_array_equal(memory[:, 1::2], gaps)
    ns.softmax(f32(np.zeros(x.shape)), beta=2, out=x, device="cuda")
    np.testing.assert_allclose(x, 2 * y + 1 / 60, rtol=2e-5)


def test_a_forced_kernel_has_the_limits_of_the_whole_row():
    check("softmax", logits(100), kernel="block")
    with pytest.raises(ValueError, match='kernel="warp" cannot serve 1 row of 2000'):
        ns.softmax(logits(2000), kernel="warp")


def test_the_states_of_entropy_and_the_divergences():
    x, y, indices = logits((2, 150)), logits((2, 150), seed=1), np.array([149, -100])
    log_p, entropy = ns.log_prob(x, indices, return_entropy=True, device="cuda")
    assert_right(log_p, "log_prob", x, indices)
    assert_right(entropy[:1], "entropy", x[:1])
    check("js_divergence", x, y, where=y > -2)
    assert not check("kl_divergence", x, x).any()


@pytest.mark.exhaustive
def test_probabilities_as_targets_in_split_rows():
    x = logits((2, 150))
    check("cross_entropy", x, ns.softmax(-x), label_smoothing=0.1, z_loss=0.01)


@pytest.mark.exhaustive
@pytest.mark.parametrize("shape", [(7, 20), (2, 150)])
def test_selections(shape):
    x = logits(shape)
    for select in (
        partial(ns.softmax, top_k=3),
        partial(ns.sample, uniform=np.linspace(0.1, 0.9, len(x)), return_log_prob=True),
        partial(ns.softmax_top_k, k=3),
    ):
        np.testing.assert_allclose(select(x, device="cuda"), select(x, device="cpu"), rtol=2e-5)


@pytest.mark.parametrize("length", [exhaustive(n) for n in (8, 30, 60, 100)])
def test_a_soft_capped_threshold_is_applied_where_it_was_found(length):
    kept = ns.softmax(3 * logits((8, length)), softcap=30.0, top_k=1, device="cuda")
    np.testing.assert_array_equal(kept.max(1), 1)

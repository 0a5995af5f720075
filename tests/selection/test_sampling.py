"""Filters, sampling and top-k, against a sort in extended precision."""

import numpy as np
import pytest

from ..operations.test_values import INF, NAN, f32
from ..reference import FLOATS, assert_right, exact, logits
from ..targets import SIMULATED, TARGETS
from ..tiers import case, exhaustive

Z = f32(np.log([0.1, 0.4, 0.2, 0.3]))
SELECTING = [each for each in TARGETS if each.name not in ("strided", "cooperative")]
pytestmark = pytest.mark.parametrize("target", SELECTING, ids=lambda target: target.name)


def check_filtered(target, name, x, **options):
    result = target.call(name, x, **options)
    assert_right(result, name, x, **options)
    is_dropped = exact("log_softmax", x, **options) == -INF
    assert (result[is_dropped] == (0 if name == "softmax" else -INF)).all()


def check_sample(target, x, uniform, **options):
    indices, _ = target.check("sample", x, uniform, return_log_prob=True, **options)
    assert indices.dtype == np.int64


@pytest.fixture
def length(target, longest):
    """A row that several warps share, if the kernel has them."""
    if not SIMULATED:
        return longest(20004) if target.name != "block" else 20004
    return {"warp": 203, "auto": 44}.get(target.name, 1100)


def test_known_results(target):
    x = np.stack([Z, Z, Z, Z, f32([1, 1, 1, 0])])
    top_k, top_p, min_p = np.array([[2, 0, -1, 3, 2], [1, 0.65, 1, 0.75, 1], [0, 0, 0.6, 0, 0]])[
        ..., None
    ]
    result = target.call("softmax", x, top_k=top_k.astype(np.int32), top_p=top_p, min_p=min_p)
    expected = [[0, 4 / 7, 0, 3 / 7]] * 4 + [[1 / 3, 1 / 3, 1 / 3, 0]]
    np.testing.assert_allclose(result, expected, rtol=2e-6)


@pytest.mark.parametrize(
    ("name", "dtype", "filters"),
    [
        case("softmax", FLOATS[1], {"top_k": 50, "top_p": 0.9}, quick=True),
        case("log_softmax", FLOATS[2], {"top_p": 0.8, "temperature": 1.5}, quick=False),
        case("log_softmax", FLOATS[3], {"top_k": 30, "min_p": 0.001}, quick=False),
        case("softmax", FLOATS[0], {"top_k": 40, "softcap": 8.0, "dtype": "float32"}, quick=False),
    ],
)
@pytest.mark.exhaustive
def test_filters_on_peaked_flat_and_tied_rows(target, length, name, dtype, filters):
    is_over_limit = dtype == np.float64 and not SIMULATED and target.name in ("warp", "block")
    x = logits((3, length // 4 if is_over_limit else length))  # Registers hold a quarter as many.
    x[1] *= 1e-3
    x[2] = np.round(x[2])
    x = x.astype(dtype)
    if "dtype" in filters:
        assert target.call(name, x[:0], **filters).dtype == filters["dtype"]
    check_filtered(target, name, x, **{k: v for k, v in filters.items() if k != "dtype"})


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_top_k_is_exact_among_neighbouring_floats_of_any_size(target, dtype):
    info, steps = np.finfo(dtype), np.random.default_rng(0).permutation(24).astype(dtype)
    x = np.stack(
        [
            1 + steps * info.eps,
            (steps - 12) * info.smallest_subnormal,
            np.where(steps > 20, 0, -(1 + steps * info.eps) * dtype(1e30)),
            np.where(steps > 20, 0, info.min * (1 - steps * info.eps)),
            np.where(steps % 2, dtype(-0.0), dtype(0)),
        ]
    )
    result = target.call("log_softmax", x, top_k=7)
    np.testing.assert_array_equal(result > -INF, exact("log_softmax", x, top_k=7) > -INF)


@pytest.mark.exhaustive
def test_filters_come_after_the_other_options(target):
    x, where = logits((2, 3, 21)), np.arange(21) % 4 > 0
    x[..., ~where] = NAN
    options = {"scale": -0.7, "bias": logits(21, seed=1), "where": where, "causal": True}
    check_filtered(target, "softmax", x, top_k=np.array([[3], [99], [0]]), min_p=0.05, **options)


@pytest.mark.exhaustive
def test_special_rows_and_settings_that_a_gpu_cannot_check(target, monkeypatch):
    monkeypatch.setattr("numba_softmax._runtime.host.check_host_values", lambda *_: None)
    x = f32([[0, NAN], [0, INF], [-INF, -INF], [0, -INF], [0, 1], [0, 1], [0, 1]])
    top_p = f32([0.5, 0.5, 0.5, 0.5, 0, 1.5, NAN])[:, None]
    expected = [[NAN] * 2] * 3 + [[1, 0], [0, 1]] + [[NAN] * 2] * 2
    np.testing.assert_array_equal(target.call("softmax", x, top_p=top_p), expected)
    expected[2] = [0, 0]
    np.testing.assert_array_equal(target.call("softmax", x, top_p=top_p, where=x != 9), expected)


@pytest.mark.exhaustive
def test_known_draws_greedy_rows_and_rows_with_nothing_to_draw(target, monkeypatch):
    monkeypatch.setattr("numba_softmax._runtime.host.check_host_values", lambda *_: None)
    x, uniform, temperature, top_k, index, log_p = zip(
        (Z, 0, 1, 0, 0, Z[0]),
        (Z, 0.45, 1, 0, 1, Z[1]),
        (Z, 0.6, 1, 0, 2, Z[2]),
        (Z, 1 - 1e-12, 1, 0, 3, Z[3]),
        (Z, 0, 1, 2, 1, np.log(4 / 7)),
        ([-INF, 0, 0, -200], 1 - 1e-12, 1, 0, 2, np.log(0.5)),
        ([0, 3, 3, 1], 0.9, 0, 0, 1, 0),
        ([0, 3, INF, 1], 0.9, 0, 0, 2, 0),
        ([0, 3, INF, 1], 0.9, 1, 0, -1, NAN),
        ([0, 3, NAN, 1], 0.9, 0, 0, -1, NAN),
        ([-INF] * 4, 0.5, 1, 0, -1, NAN),
        (Z, 1, 1, 0, -1, NAN),
        (Z, 0.5, -1, 0, -1, NAN),
        strict=True,
    )
    options = {"temperature": f32(temperature)[:, None], "top_k": np.array(top_k)[:, None]}
    result = target.call("sample", f32(x), np.array(uniform), return_log_prob=True, **options)
    np.testing.assert_array_equal(result[0], index)
    np.testing.assert_allclose(result[1], log_p, rtol=2e-5)


@pytest.mark.parametrize(
    "options",
    [
        exhaustive({}),
        exhaustive({"top_k": 40, "top_p": 0.95, "min_p": 0.0001, "temperature": 1.3}),
    ],
)
def test_draws_from_long_rows(target, length, options):
    rows = 2 if SIMULATED else 50
    uniform = np.random.default_rng(1).random(rows, np.float32)
    check_sample(target, logits((rows, length), FLOATS[1]), uniform, **options)


@pytest.mark.exhaustive
def test_drawing_along_columns_into_out(target):
    x, uniform, out = logits((9, 3)), np.array([0.1, 0.5, 0.9]), np.zeros(6, np.int64)[::2]
    assert target.call("sample", x, uniform, axis=0, out=out) is out
    running = np.cumsum(exact("softmax", x, axis=0), 0)
    np.testing.assert_array_equal(out, (running > uniform).argmax(0))


def check_top_k(target, x, k, **options):
    target.check("softmax_top_k", x, k=k, **options)


@pytest.mark.parametrize(("experts", "k"), [(8, 2), exhaustive(1, 1), exhaustive(67, 64)])
def test_routing(target, experts, k):
    rows = 5 if target.name in ("cpu", "auto", "warp") else 1
    check_top_k(target, np.round(logits((rows, experts))), k, renormalize=True)


@pytest.mark.exhaustive
def test_routing_of_many_tokens_on_fewer_lanes(target):
    rows = 2 if target.name not in ("cpu", "auto") else 150 if SIMULATED else 20000
    check_top_k(target, np.round(logits((rows, 100))), 6)


@pytest.mark.exhaustive
def test_the_top_log_probabilities_of_long_rows(target, length):
    check_top_k(target, logits((2, length), FLOATS[1]), 5, log=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("renormalize", [False, True])
def test_top_k_along_columns_with_options(target, renormalize):
    x, where = logits((9, 3)), np.arange(27).reshape(9, 3) % 4 > 0
    where[:, 1], where[2:, 2] = False, False  # Nothing is visible, and less than k.
    x[~where] = NAN
    options = {"where": where, "scale": -0.5, "temperature": 0.7, "sinks": f32([1, 2, 3])}
    check_top_k(target, x, 4, axis=0, renormalize=renormalize, **options)


@pytest.mark.exhaustive
def test_top_k_of_rows_with_no_softmax(target):
    x = f32([[0, 1, NAN], [0, 1, INF], [-INF] * 3, [0, -INF, -INF]])
    values, indices = target.call("softmax_top_k", x, k=2)
    np.testing.assert_array_equal(values, [[NAN] * 2] * 3 + [[1, 0]])
    np.testing.assert_array_equal(indices, [[0, 1]] * 4)


def test_renormalized_picks_of_a_row_with_nan_are_nan(target):
    x = np.arange(16, dtype=np.float32).reshape(2, 8)
    x[0, 3] = NAN
    values, _ = target.check("softmax_top_k", x, k=2, renormalize=True)
    assert np.isnan(values).tolist() == [[True, True], [False, False]]

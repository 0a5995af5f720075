"""NumPy's 64-bit options mean the same to `numba_softmax.jax` as to the main functions."""

from functools import partial

import numpy as np
import pytest

import numba_softmax as ns

from ..reference import logits
from .test_jax import assert_close, device, jax, nj  # noqa: F401  `device` is a fixture.

X = logits((3, 7))
HALF = np.full(3, 0.5)


def column(*values, dtype=None):
    return np.array(values, dtype)[:, None]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "top_k", [column(2**32 + 1, 1 - 2**32, 1), column(2**32 + 1, 2**64 - 1, 1, dtype="u8")]
)
def test_a_top_k_beyond_32_bits_is_no_filter(top_k):
    x, uniform = np.tile(np.float32([0, -0.1]), (3, 1)), np.full(3, 0.9)
    for module in (nj, ns):
        assert module.sample(x, uniform, top_k=top_k).tolist() == [1, 1, 0]


def test_a_uniform_that_float32_would_round_to_1(device):  # noqa: F811
    gap = 20 if device == "cpu" else 10  # In a GPU's float32 sum, 1 + exp(-20) is 1.
    x, uniform = np.float32([[0, -gap, -np.inf]] * 2), np.array([1 - 2**-30, 0.5])
    draw = partial(nj.sample, uniform=uniform)
    assert ns.sample(x, uniform).tolist() == draw(x).tolist() == [1, 0]
    assert jax.jit(jax.vmap(draw))(x[None]).tolist() == [[1, 0]]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("ignored", "dtype"), [(2**32 + 1, "i8"), (2**63 - 1, "i8"), (2**32 - 1, "u4")]
)
def test_an_ignore_index_beyond_int32(ignored, dtype):
    def value_and_tangent(ignored, dtype):
        targets = np.array([1, ignored, 6], dtype)
        return jax.jvp(lambda x: nj.cross_entropy(x, targets, ignore_index=ignored), (X,), (X,))

    assert_close(value_and_tangent(ignored, dtype), value_and_tangent(-100, "i4"))


@pytest.mark.exhaustive
def test_large_integers_as_real_numbers():
    temperature = column(2**32 + 1, 1, 2)
    assert_close(nj.softmax(X, temperature=temperature), ns.softmax(X, temperature=temperature))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("cross_entropy", {"targets": np.array([0, 2**32 + 1, 0])}, "targets holds 4294967297"),
        ("log_prob", {"indices": np.array([0, 2**32 - 100, 0])}, "indices holds 4294967196"),
        ("segment_softmax", {"offsets": np.array([0, 2**32 + 1, 3])}, "offsets "),
        ("sample", {"uniform": np.array([0, -1e-60, 0])}, "uniform must be at least 0"),
        ("sample", {"uniform": HALF, "top_p": column(1, 1 + 1e-12, 1)}, "top_p must be from"),
        ("sample", {"uniform": HALF, "temperature": column(1, -1e-60, 1)}, "must not be negative"),
        ("softmax", {"temperature": column(1, 1e39, 1)}, "temperature must have a size"),
        ("softmax", {"temperature": 2e38}, "temperature must have a size"),
    ],
)
def test_a_value_out_of_range_is_not_narrowed_into_it(function, options, message):
    for module in (nj, ns):
        with pytest.raises(ValueError, match=message):
            getattr(module, function)(X, **options)


def test_integer_logits_do_not_wrap_around():
    with pytest.raises(ValueError, match=r"x holds 4294967296, .* 64-bit mode"):
        nj.softmax(np.array([2**32, 1]))

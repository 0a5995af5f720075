"""`numba_softmax.testing`: its formulas against SciPy's, and its checks against planted faults."""

import ast
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import numba_softmax as ns
from numba_softmax import testing

from ..reference import FLOATS, logits


def plain(x, sum_type=np.float64):
    terms = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    return (terms / np.cumsum(terms, 1, sum_type)[:, -1:]).astype(x.dtype)


def with_no_maximum(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def with_a_dropped_tail(x):
    whole = x.shape[1] // 4 * 4 or x.shape[1]
    terms = np.exp(x - x[:, :whole].max(1, keepdims=True))
    return terms / terms[:, :whole].sum(1, keepdims=True)


def in_chunks(x):
    """A chunk of only -inf subtracts that from itself."""
    chunks = np.array_split(x.astype(np.float64), min(2, x.shape[1]), 1)
    sums = [np.exp(c - c.max(1)[:, None]).sum(1) * np.exp(c.max(1) - x.max(1)) for c in chunks]
    return np.exp(x - x.max(1)[:, None].astype(np.float64)) / sum(sums)[:, None]


@pytest.mark.parametrize(
    ("f", "dtype", "message"),
    [
        (with_no_maximum, np.float32, "a row near 1000, .* at length 1:"),
        (with_a_dropped_tail, np.float32, "an ordinary row, at length 7:"),
        (lambda x: plain(x, np.float16), np.float32, "an ordinary row, at length 7:"),
        (lambda x: plain(x, np.float16), np.float16, r"wrong for .*, at length \d+:"),
        (in_chunks, np.float32, "a row that is -inf but for its last element, at length 7:"),
        (
            lambda x: [[__import__("math").exp(v) for v in row] for row in x],
            np.float32,
            "raised Overflow.*near 1000",
        ),
        (lambda x: plain(x).astype(np.float16), np.float32, "an ordinary row, at length 7:"),
        (lambda x: None, np.float32, "returned None"),
        (lambda x: x[0], np.float32, r"gave shape \(1,\)"),
    ],
)
@np.errstate(all="ignore")
def test_planted_faults(f, dtype, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_softmax(f, dtype=dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_right_softmax_passes(dtype):
    testing.check_softmax(plain, dtype=dtype)
    testing.check_softmax(lambda x: ns.softmax(x, out=x, device="cpu"), dtype=dtype)


def textbook(name, x, axis):
    """In the type of `x`, and with no `log1p`."""
    largest = x.max(axis, keepdims=True)
    total = np.exp(x - largest).sum(axis, keepdims=True, dtype=np.float64).astype(x.dtype)
    return {
        "softmax": np.exp(x - largest) / total,
        "log_softmax": x - largest - np.log(total),
        "logsumexp": (largest + np.log(total)).squeeze(axis),
    }[name]


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize(
    ("axis", "dtype"), [(-1, np.float32), (0, np.float32), (1, np.float64), (-3, np.float32)]
)
def test_each_function_on_each_axis(name, axis, dtype):
    check = partial(testing.check_softmax, axis=axis, dtype=dtype, function=getattr(ns, name))
    check(lambda x: textbook(name, x, axis))
    noun = "column" if axis == 0 else "row"
    with pytest.raises(AssertionError, match=rf"an ordinary {noun}, .* axis {axis} of shape \("):
        check(lambda x: textbook(name, x, axis) + 5e-5, lengths=[2])
    with pytest.raises(AssertionError, match=r"right for axis \d|f gave shape"):
        check(lambda x: textbook(name, x, (axis + 1) % x.ndim))


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize(
    ("computed", "checked"), list(permutations(["softmax", "log_softmax", "logsumexp"], 2))
)
def test_a_result_that_is_right_for_another_function(computed, checked, length, axis):
    options = {"lengths": [length], "axis": axis, "function": getattr(ns, checked)}
    with pytest.raises(AssertionError, match=rf"pass function=ns\.{computed}$"):
        testing.check_softmax(lambda x: textbook(computed, x, axis), **options)


def test_zeros_are_not_taken_for_a_log_softmax():
    with pytest.raises(AssertionError, match=r"column 0 .* got \[0.\], expected \[1.\] .*float32$"):
        testing.check_softmax(np.zeros_like, axis=0)


def test_a_logsumexp_may_keep_its_axis():
    testing.check_softmax(lambda x: textbook("logsumexp", x, 1)[:, None], function=ns.logsumexp)


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({"lengths": [1, 5]}, [(9, 1), (9, 5), (37, 5), (131, 5), (521, 5), (1031, 5)]),
        ({"lengths": [40000]}, [(9, 40000), (37, 40000)]),
        ({"lengths": [5], "rows": [4, 64], "axis": 0}, [(5, 4)] * 3 + [(5, 64)]),
        ({"lengths": [5], "rows": 10, "axis": 2}, [(2, 10, 5)]),
    ],
)
def test_the_shapes_that_are_sent(options, shapes):
    sent = []

    def f(x):
        assert x.flags.c_contiguous
        sent.append(x.shape)
        return textbook("softmax", x, options.get("axis", -1))

    testing.check_softmax(f, **options)
    assert sent == shapes


@np.errstate(all="ignore")
def test_one_row_at_a_time_still_meets_every_kind():
    with pytest.raises(AssertionError, match=r"a row near 1000, .* of shape \(1, 7\)"):
        testing.check_softmax(with_no_maximum, lengths=[7], rows=1)


def test_bad_arguments():
    with pytest.raises(ValueError, match="rows must be one or more integers above 0"):
        testing.check_softmax(plain, rows=0)
    with pytest.raises(TypeError, match="axis must be one integer"):
        testing.check_softmax(plain, axis=(0, 1))
    with pytest.raises(TypeError, match=r"function must be ns\.softmax, "):
        testing.check_softmax(plain, function=ns.entropy)
    with pytest.raises(TypeError, match="f must be a function"):
        testing.check_softmax(np.zeros(3))
    with pytest.raises(ValueError, match="lengths must be one or more"):
        testing.check_softmax(plain, lengths=[])
    with pytest.raises(TypeError, match="dtype must be one of"):
        testing.check_softmax(plain, dtype=int)
    with pytest.raises(TypeError, match="function must be one of"):
        testing.reference(scipy.special.softmax, [0])
    with pytest.raises(TypeError, match="'temprature'"):
        testing.reference(ns.softmax, [0], temprature=1)


def test_the_reference_against_scipy():
    x, y = logits((2, 3, 9), np.float64)
    p, q = scipy.special.softmax([x, y], -1)
    pairs = [
        (testing.reference(ns.softmax, x, 0, scale=2), scipy.special.softmax(2 * x, 0)),
        (testing.reference(ns.kl_divergence, x, y), scipy.special.rel_entr(p, q).sum(1)),
        (testing.reference(ns.entropy, x.tolist()), scipy.special.entr(p).sum(1)),
        (testing.reference(ns.softmax, x, alpha=2, beta=3, out=q), 2 * p + 3 * q),
        (
            testing.reference(ns.logsumexp, x, b=y, return_sign=True),
            scipy.special.logsumexp(x, 1, y, return_sign=True),
        ),
    ]
    for ours, theirs in pairs:
        np.testing.assert_allclose(np.array(ours, float), theirs, rtol=1e-12)


def test_the_reference_shares_no_maths_with_the_kernels():
    for path in Path(testing.__file__).parent.glob("*.py"):
        imports = [
            n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)
        ]
        assert not [each for each in imports if "_operations" in (each.module or "")]


@pytest.mark.parametrize(
    ("got", "expected", "message"),
    [
        (np.float32([1.00003]), [1], "1 of 1 wrong"),
        (np.float64([1 + 2e-12]), [1], "1 of 1 wrong"),
        (np.float16([1.002]), [1], "1 of 1 wrong"),
        (np.float32([np.nan, 0]), [0, np.nan], "2 of 2 wrong"),
        (np.array([3]), [4], "1 of 1 wrong"),
        (np.zeros(2), np.zeros((1, 2)), "got has shape"),
        ((np.zeros(2),), np.zeros(2), "same number of results"),
    ],
)
def test_what_is_not_close(got, expected, message):
    with pytest.raises(AssertionError, match=message):
        testing.assert_close(got, expected)


def test_tensors_of_bfloat16_that_require_gradients():
    torch = pytest.importorskip("torch")
    x = torch.tensor(logits((3, 9))).bfloat16().requires_grad_()
    testing.assert_close(x.softmax(1), testing.reference(ns.softmax, x))


def test_a_finite_mask_does_not_loosen_the_bounds():
    x, bias = logits((2, 9)), np.float32([0] * 8 + [-1e9])
    expected = testing.reference(ns.softmax, x, bias=bias)
    testing.assert_close(y := ns.softmax(x, bias=bias), expected)
    with pytest.raises(AssertionError, match="16 of 18 wrong"):
        testing.assert_close(y * np.float32(1.001), expected)


@pytest.mark.parametrize("length", [2, 33, 100])
def test_a_log_softmax_that_subtracts_a_rounded_logsumexp_is_caught(length):
    def log_softmax(x, *, maximum_first):
        top = x.max(-1, keepdims=True)
        log_sum = np.log(np.exp(x - top).sum(-1, keepdims=True))
        return x - top - log_sum if maximum_first else x - (top + log_sum)

    arguments = {"function": ns.log_softmax, "lengths": [length], "rows": 9}
    testing.check_softmax(lambda x: log_softmax(x, maximum_first=True), **arguments)
    with pytest.raises(AssertionError, match="a row near 30000"):
        testing.check_softmax(lambda x: log_softmax(x, maximum_first=False), **arguments)

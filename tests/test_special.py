"""`numba_softmax.special` gives what SciPy gives, but for the differences that the manual lists."""

import inspect

import numpy as np
import pytest
import scipy.special

from numba_softmax import special

from .reference import FORWARD, logits

X = logits((3, 4, 5), np.float64)


def assert_as_scipy(name, *arguments, **options):
    ours, theirs = (getattr(each, name)(*arguments, **options) for each in (special, scipy.special))
    assert type(ours) is type(theirs)
    single = np.asarray(theirs).dtype == np.float32
    np.testing.assert_allclose(ours, theirs, rtol=2e-5 if single else 1e-12, strict=True)


@pytest.mark.parametrize("name", FORWARD)
def test_signatures(name):
    ours, theirs = (
        [(each.name, each.kind, each.default) for each in inspect.signature(f).parameters.values()]
        for f in (getattr(special, name), getattr(scipy.special, name))
    )
    assert ours == theirs


@pytest.mark.parametrize("name", FORWARD)
@pytest.mark.parametrize(
    "arguments",
    [(X,), (X, 1), (X, (0, -1)), (X.astype(np.float32), -1), ([[1, 2], [3, 5]],), (3.0,)],
)
def test_values_and_types(name, arguments):
    assert_as_scipy(name, *arguments)


@pytest.mark.parametrize(
    ("a", "options"),
    [
        (X, {"keepdims": True}),
        (X, {"axis": 1, "b": abs(X[0])}),
        (X.astype(np.float32), {"b": abs(X)}),
        (X, {"b": X[0, 0], "return_sign": True}),
        ([1, 2], {"b": [1, -1], "return_sign": True}),
        (1.5, {"b": [1.0, 2.0]}),
        (1.5, {"keepdims": True}),
        ([np.inf, 1], {}),
        ([], {}),
    ],
)
def test_logsumexp(a, options):
    assert_as_scipy("logsumexp", a, **options)


def test_the_differences():
    assert special.softmax(np.array([1, 2], np.uint8)).dtype == np.float64
    assert np.isnan(special.log_softmax([1, np.inf])).all()
    assert special.softmax(np.ma.array([1.0, 2.0], mask=[False, True])).tolist() == [1, 0]
    with pytest.raises(TypeError, match="complex128"):
        special.logsumexp([1j])

"""`numba_softmax.special` gives what SciPy gives, but for the differences that the manual lists."""

import inspect
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.special

from numba_softmax import special

from ..reference import FORWARD, logits

X = logits((3, 4, 5), np.float64)


def assert_as_scipy(name, *arguments, **options):
    ours, theirs = (getattr(each, name)(*arguments, **options) for each in (special, scipy.special))
    assert type(ours) is type(theirs)
    single = np.asarray(theirs).dtype in (np.float32, np.complex64)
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


@pytest.mark.parametrize("name", FORWARD)
@pytest.mark.parametrize("x", [X + 1j * X[::-1], (X + 2j).astype(np.complex64), np.longdouble(X)])
@pytest.mark.parametrize("axis", [None, 1])
def test_types_that_have_no_kernels(name, x, axis):
    assert_as_scipy(name, x, axis)


def test_complex_weights_and_signs():
    assert_as_scipy("logsumexp", X, 0, b=X[0] * 1j)
    ours, theirs = (
        m.logsumexp(X * (1 + 1j), 0, X[0], True, True) for m in (special, scipy.special)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_weights_in_any_container_widen_the_result():
    class Series:
        def __array__(self, dtype=None, copy=None):
            return np.array([1e-60] * 2)

    result = special.logsumexp(np.float32([0, 2]), b=Series())
    assert result.dtype == np.float64
    assert result == pytest.approx(-136.028177, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"a": ["x"]}, "^a must hold"), ({"a": [1], "b": ["x"]}, "^b must hold")],
)
def test_refusals_name_scipys_arguments(arguments, message):
    with pytest.raises(TypeError, match=message):
        special.logsumexp(**arguments)


SWAP = """
from numba_softmax import special

def pytest_collection_modifyitems(items):
    for name in special.__all__:
        setattr(items[0].module, name, getattr(special, name))
"""


@pytest.mark.exhaustive
def test_scipys_own_tests(tmp_path):
    (tmp_path / "swap.py").write_text(SWAP)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "swap", "-p", "no:cacheprovider"]
    command += ["--pyargs", "scipy.special.tests.test_logsumexp"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-5000:]
    assert int(re.search(r"(\d+) passed", process.stdout)[1]) > 300

"""softmax, log_softmax and logsumexp inside a user's `numba.njit` functions."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

import numba_softmax as ns

from ..reference import FORWARD, assert_right, logits


def compiled(name):
    function = getattr(ns, name)
    return numba.njit(lambda x, axis: function(x, axis=axis))


def test_one_row():
    both = numba.njit(lambda x: (ns.softmax(x), ns.logsumexp(x)))
    for x in (logits(8), logits(20_001), np.float32([0, -30, -np.inf]), logits(0)):
        probabilities, logsumexp = both(x)
        assert isinstance(logsumexp, float)
        assert_right(probabilities, "softmax", x)
        assert_right(np.asarray(np.float32(logsumexp)), "logsumexp", x)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", FORWARD)
def test_any_rank_axis_and_layout(name):
    function, x = compiled(name), logits((3, 70, 5), np.float64)
    for axis in (0, 1, -1):
        assert_right(function(x[::-1, ::2], axis), name, x[::-1, ::2], axis=axis)
    assert_right(np.asarray(function(np.array(2.0), -1)), name, np.array(2.0))
    with pytest.raises(ValueError, match="axis is out of range"):
        function(x[::-1, ::2], 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ns.softmax(x, temperature=2.0), "takes only x and axis; got temperature"),
        (lambda x: ns.logsumexp(x > 0), "x must be an array of float32 or float64"),
        (lambda x: ns.log_softmax(x, None), "axis must be one integer"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(numba.TypingError, match=message):
        numba.njit(call)(np.zeros(3))


@pytest.mark.exhaustive
def test_a_parallel_caller_that_is_cached_and_imports_in_either_order(tmp_path):
    (tmp_path / "users.py").write_text("""
import numba, numpy as np, numba_softmax as ns

@numba.njit(parallel=True, cache=True)
def totals(x):
    result = np.empty(len(x))
    for i in numba.prange(len(x)):
        result[i] = ns.logsumexp(x[i]) + ns.softmax(x[i])[0]
    return result
""")
    report = (
        "print(users.totals(np.zeros((9, 1))).sum(), sum(users.totals.stats.cache_hits.values()))"
    )
    first = "import numba; numba.njit(lambda: 0)(); import numpy as np, users"
    second = (
        "import sys, numba_softmax; assert 'numba' not in sys.modules; import numpy as np, users"
    )
    for imports, expected in ((first, b"9.0 0\n"), (second, b"9.0 1\n")):
        command = [sys.executable, "-c", f"{imports}; {report}"]
        assert subprocess.check_output(command, cwd=tmp_path) == expected


@pytest.mark.exhaustive
def test_a_callers_fastmath_does_not_reach_the_librarys_code(tmp_path):
    script = """
import numba, numpy as np, numba_softmax as ns
x = np.float32([np.nan, 1])
print(numba.njit(fastmath=True)(lambda x: ns.logsumexp(x))(x), ns.logsumexp(x))
"""
    environment = os.environ | {"NUMBA_SOFTMAX_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"nan nan\n"

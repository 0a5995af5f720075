"""The disk cache cannot notice an edit to a user's own operation, and so never keeps its code."""

import os
import subprocess
import sys

import numpy as np
import pytest

from numba_softmax._operations.fused import FusedOperation
from numba_softmax._operations.registry import OPERATIONS
from numba_softmax._runtime.dispatch import call
from numba_softmax._support import disk_cache

from ..targets import needs_gpu
from .examples import MAXIMUM

SCRIPT = """
import sys, numpy as np
from numba_softmax._operations.interface import Operation
from numba_softmax._operations.softmax import logsumexp
from numba_softmax._operations.registry import OPERATIONS
from numba_softmax._runtime.dispatch import call

def scaled(math, fusion):
    op, factor = logsumexp(math, fusion), math.real(sys.argv[1])
    out = op.row_outputs["out"]
    times = math.jit(lambda stats, target, row: factor * out(stats, target, row))
    return op._replace(row_outputs={"out": times})

OPERATIONS["scaled"] = Operation(("x",), scaled, padding=-np.inf)
for options in ({}, {"offsets": np.array([0, 1])}):
    (y,) = call("scaled", (np.ones(1), None), 0, options, device=sys.argv[2], keepdims=True)
    print(y.item())
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_an_edit_holds_after_a_restart_on_rows_and_on_ragged_groups(device, tmp_path):
    environment = {**os.environ, "NUMBA_SOFTMAX_CACHE_DIR": str(tmp_path)}
    for factor in ("2.0", "3.0"):
        command = [sys.executable, "-c", SCRIPT, factor, device]
        assert subprocess.check_output(command, env=environment, text=True).split() == [factor] * 2


def test_code_for_ragged_groups_does_not_go_through_the_cache(monkeypatch):
    monkeypatch.delattr(disk_cache, "cached")
    options = {"offsets": np.array([0, 2, 3])}
    x = np.array([1.0, 5, 2])
    (maxima,) = call(MAXIMUM, (x, None), 0, options, device="cpu", keepdims=True)
    assert maxima.tolist() == [5, 2]


def test_an_entry_that_is_made_of_the_packages_functions_is_still_the_users(monkeypatch):
    monkeypatch.setitem(OPERATIONS, "test_another_name", OPERATIONS["softmax"])
    assert not FusedOperation("test_another_name").is_in_package
    assert FusedOperation("softmax").is_in_package

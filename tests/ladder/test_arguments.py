"""What the teaching kernels take and refuse. Their values are in `test_values.py`."""

import ast
from functools import partial
from pathlib import Path

import pytest

from numba_softmax import ladder, testing
from numba_softmax.ladder import STEPS

from ..reference import assert_right, logits
from ..targets import KERNEL_TARGETS, needs_gpu


@pytest.mark.parametrize("name", STEPS)
def test_a_steps_source_is_its_file_which_needs_nothing_else_of_ours(name):
    text = ladder.source(name)
    assert text == Path(ladder.__file__).with_name(f"{name}.py").read_text()
    imports = (n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Import | ast.ImportFrom))
    assert {each for each in map(ast.unparse, imports) if not each.startswith("from numpy ")} == {
        "import math",
        "import numpy as np",
        "from numba_softmax.device import cuda",
    }


def test_the_source_of_no_step():
    with pytest.raises(ValueError, match=r"name must be one of thread_per_row, .*; got '__init__'"):
        ladder.source("__init__")


@needs_gpu
@pytest.mark.exhaustive
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    ("name", "length"),
    [("block_in_registers", 16384), ("online", 2**20 + 3), ("strided", 2**20 + 3)],
)
def test_long_rows_stay_within_the_bounds(name, length, axis):
    step = partial(STEPS[name], axis=axis)
    testing.check_softmax(step, lengths=[length], rows=9, axis=axis)


@needs_gpu
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_tensor_on_the_gpu(step):
    torch, x = pytest.importorskip("torch"), logits((3001, 400))
    tensor = torch.from_numpy(x).cuda()
    assert_right(step(tensor[:, ::2]).copy_to_host(), "softmax", x[:, ::2])
    part = step(tensor[5:305, 1::2], axis=0)
    assert_right(part.copy_to_host(), "softmax", x[5:305, 1::2], axis=0)
    with pytest.raises(TypeError, match="x must hold float32 if it is on a GPU; it holds float16"):
        step(tensor.half())


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        ([1, 2], ValueError, r"x must have two axes.*shape \(2,\)"),
        ([[1j]], TypeError, "x must hold"),
    ],
)
def test_refusals(x, error, message):
    with pytest.raises(error, match=message):
        STEPS["rows_per_warp"](x)


@pytest.mark.skipif(bool(KERNEL_TARGETS), reason="describes a machine with no GPU")
def test_without_a_gpu():
    with pytest.raises(RuntimeError, match=r"needs a GPU.*NUMBA_ENABLE_CUDASIM=1"):
        STEPS["warp_shuffle"]([[1]])

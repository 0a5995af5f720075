"""The teaching kernels, on a GPU and in the simulator."""

import importlib.util
from functools import partial

import numpy as np
import pytest

from numba_softmax import ladder, testing
from numba_softmax.ladder import STEPS

from ..reference import assert_right, logits
from ..targets import SIMULATED
from ..tiers import case, exhaustive

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore:.*under-utilization")]
each_step = pytest.mark.parametrize("name", STEPS)
FOR_LONG_ROWS = ("block_in_registers", "online", "strided")
LOWEST = np.finfo(np.float32).min


@pytest.fixture
def copied(name, tmp_path):
    """The step's file, as a module that is alone in its folder and in no package."""
    path = tmp_path / "mine.py"
    path.write_text(ladder.source(name))
    spec = importlib.util.spec_from_file_location("mine", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@each_step
@pytest.mark.parametrize(("shape", "axis"), [((1, 161), -1), exhaustive((35, 3), 0)])
def test_a_file_that_is_copied_out(copied, shape, axis):
    x = logits(shape)
    assert_right(copied.softmax(x, axis), "softmax", x, axis=axis)


@pytest.mark.exhaustive
@each_step
def test_a_copied_file_takes_an_array_on_the_gpu(copied):
    x, stream = logits((3, 2)), copied.cuda.stream()
    y = copied.softmax(copied.cuda.to_device(x, stream), axis=-2)
    assert SIMULATED or y.stream is stream
    assert_right(y.copy_to_host(), "softmax", x, axis=0)


@each_step
@pytest.mark.parametrize(
    ("x", "axis", "message"),
    [
        (np.zeros((2, 2)), -1, r"matrix of float32; got \(2, 2\) of float64"),
        (np.zeros(2, np.float32), -1, r"matrix of float32; got \(2,\) of float32"),
        (np.zeros((2, 2), np.float32), 2, "axis must be 0, 1, -1 or -2 for a matrix; got 2"),
    ],
)
def test_what_a_copied_file_refuses(copied, x, axis, message):
    with pytest.raises(ValueError, match=message):
        copied.softmax(x, axis)


@pytest.mark.parametrize(("name", "limit"), [("rows_per_warp", 512), ("block_in_registers", 16384)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_row_too_long_for_registers(name, limit, axis):
    x = np.zeros((2, limit + 1) if axis else (limit + 1, 2))
    with pytest.raises(ValueError, match=f"rows of {limit + 1}, but {name} holds at most {limit}"):
        STEPS[name](x, axis)


@each_step
@pytest.mark.parametrize("shape", [exhaustive((5, 1)), (0, 3), (3, 0)])
def test_shapes_that_fill_no_block(name, shape):
    x = logits(shape)
    assert_right(STEPS[name](x), "softmax", x)


@pytest.mark.parametrize("name", [case(name, quick=name != "online") for name in STEPS])
def test_special_values_in_a_masked_transposed_array(name):
    x = np.ma.array([[3e9, 1, np.nan], [3e9, np.inf, 0], [np.nan, 2, 0]], mask=False).T
    x[0, 2] = np.ma.masked
    np.testing.assert_array_equal(STEPS[name](x), [[0.5, 0.5, 0], [np.nan] * 3, [np.nan] * 3])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", FOR_LONG_ROWS)
def test_padding_is_not_mistaken_for_the_lowest_logits(name):
    x = [[LOWEST, LOWEST], [-np.inf, LOWEST], [-np.inf, -np.inf]]
    np.testing.assert_array_equal(STEPS[name](x), [[0.5, 0.5], [0, 1], [np.nan, np.nan]])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "axis"), [("block_in_registers", -1), ("online", -1), ("strided", 0)]
)
def test_hard_rows(name, axis):
    sizes = {"lengths": [600], "rows": 9} if SIMULATED else {}
    testing.check_softmax(partial(STEPS[name], axis=axis), axis=axis, **sizes)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [
        ("rows_per_warp", (17, 512), 1),
        ("block_in_registers", (1, 16384), 1),
        ("strided", (130, 35), 0),
    ],
)
def test_the_most_that_one_block_takes(name, shape, axis):
    x = logits(shape)
    assert_right(STEPS[name](x, axis), "softmax", x, axis=axis)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["online", "strided"])
def test_a_row_of_several_runs(copied):
    copied.RUN = 2 * copied.ROUND
    x = logits((1, copied.RUN + copied.ROUND + 5))
    x[0, : copied.ROUND] = -np.inf
    assert_right(copied.softmax(x), "softmax", x)


@pytest.mark.parametrize("name", ["thread_per_row"])
def test_more_rows_than_the_grid_has_threads(copied):
    copied.MAX_BLOCKS = 1
    assert_right(copied.softmax(logits((300, 3))), "softmax", logits((300, 3)))

"""The teaching kernels, on a GPU and in the simulator."""

import numpy as np
import pytest

from numba_softmax.ladder import STEPS

from ..reference import assert_right, logits

pytestmark = pytest.mark.kernels
each_step = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)


@each_step
@pytest.mark.parametrize("shape", [(5, 1), (2, 161), (0, 3), (3, 0)])
def test_shapes_that_fill_no_block(step, shape):
    x = logits(shape)
    assert_right(step(x), "softmax", x)


@each_step
def test_special_values_in_a_masked_transposed_array(step):
    x = np.ma.array([[3e9, 1, np.nan], [3e9, np.inf, 0], [np.nan, 2, 0]], mask=False).T
    x[0, 2] = np.ma.masked
    np.testing.assert_array_equal(step(x), [[0.5, 0.5, 0], [np.nan] * 3, [np.nan] * 3])


def test_more_rows_than_one_round_takes(monkeypatch):
    monkeypatch.setattr("numba_softmax.ladder._MAX_BLOCKS", 1)
    for name, shape in {"thread_per_row": (300, 3), "rows_per_warp": (17, 512)}.items():
        assert_right(STEPS[name](logits(shape)), "softmax", logits(shape))

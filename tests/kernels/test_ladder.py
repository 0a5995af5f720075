"""The teaching kernels, on a GPU and in the simulator."""

import numpy as np
import pytest

from numba_softmax.ladder import STEPS

from ..reference import assert_right, logits
from ..targets import KERNEL_TARGETS, needs_gpu

runs = pytest.mark.skipif(not KERNEL_TARGETS, reason="runs on a GPU and in the simulator's process")
each_step = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)


@runs
@each_step
@pytest.mark.parametrize("shape", [(5, 1), (2, 161), (0, 3), (3, 0)])
def test_ragged_shapes(step, shape):
    x = logits(shape)
    assert_right(step(x), "softmax", x)


@runs
@each_step
def test_special_values_in_a_masked_transposed_array(step):
    x = np.ma.array([[3e9, 1, np.nan], [3e9, np.inf, 0], [np.nan, 2, 0]], mask=False).T
    x[0, 2] = np.ma.masked
    np.testing.assert_array_equal(step(x), [[0.5, 0.5, 0], [np.nan] * 3, [np.nan] * 3])


@runs
def test_more_rows_than_one_round_takes(monkeypatch):
    monkeypatch.setattr("numba_softmax.ladder._MOST_BLOCKS", 1)
    for name, shape in {"thread_per_row": (300, 3), "rows_per_warp": (17, 512)}.items():
        assert_right(STEPS[name](logits(shape)), "softmax", logits(shape))


@needs_gpu
@each_step
def test_a_tensor_on_the_gpu(step):
    torch, x = pytest.importorskip("torch"), logits((3001, 400))
    tensor = torch.from_numpy(x).cuda()
    assert_right(step(tensor[:, ::2]).copy_to_host(), "softmax", x[:, ::2])
    with pytest.raises(TypeError, match="x must hold float32 if it is on a GPU; it holds float16"):
        step(tensor.half())


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.zeros((2, 513)), ValueError, "x has rows of 513, but rows_per_warp holds at most 512"),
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

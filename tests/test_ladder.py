"""What the teaching kernels take and refuse. Their values are in `kernels/test_ladder.py`."""

import numpy as np
import pytest

from numba_softmax.ladder import STEPS

from .reference import assert_right, logits
from .targets import KERNEL_TARGETS, needs_gpu


@needs_gpu
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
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

"""Draw the manual's pictures of the kernels, which needs no GPU: `python docs/pictures/draw.py`."""

from pathlib import Path

import numba_softmax as ns

# The shape, the axis and the GPU of each kernel's picture.
CALLS = {
    "warp": ((32768, 128), -1, "H100"),
    "block": ((32768, 4096), -1, "H100"),
    "online": ((2048, 50257), -1, "A100"),
    "strided": ((128, 65536), 0, "H100"),
    "cluster": ((2048, 50257), -1, "H100"),
}

for kernel, (shape, axis, gpu) in CALLS.items():
    plan = ns.explain(ns.placeholder(shape), axis, gpu=gpu)
    assert plan.kernel == kernel, plan
    plan.plot().savefig(Path(__file__).with_name(f"{kernel}.png"), dpi=100)

"""What the benchmarks need of the machine, and the rig that times calls there."""

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._cuda.presence import SIMULATED
from numba_softmax.bench._contest import rig_for

HAS_GPU = ns.has_gpu() and not SIMULATED
CPU = rig_for(np.zeros(1)).device
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@pytest.fixture
def rig(request):
    """The rig for PyTorch's tensors on the test's `device`, by default the GPU."""
    torch = pytest.importorskip("torch")
    device = getattr(request.node, "callspec", None) and request.node.callspec.params.get("device")
    torch.manual_seed(0)
    made = rig_for(torch.zeros(1, device=device or "cuda"))
    with made.active():
        yield made
    if device != "cpu":
        torch.cuda.empty_cache()


def peak_bytes(step):
    """Return the most GPU memory that a step takes beyond what is there already."""
    import torch

    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before

"""Timing softmaxes, ours and anyone's, on the CPU or a GPU. It needs no PyTorch.

>>> from numba_softmax import bench
>>> x = np.zeros((64, 1000), np.float32)
>>> timings = bench.compare({"mine": lambda x: np.exp(x) / 1000, "ours": ns.softmax}, x)
>>> sorted(timings.seconds)
['mine', 'ours']
"""

from ._compare import compare, record, tune
from ._peers import peers
from ._timings import Timings

__all__ = ["Timings", "compare", "peers", "record", "tune"]

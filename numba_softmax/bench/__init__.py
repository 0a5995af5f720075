"""Tools that time a softmax, this package's or any other, on the CPU or a GPU.

`record` times one function for pytest-benchmark. `compare` times several and checks that they
agree, and `peers` supplies other libraries' functions for it. `tune` finds the fastest plan for a
call on your GPU. None of them needs PyTorch.

>>> from numba_softmax import bench
>>> x = np.zeros((64, 1000), np.float32)
>>> print(bench.compare(bench.peers(x), x))  # doctest: +SKIP
"""

from ._compare import compare, record, tune
from ._peers import peers
from ._timings import Timings

__all__ = ["Timings", "compare", "peers", "record", "tune"]

"""Checking results: ours, or those of your own kernel. It needs only NumPy.

>>> from numba_softmax import testing
>>> x = np.float32([[1, 2, 3], [4, 5, 6]])
>>> testing.assert_close(ns.softmax(x, axis=0), testing.reference(ns.softmax, x, axis=0))
"""

from ._compare import assert_close
from ._hard_rows import check_softmax
from ._reference import reference

__all__ = ["assert_close", "check_softmax", "reference"]

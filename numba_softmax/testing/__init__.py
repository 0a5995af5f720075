"""Tools that check results: those of this package's functions, or those of your own kernel.

They need no GPU and no PyTorch. `check_softmax` tests your function on hard inputs that it makes
itself. For inputs of your own, `reference` computes what a call should give, and `assert_close`
compares a result with that:

>>> from numba_softmax import testing
>>> x = np.float32([[1, 2, 3], [4, 5, 6]])
>>> expected = testing.reference(ns.softmax, x, axis=0)
>>> testing.assert_close(ns.softmax(x, axis=0), expected)
"""

from ._compare import assert_close
from ._hard_rows import check_softmax
from ._reference import reference

__all__ = ["assert_close", "check_softmax", "reference"]

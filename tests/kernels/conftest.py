import pytest

from numba_softmax._plan import table
from numba_softmax._runtime import host
from numba_softmax._support.memo import Memo

from ..targets import SIMULATED


@pytest.fixture(autouse=True)
def small_arrays_are_tiled_like_large_ones(monkeypatch):
    """Otherwise the CPU would take all the cases here along their rows."""
    monkeypatch.setattr(table, "CPU_SMALL_ELEMENTS", 0)
    monkeypatch.setattr(host, "prepared_calls", Memo(host.PreparedHostCall, 64))


@pytest.fixture
def longest(request, target):
    """Return a function that cuts a length down to the most that the kernel takes.

    The simulator's quick tier also cuts it to a few thousand.
    """
    is_quick = SIMULATED and not request.node.get_closest_marker("exhaustive")

    def cut(length):
        length = min(length, 3000) if is_quick else length
        return next(n for n in (length, 32768, 1024) if n <= length and target.serves(n))

    return cut

import pytest

from ..targets import SIMULATED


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

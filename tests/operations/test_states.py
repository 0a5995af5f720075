"""An operation's state may have any size, and any `combine`, on every target."""

import numpy as np
import pytest

from numba_softmax._runtime.dispatch import call

from ..reference import logits
from ..targets import SIMULATED, Mirror
from ..tiers import exhaustive
from .examples import MAXIMUM, MOMENTS, TOP_TWO, expected


@pytest.mark.parametrize("name", [MOMENTS, TOP_TWO, exhaustive(MAXIMUM)])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 203), 1), exhaustive((70, 20), 0), ((1, 9001), 1)]
)
def test_other_states(target, name, shape, axis):
    x = logits(shape)
    if target.name != "cpu":
        x = x[:, :1001]
    given = x if target.name == "cpu" or SIMULATED else Mirror(x)
    (result,) = call(name, (given, None), axis, {}, keepdims=True, **target.run_arguments)
    np.testing.assert_allclose(result, expected(name, x, axis), rtol=2e-5)

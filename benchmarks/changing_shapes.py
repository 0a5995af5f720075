"""Two programs whose shapes keep changing, as the calls that they make on bfloat16."""

import random
from typing import NamedTuple

from numba_softmax._problem.layout import dense_spec
from tests.plans import plan


class Call(NamedTuple):
    operation: str
    shape: tuple[int, ...]
    options: dict  # An array is given as its spec.

    @property
    def name(self):
        return f"{self.operation} of {self.shape}"

    def plan(self, gpu):
        arguments = {"operation": self.operation, "options": self.options, "gpu": gpu}
        return plan(self.shape, dtype="bfloat16", **arguments)


def decoding():
    """Scores of (4, 32, 1, keys), with 1 to 8192 keys."""
    return [Call("softmax", (4, 32, 1, keys), {"scale": 0.1}) for keys in range(1, 8193)]


def attention_training():
    """1000 steps on (1 to 16, 12, n, n), with n from 8 to 1024."""
    rng = random.Random(0)
    calls = []
    for _ in range(1000):
        batch, n = rng.randint(1, 16), rng.randint(8, 1024)
        options = {"scale": 0.1, "where": dense_spec((batch, 1, 1, n), "bool"), "causal": True}
        calls.append(Call("softmax", (batch, 12, n, n), options))
        options = {"scale": 0.1, "hidden": 0.0}  # The second is the value of a masked result.
        calls.append(Call("softmax_backward", (batch, 12, n, n), options))
    return calls

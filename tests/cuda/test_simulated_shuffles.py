"""The simulator's own shuffles, however Python schedules its threads."""

import itertools
import time
from queue import SimpleQueue

import pytest

from ..reference import logits
from ..targets import Target


@pytest.mark.simulator
def test_two_lanes_that_make_their_queue_at_once_lose_no_value(monkeypatch):
    from numba_softmax._cuda.arch.simulator import machine

    pauses = itertools.cycle([0.001, 0.02, 0.005])

    def queue_after_a_pause():
        time.sleep(next(pauses))  # As when the allocation starts a garbage collection.
        return SimpleQueue()

    monkeypatch.setattr(machine, "SimpleQueue", queue_after_a_pause)
    Target("warp").check("softmax", logits((1, 100)))

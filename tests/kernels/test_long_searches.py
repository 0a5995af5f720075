"""A streamed search skips fragments by their maxima, of which a thread keeps only so many."""

import pytest

from numba_softmax._plan import table

from ..reference import logits
from ..targets import Target
from .test_sampling import check_sample
from .test_values import f32


@pytest.mark.exhaustive
@pytest.mark.kernels
def test_more_fragments_than_a_thread_notes_the_maxima_of(monkeypatch):
    monkeypatch.setattr(table, "ONLINE_BLOCK_SIZE", 32)
    x = logits((1, 1024 * (table.NOTED_FRAGMENTS + 2)))
    x[0, [5, -1030, -3]] = 20, 21, 20.5
    check_sample(Target("online"), x, f32([0.9]), top_k=3)

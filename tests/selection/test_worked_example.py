"""The example in `_selection/maths/__init__.py` has the numbers that the code there computes."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from numba_softmax._operations.fusion import Fusion
from numba_softmax._operations.numpy_math import numpy_math
from numba_softmax._selection import maths
from numba_softmax._selection.maths.arrays import RUN, RowData, bins_for
from numba_softmax._selection.maths.boundary import Goal, band_finder
from numba_softmax._selection.maths.filters import kept_finder
from numba_softmax._selection.maths.runs import summariser
from numba_softmax._selection.maths.sample import sample
from numba_softmax._selection.maths.team import Selector

MATH = numpy_math("float64")
FILTERED = Fusion(scalars=("uniform", "top_k", "top_p"), row_outputs=("log_prob",))
OPTIONS = SimpleNamespace(uniform=0.2, top_k=4, top_p=0.9)


class PythonTeam:
    """A `Team` of one thread in plain Python, which notes the runs that it reads a second time."""

    math, wide, as_int32 = MATH, float, int
    lanes = items_per_warp = 1
    sublist_length = 32

    def __init__(self):
        self.memory = defaultdict(float)
        self.runs_read = set()
        self.thread_index = lambda: 0
        self.thread_count = lambda: 1
        self.sync = lambda: None
        self.count_true = int
        self.scan = lambda value: (0.0, value)
        self.all_reducer = lambda identity, merge: lambda numbers: numbers
        self.sum_over_lanes = lambda value: value
        self.logit_at = lambda data, index, is_active: data.source[index] if is_active else np.nan
        self.short_row_thresholder = lambda selector: lambda data, summary, row: np.nan
        self.run_binner = lambda bin_of: None  # The example needs no histogram.

    def loader(self, dtype):
        return lambda address, i: self.memory[address + int(i) * np.dtype(dtype).itemsize]

    def storer(self, dtype):
        def store(address, i, value):
            self.memory[address + int(i) * np.dtype(dtype).itemsize] = value

        return store

    def atomic_add(self, address, number):
        self.memory[address] += number
        return self.memory[address] - number

    def range_summer(self, term):
        return lambda first, end, *rest: sum(term(j, *rest) for j in range(first, end))

    def run_summariser(self, arrays):
        def summarise_runs(data, row):
            for run, logits in enumerate(data.source.reshape(-1, RUN)):
                arrays.run_max.put(data, run, logits.max())
                arrays.run_others.put(data, run, np.exp(logits - logits.max()).sum() - 1)

        return summarise_runs

    def run_walker(self, step):
        def visit(data, run, is_active, carried, context, row):
            self.runs_read.add(run)
            for i in range(run * RUN, (run + 1) * RUN):
                carried = step(carried, data.source[i], i, context, row)
            return carried

        return visit

    def run_summer(self, zeros, terms):
        return self.run_walker(lambda sums, *element: MATH.add_each(sums, terms(*element)))


def stated(label):
    """Return the numbers in the line of the example's tables that has this label."""
    (line,) = (line for line in maths.__doc__.splitlines() if line.strip().startswith(label + "  "))
    return [float(word) for word in line.strip().removeprefix(label).split()]


def assert_stated(label, values):
    assert stated(label) == [round(float(value), 3) for value in values]


@pytest.fixture
def data():
    x = np.full(1024, -5.0)
    x[np.array(stated("index"), int)] = stated("logit")
    return RowData(x, len(x), run_length=RUN, runs=len(x) // RUN, bins=bins_for(len(x)), memory=0)


def test_from_the_summaries_to_the_threshold(data):
    team = PythonTeam()
    selector = Selector(team, FILTERED, needs_weights=True, picks=False)
    arrays = selector.arrays

    def first(count, array):
        return np.array([array.get(data, i) for i in range(count)])

    summary = summariser(selector)(data, OPTIONS)
    maxima = first(data.runs, arrays.run_max)
    assert_stated("run's maximum", maxima)
    assert_stated(
        "run's weight", np.exp(maxima - summary.max) + first(data.runs, arrays.run_others)
    )

    goal = Goal(amount=OPTIONS.top_k, is_weight=False, lower_bound=-np.inf, rank=OPTIONS.top_k)
    band, _ = band_finder(selector)(data, goal, summary, OPTIONS)
    assert_stated("floor", [band.low])

    kept = kept_finder(selector)(data, summary, OPTIONS)
    assert_stated("runs read", sorted(team.runs_read))
    assert_stated("candidate's index", first(kept.candidates, arrays.indices))
    assert_stated("candidate's logit", first(kept.candidates, arrays.logits))
    assert_stated("running weight", first(kept.candidates, arrays.running_weights))
    assert_stated("threshold", [kept.threshold])


@np.errstate(invalid="ignore")  # It takes the weight of -inf, for each logit that is dropped.
def test_the_draw(data):
    draw = sample(MATH, FILTERED).selection(PythonTeam())(data, OPTIONS)
    assert_stated("drawn index", [draw.drawn])
    assert_stated("its probability", [np.exp(draw.log_prob)])


def test_the_draw_with_no_filters(data):
    draw = sample(MATH, Fusion(scalars=("uniform",))).selection(PythonTeam())(data, OPTIONS)
    assert_stated("unfiltered index", [draw.drawn])
    running = np.exp(data.source).cumsum()
    assert draw.drawn == np.searchsorted(running, OPTIONS.uniform * running[-1], side="right")

"""The stored timings: for each of some drawn cases, the microseconds of many tilings."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from numba_softmax._plan.build import Gpu, Tiling

from ..cases import Case

STORED = Path(__file__).with_name("timings.npz")


class Timings(NamedTuple):
    gpu: Gpu
    microseconds: dict[Case, dict[Tiling, float]]

    @property
    def kept_out(self):
        """Every fifth case. Neither the estimate nor the menu is fitted to these."""
        return dict([*self.microseconds.items()][::5])

    @property
    def fitted(self):
        kept_out = self.kept_out
        return {case: times for case, times in self.microseconds.items() if case not in kept_out}

    def save(self, path=STORED):
        """Each field of a tiling is an array with a value for each timing, which packs well."""
        lines = [each for times in self.microseconds.values() for each in times.items()]
        tilings = [tiling._replace(fold=tiling.fold or "") for tiling, _ in lines]
        np.savez_compressed(
            path,
            header=json.dumps([self.gpu, [*self.microseconds]]),
            counts=[*map(len, self.microseconds.values())],
            hundredths=np.array([round(100 * time) for _, time in lines], np.uint32),
            **dict(zip(Tiling._fields, zip(*tilings, strict=True), strict=True)),
        )


def load(path=STORED):
    with np.load(path) as file:
        gpu, cases = json.loads(file["header"].item())
        tilings = map(Tiling, *(file[name].tolist() for name in Tiling._fields))
        tilings = (tiling._replace(fold=tiling.fold or None) for tiling in tilings)
        lines = zip(tilings, (file["hundredths"] / 100).tolist(), strict=True)
        return Timings(
            Gpu(*_with_tuples(gpu)),
            {
                Case(*_with_tuples(case)): dict(next(lines) for _ in range(count))
                for case, count in zip(cases, file["counts"], strict=True)
            },
        )


def options_for(case):
    """A loss's mean is a second launch, which is the same for all its plans and is not timed."""
    return {"reduction": "none"} if case.operation == "cross_entropy" else {}


def layout_of(case, gpu):
    return case.plan(gpu, kernel="online", **options_for(case)).layout


def losses(gpu, cases):
    """Return the times of the planner's choices over the best, for "rows" and for "columns".

    A case is left out if the choice was not timed.
    """
    found = {"rows": [], "columns": []}
    for case, times in cases.items():
        chosen = case.plan(gpu, **options_for(case))._answer.plan.tiling
        if chosen in times:
            found[case.group].append(times[chosen] / min(times.values()))
    return found


def _with_tuples(fields):
    return [tuple(each) if isinstance(each, list) else each for each in fields]

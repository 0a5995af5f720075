"""`Timings`: the results of `compare` and `tune`, as numbers, a table and a chart."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from .._support.figures import new_figure
from .._support.tables import as_html, as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Key = TypeVar("Key", bound=Hashable)
MOST_SHOWN = 12  # The table shows this many of the fastest, the first entry, and all that failed.


@dataclass(frozen=True, repr=False)
class Timings(Generic[Key]):
    """The results of `compare` or `tune`. It prints as a table, with the fastest first.

    Its keys are the names that `compare` was given, or the plans that `tune` tried.

    Attributes
    ----------
    seconds : dict
        The time of one call, by key. A function that raised an error has no entry.
    wrong : set
        The keys whose result differs from the first one's. After `compare`, it also has those that
        raised an error. Other libraries' functions from `peers` are not listed for raising, because
        many of them refuse some shapes.
    notes : dict
        For every key, how it failed or how it was timed. It is "" if there is nothing to say.
    ceiling : float
        The seconds that a plain copy takes to move as many bytes as the call reads and writes.
    device : str
        What the calls ran on.

    Examples
    --------
    >>> timings = bench.compare({"ours": ns.softmax}, np.zeros((64, 1000), np.float32))
    >>> timings.best
    'ours'
    """

    device: str
    seconds: dict[Key, float]
    ceiling: float
    notes: dict[Key, str]
    wrong: set[Key]

    @property
    def efficiency(self) -> dict[Key, float]:
        """For each key, `ceiling` divided by its time. A value of 1 is the speed of memory."""
        return {key: self.ceiling / seconds for key, seconds in self.seconds.items()}

    @property
    def best(self) -> Key:
        """The key of the fastest whose result is right. It raises a ValueError if there is none."""
        if not (right := self._right()):
            raise ValueError(f"no entry gave a result:\n{self!r}")
        return right[0]

    def plot(self) -> Figure:
        """Return a Matplotlib figure with a bar for each line of the table that has a time."""
        shown = [key for key in self._shown() if key in self.seconds]
        figure = new_figure(figsize=(9, 1.3 + 0.3 * len(shown)))
        panel = figure.subplots()
        colours = ["lightgrey" if key in self.wrong else "#3b6ea5" for key in shown]
        bars = panel.barh(range(len(shown)), [self.efficiency[key] for key in shown], color=colours)
        labels = [_time(self.seconds[key]) + ", wrong" * (key in self.wrong) for key in shown]
        panel.bar_label(bars, labels, padding=4)
        panel.set_yticks(range(len(shown)), map(self._label, shown), parse_math=False)
        panel.axvline(1, color="grey", linestyle="--", linewidth=0.8, zorder=0)
        panel.invert_yaxis()
        panel.margins(x=0.15)
        panel.set(title=self.device, xlabel="speed, as a share of a plain copy's")
        return figure

    def __repr__(self) -> str:
        return as_text(*self._table())

    def _repr_html_(self) -> str:
        return as_html(*self._table())

    def _table(self) -> tuple[str, list[list[str]]]:
        lines = [["", "time", "efficiency", ""]]
        shown = self._shown()
        for key in shown:
            seconds = self.seconds.get(key)
            figures = [_time(seconds), f"{self.ceiling / seconds:.2f}"] if seconds else ["", ""]
            lines.append([self._label(key), *figures, self.notes[key]])
        if left_out := len(self.notes) - len(shown):
            lines.append([f"and {left_out} slower", "", "", ""])
        of_copy = f", where a copy takes {_time(self.ceiling)}" if self.ceiling else ""
        return f"On {self.device}{of_copy}", lines

    def _right(self) -> list[Key]:
        right = [key for key in self.seconds if key not in self.wrong]
        return sorted(right, key=self.seconds.__getitem__)

    def _shown(self) -> list[Key]:
        first, right = next(iter(self.notes)), self._right()
        fastest = [key for place, key in enumerate(right) if place < MOST_SHOWN or key == first]
        return fastest + [key for key in self.notes if key in self.wrong or key not in self.seconds]

    def _label(self, key: Key) -> str:
        if not hasattr(key, "summary"):
            return str(key)
        return f"{key.summary}{' (the default)' * (key == next(iter(self.notes)))}"


def _time(seconds: float) -> str:
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return (
        f"{seconds * scale:.3g} {unit}"
        if seconds * scale < 999
        else f"{seconds * scale:.0f} {unit}"
    )

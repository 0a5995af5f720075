"""Matplotlib figures, which is imported only when one is asked for."""

from typing import Any


def new_figure(figsize: tuple[float, float]) -> Any:
    """Return a figure that pyplot does not also show, so that a notebook has it once."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("a plot needs Matplotlib: run `pip install matplotlib`") from error
    figure = pyplot.figure(figsize=figsize, layout="constrained")
    pyplot.close(figure)
    return figure

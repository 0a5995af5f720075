"""Making a Matplotlib figure. Matplotlib is optional, so it is imported only on demand."""

from typing import Any


def new_figure(figsize: tuple[float, float]) -> Any:
    """Return a figure that pyplot no longer tracks. Otherwise a notebook would show it twice."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("a plot needs Matplotlib: run `pip install matplotlib`") from error
    figure = pyplot.figure(figsize=figsize, layout="constrained")
    pyplot.close(figure)
    return figure

"""Drawing which block, warp and lane hold which elements."""

import textwrap
from typing import Any

import numpy as np

from .._plan.config import WARP
from .._support.figures import new_figure
from .._support.integers import ceil_div
from .holders import Holders, Numbers

MAX_PIXELS = 1500  # Along each side of a panel.
MAX_LABELS_ACROSS = 48
MAX_LABELS_DOWN = 12


def picture(holders: Holders, title: str, *, is_columns: bool, vector_size: int) -> Any:
    """Return a figure of three panels, each a closer look at the start of the one above."""
    row, place, block, thread = holders
    across, down = (row, place) if is_columns else (place, row)
    labels = ("column", "index along the column") if is_columns else ("index along the row", "row")
    in_block = block == 0
    in_warp = in_block & (thread < WARP)
    in_view = (across < across[in_warp].min() + MAX_LABELS_ACROSS * vector_size) & (
        down < down[in_warp].min() + MAX_LABELS_DOWN
    )
    views = {
        "The first blocks (white is their later fragments, or other blocks)": (block, block >= 0),
        "The warps of block 0": (thread // WARP, in_block),
        "The lanes of its warp 0": (thread, in_warp & in_view),
    }
    figure = new_figure(figsize=(10, 7.5))
    figure.suptitle(textwrap.fill(title, 110), fontsize="medium")
    for panel, (name, (holder, shown)) in zip(figure.subplots(3), views.items(), strict=True):
        _draw(panel, across[shown], down[shown], holder[shown])
        panel.set_title(name, loc="left", fontsize="medium")
        panel.set(xlabel=labels[0], ylabel=labels[1])
        panel.locator_params(integer=True, min_n_ticks=1)
    return figure


def _draw(panel: Any, across: Numbers, down: Numbers, holder: Numbers) -> None:
    """Colour each element by its holder. Those that were not traced stay white."""
    left, top = across.min(), down.min()
    width, height = int(across.max() - left + 1), int(down.max() - top + 1)
    step_across, step_down = ceil_div(width, MAX_PIXELS), ceil_div(height, MAX_PIXELS)
    image = np.full((ceil_div(height, step_down), ceil_div(width, step_across)), -1)
    image[(down - top) // step_down, (across - left) // step_across] = holder
    edges = (left - 0.5, left + width - 0.5, top + height - 0.5, top - 0.5)
    colours = np.ma.masked_where(image < 0, image % 20)
    style = {"cmap": "tab20", "vmin": -0.5, "vmax": 19.5, "interpolation": "nearest"}
    panel.imshow(colours, extent=edges, aspect="auto", **style)

    # Number each rectangle of one holder that has the room.
    for first_line, end_line in _runs(image):
        for first, end in _runs(image[first_line]):
            is_wide = (end - first) * MAX_LABELS_ACROSS >= image.shape[1]
            is_tall = (end_line - first_line) * MAX_LABELS_DOWN >= image.shape[0]
            if is_wide and is_tall and (number := image[first_line, first]) >= 0:
                x = left - 0.5 + (first + end) / 2 * width / image.shape[1]
                y = top - 0.5 + (first_line + end_line) / 2 * height / image.shape[0]
                panel.text(x, y, number, ha="center", va="center", fontsize=7)


def _runs(values: Numbers) -> list[tuple[int, int]]:
    """Return where each run of equal values, or of equal lines, starts and ends."""
    differs = (values[1:] != values[:-1]).any(axis=tuple(range(1, values.ndim)))
    starts = [0, *(np.flatnonzero(differs) + 1)]
    return list(zip(starts, [*starts[1:], len(values)], strict=True))

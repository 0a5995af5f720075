"""Drawing a launch: where its blocks keep a row, and which warp and thread hold which elements.

There are three panels, each a closer look at the start of the one before. They show the array as it
lies in memory, so rows run across the page and columns down it.
"""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._plan.build import Launch
from .._plan.config import WARP, KernelConfig, Params
from .._support.figures import new_figure
from .._support.integers import ceil_div
from .holders import Numbers
from .residence import Residence, Stretch, rows_of_block, stretches


class Style(NamedTuple):
    """How a residence is drawn."""

    colour: str
    label: str  # On the stretch itself.
    legend: str


STYLES: dict[Residence, Style] = {
    "registers": Style("#5cc49a", "registers", "read once, and stays in registers"),
    "shared": Style("#6cb4ee", "shared memory", "read once, and stays in shared memory"),
    "tile": Style(
        "#5fc9cf", "tile, then registers", "read once into shared memory, then goes to registers"
    ),
    "read_twice": Style("#f5a04c", "read twice", "read twice: to reduce it, and for the results"),
    "read_once": Style("#d0d0d0", "read once", "read once, and not kept"),
    "summarised": Style(
        "#d0d0d0", "read once", "read for each run's maximum and sum, and only those are kept"
    ),
}
READ_AGAIN_COLOUR = "#d9480f"
WARP_COLOURS = ("#dcd0f0", "#fdf0b0", "#f8cfdc", "#e6d8c3")  # Paler than any residence's.

MAX_BLOCKS_SIDE_BY_SIDE = 3
# A row with up to `MAX_PARTS` parts, as in the largest cluster, is drawn whole. Of a row with more,
# only the first `FEW_PARTS` are drawn.
MAX_PARTS = 16
FEW_PARTS = 6
EXAMPLE_RUNS = 3  # How many runs a selection with a filter is drawn as reading again.
# The most elements across a panel that get lines between them. More lines would blur into a grey.
MAX_RULED_ELEMENTS = 160
# How many labels a panel has room for, down and across, when it shows rows or shows columns.
ROOM_FOR_ROWS = (8, 40)
ROOM_FOR_COLUMNS = (24, 8)
LABEL_POINTS = 8
CHARACTER_POINTS = 0.64 * LABEL_POINTS  # A digit's width.
LINE_POINTS = 1.15 * LABEL_POINTS


class Label(NamedTuple):
    """Text for a rectangle of elements. The first wording that fits in it is written."""

    down: range
    across: range
    wordings: Sequence[str]
    background: str  # The rectangle's colour, which hides any line that passes behind the text.


def picture(
    launch: Launch,
    params: Params,
    threads: Numbers,
    *,
    heading: str,
    reason: str,
    rows: int,
    is_columns: bool,
) -> Any:
    """Return the Matplotlib figure. `threads` is the first block's, as `holders` returns it."""
    noun = "column" if is_columns else "row"
    figure = new_figure(figsize=(11, 7.5))
    title = f"{heading}\n{textwrap.fill(reason, 125)}"
    figure.suptitle(title, x=0.01, ha="left", fontsize="medium", linespacing=1.4)
    panels = figure.subplots(1, 3) if is_columns else figure.subplots(3)

    # Crop the second panel to as many warps as can be labelled, and the third to as many threads.
    room_down, room_across = ROOM_FOR_COLUMNS if is_columns else ROOM_FOR_ROWS
    threads = threads.T if is_columns else threads
    warps = _top_left(threads // WARP, room_down, room_across)
    threads = threads[: warps.shape[0], : warps.shape[1]]
    threads = threads[:room_down, : room_across * launch.config.vector_size]
    threads = _top_left(threads, room_down, room_across)

    labels = [
        _draw_blocks(panels[0], launch, params, is_columns=is_columns),
        _draw_holders(panels[1], warps, warps, wordings=("warp {}", "w{}")),
        _draw_holders(panels[2], threads, threads // WARP, wordings=("t{}", "{}")),
    ]
    _rule_elements(panels[2], *threads.shape)
    # In each of the first two panels, a dashed box marks what the next one enlarges.
    for panel, (height, width) in ((panels[0], warps.shape), (panels[1], threads.shape)):
        box = {"fill": False, "edgecolor": "black", "linestyle": "--", "clip_on": False}
        _rectangle(panel, range(height), range(width), linewidth=1.3, zorder=2.8, **box)
    along = f"index along the {noun}"
    for panel, lines in zip(panels, _panel_titles(launch, params, rows, noun), strict=True):
        panel.set_title(("\n" if is_columns else " ").join(lines), loc="left", fontsize=10)
        panel.set(xlabel=noun if is_columns else along, ylabel=along if is_columns else noun)
        panel.locator_params(integer=True, min_n_ticks=1, nbins="auto", steps=[1, 2, 5, 10])
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(lambda number, _: f"{round(number):,}")
    _add_legend(figure, launch, params, noun)

    figure.draw_without_rendering()  # The layout decides which labels fit.
    for panel, of_panel in zip(panels, labels, strict=True):
        _write(panel, of_panel)
    return figure


def _panel_titles(launch: Launch, params: Params, rows: int, noun: str) -> list[tuple[str, str]]:
    blocks, parts = launch.grid
    shown = rows_of_block(launch, params, min(blocks, MAX_BLOCKS_SIDE_BY_SIDE) - 1).stop
    extent = f"The only {noun}" if rows == 1 else f"All {rows:,} {noun}s"
    if shown < rows:
        extent = f"The first {shown:,} of {rows:,} {noun}s"
    if parts > MAX_PARTS:
        extent += f", {FEW_PARTS} of {parts} parts"
    block = "block (0, 0)" if parts > 1 else "block 0"
    return [
        (f"1. {extent}:", "which block, and what it keeps"),
        ("2. Inside the dashed box of 1:", f"which warp of {block}"),
        ("3. Inside the dashed box of 2:", "which thread (t)"),
    ]


def _draw_blocks(panel: Any, launch: Launch, params: Params, *, is_columns: bool) -> list[Label]:
    """Draw the first blocks' stretches, each in the colour of its residence."""

    def on_page(rows: range, places: range) -> tuple[range, range]:
        """Return the two ranges as down and across."""
        return (places, rows) if is_columns else (rows, places)

    blocks, parts = launch.grid
    shown = [
        each for each in stretches(launch, params) if parts <= MAX_PARTS or each.part < FEW_PARTS
    ]
    length = shown[-1].places.stop
    labels = []
    for block in range(min(blocks, MAX_BLOCKS_SIDE_BY_SIDE)):
        rows = rows_of_block(launch, params, block)
        for stretch in shown:
            area, colour = on_page(rows, stretch.places), STYLES[stretch.residence].colour
            _rectangle(panel, *area, facecolor=colour)
            labels.append(Label(*area, _wordings(block, stretch, has_parts=parts > 1), colour))
        for _, of_part in groupby(shown, key=lambda stretch: stretch.part):
            places = [stretch.places for stretch in of_part]
            area = on_page(rows, range(places[0].start, places[-1].stop))
            _rectangle(panel, *area, fill=False, edgecolor="white", linewidth=2.5, zorder=2)
        for run in _example_runs(launch.config, params, length, seed=block):
            _rectangle(
                panel, *on_page(rows, run), color=READ_AGAIN_COLOUR, linewidth=0.5, zorder=2.2
            )
    down, across = on_page(range(rows.stop), range(length))
    panel.set(xlim=(-0.5, across.stop - 0.5), ylim=(down.stop - 0.5, -0.5))
    return labels


def _wordings(block: int, stretch: Stretch, *, has_parts: bool) -> list[str]:
    """Return the ways to label a block's stretch, from the fullest to the shortest."""
    index = f"({block}, {stretch.part})" if has_parts else str(block)
    where = STYLES[stretch.residence].label
    if stretch.residence == "summarised":  # A longer label would hide the runs that are read again.
        return [f"block {index}", index]
    return [
        f"block {index}: {where}",
        f"block {index}\n{where}",
        f"block {index}\n{textwrap.fill(where, 10)}",
        f"block {index}",
        f"block\n{index}",
        index,
    ]


def _example_runs(config: KernelConfig, params: Params, length: int, seed: int) -> list[range]:
    """Return runs that a selection might read again. A draw with no filter reads just one."""
    if config.storage != "summaries":
        return []
    has_filters = config.operation.fusion.among("k", "top_k", "top_p", "min_p")
    runs = ceil_div(length, params.part_length)
    count = min(EXAMPLE_RUNS, ceil_div(runs, 2)) if has_filters else 1
    begins = np.random.default_rng(seed).choice(runs, count, replace=False) * params.part_length
    return [range(begin, min(begin + params.part_length, length)) for begin in begins]


def _add_legend(figure: Any, launch: Launch, params: Params, noun: str) -> None:
    from matplotlib.patches import Patch

    lengths: Counter[Residence] = Counter()
    for stretch in stretches(launch, params):
        lengths[stretch.residence] += len(stretch.places)
    entries = [
        (
            STYLES[where].colour,
            f"{length / params.length:.0%} of a {noun} is {STYLES[where].legend}",
        )
        for where, length in lengths.items()
    ]
    if launch.config.storage == "summaries":
        again = (
            f"The runs of {params.part_length} that matter are read again, by one block for each "
            f"{noun}. These are examples: the logits decide which, and how many"
        )
        entries.append((READ_AGAIN_COLOUR, again))
    if launch.grid[1] > 1:
        index = f"In block (x, y), blockIdx.x chooses the {noun}s and blockIdx.y the part of them"
        entries.append(("none", index))
    entries += [("none", note) for note in _notes(launch.config, noun)]
    handles = [Patch(facecolor=colour, label=f"{text}.") for colour, text in entries]
    figure.legend(handles=handles, loc="outside lower left", frameon=False, fontsize=9.5)


def _notes(config: KernelConfig, noun: str) -> Iterator[str]:
    """Yield sentences for the legend, about what the colours do not show."""
    operation = config.operation
    is_summarised = config.storage == "summaries"
    if config.which_launch == "first":
        later = "does that second read" if is_summarised else "stores the results"
        yield f"This is the first launch. A later one {later}"
    if config.head_tail_size or config.vectors_wrap:
        ends = "Any elements at the ends that fill no aligned vector are loaded one by one"
        are_kept = config.which_launch == "only" and not operation.is_read_only
        yield f"{ends}, and stay in registers" if are_kept else ends
    if config.vectors_wrap and config.fold == "strips":
        yield "A vector that straddles the border between two blocks' columns is read by both"
    if operation.picks and not is_summarised:
        yield f"The k picked logits are read again. So is the {noun}, if two are too close to rank"
    if "targets" in operation.operands and config.storage != "tile":
        yield "The logit at the target is also loaded by itself"
    if operation.fusion.causal and config.storage != "tile":
        yield f"The call is causal, so a {noun} is read only as far as its diagonal"
    if "threshold" in operation.fusion.arrays:
        yield f"Before this launch, a selection has read the {noun} to find its threshold"


def _draw_holders(
    panel: Any, holders: Numbers, warps: Numbers, wordings: Sequence[str]
) -> list[Label]:
    """Colour each element by its warp, and draw the borders between holders: warps or threads."""
    from matplotlib.colors import ListedColormap

    colours = {"cmap": ListedColormap(WARP_COLOURS), "vmin": 0, "vmax": len(WARP_COLOURS)}
    panel.imshow(warps % len(WARP_COLOURS), aspect="auto", interpolation="nearest", **colours)
    border = {"color": "0.35", "linewidth": 0.7}
    labels = []
    for down in _equal_spans(holders):
        line = holders[down.start]
        for across in _equal_spans(line):
            texts = [wording.format(line[across.start]) for wording in wordings]
            colour = WARP_COLOURS[warps[down.start, across.start] % len(WARP_COLOURS)]
            labels.append(Label(down, across, texts, colour))
    # Each border is one line, however many elements it passes.
    for draw, image in ((panel.hlines, holders), (panel.vlines, holders.T)):
        differs = image[1:] != image[:-1]
        lines = [
            (k + 0.5, span.start - 0.5, span.stop - 0.5)
            for k in np.flatnonzero(differs.any(axis=1))
            for span in _equal_spans(differs[k])
            if differs[k, span.start]
        ]
        draw(*np.reshape(lines, (-1, 3)).T, **border)
    panel.set(xlim=(-0.5, holders.shape[1] - 0.5), ylim=(holders.shape[0] - 0.5, -0.5))
    return labels


def _rule_elements(panel: Any, height: int, width: int) -> None:
    """Draw faint lines between elements, which show how many a thread takes at once."""
    faint = {"color": "white", "linewidth": 0.6, "zorder": 1}
    panel.hlines(np.arange(1, height) - 0.5, -0.5, width - 0.5, **faint)
    if width <= MAX_RULED_ELEMENTS:
        panel.vlines(np.arange(1, width) - 0.5, -0.5, height - 0.5, **faint)


def _top_left(holders: Numbers, most_down: int, most_across: int) -> Numbers:
    """Crop to the top left corner that has at most this many holders down and across."""
    changes_across = (holders[:, 1:] != holders[:, :-1]).cumsum(axis=1).max(axis=0)
    holders = holders[:, : 1 + np.count_nonzero(changes_across < most_across)]
    changes_down = (holders[1:] != holders[:-1]).cumsum(axis=0).max(axis=1)
    return holders[: 1 + np.count_nonzero(changes_down < most_down)]


def _equal_spans(values: NDArray[Any]) -> list[range]:
    """Return the ranges over which an array's values, or a 2-D array's whole lines, stay equal."""
    differs = (values[1:] != values[:-1]).any(axis=tuple(range(1, values.ndim)))
    starts = [0, *(np.flatnonzero(differs) + 1)]
    return list(map(range, starts, [*starts[1:], len(values)]))


def _rectangle(panel: Any, down: range, across: range, **style: Any) -> None:
    from matplotlib.patches import Rectangle

    corner = across.start - 0.5, down.start - 0.5
    panel.add_patch(Rectangle(corner, len(across), len(down), **style))


def _write(panel: Any, labels: Sequence[Label]) -> None:
    """Write each label in the middle of its rectangle, if it has a wording that fits there."""
    origin, one_element = panel.transData.transform([(0, 0), (1, 1)])
    points_across, points_down = abs(one_element - origin) * 72 / panel.figure.dpi
    for down, across, wordings, background in labels:
        for wording in wordings:
            lines = wording.splitlines()
            fits_across = max(map(len, lines)) * CHARACTER_POINTS <= len(across) * points_across
            if fits_across and len(lines) * LINE_POINTS <= len(down) * points_down:
                x, y = (across[0] + across[-1]) / 2, (down[0] + down[-1]) / 2
                style = {"ha": "center", "va": "center", "fontsize": LABEL_POINTS}
                box = {"facecolor": background, "linewidth": 0, "pad": 0}
                panel.text(x, y, wording, bbox=box, in_layout=False, **style)
                break

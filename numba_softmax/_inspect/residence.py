"""Which block takes which stretch of a row, and where that stays between the sum and the results.

A row may be far too long to trace, so this is worked out from a launch and its parameters. It
leaves out alignment, which moves a border by a few vectors, and which keeps the few elements at a
row's unaligned ends in registers.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from .._plan.build import Launch
from .._plan.config import KernelConfig, Params

# Of what is "read_once" nothing is kept, and of what is "summarised" only each run's state.
Residence = Literal["registers", "shared", "tile", "read_twice", "read_once", "summarised"]


class Stretch(NamedTuple):
    """Neighbouring elements of a row that one block takes, and that all stay in the same place."""

    part: int  # The block's `blockIdx.y`.
    places: range  # Indices along the row.
    residence: Residence


def stretches(launch: Launch, params: Params) -> Iterator[Stretch]:
    """Yield the stretches that make up a row, in order."""
    config = launch.config
    part_length = _part_length(launch, params)
    if config.fold:
        fragment_length = config.vectors * params.fold.step_length
    else:
        fragment_length = launch.block_size * config.body_size
    staged_length = params.staged_fragments * fragment_length
    for part, begin in enumerate(range(0, params.length, part_length)):
        places = range(begin, min(begin + part_length, params.length))
        if staged := places[:staged_length]:
            yield Stretch(part, staged, "shared")
        if others := places[staged_length:]:
            yield Stretch(part, others, _unstaged_residence(config))


def rows_of_block(launch: Launch, params: Params, block: int) -> range:
    """Return the rows of the blocks with this `blockIdx.x`, in the first wave if there are more."""
    return range(_first_row(launch, params, block), _first_row(launch, params, block + 1))


def _part_length(launch: Launch, params: Params) -> int:
    config = launch.config
    if launch.grid[1] == 1:
        return params.length
    if config.storage == "summaries":  # Its `part_length` is that of a run.
        return launch.block_size // config.lanes_per_row * params.part_length
    return int(params.fold.part_length) if config.fold else params.part_length


def _unstaged_residence(config: KernelConfig) -> Residence:
    if config.storage == "registers":
        return "registers"
    if config.storage == "tile":
        return "tile"
    if config.storage == "summaries":
        return "summarised"
    has_two_passes = config.operation.reduces and not config.operation.per_row
    return "read_twice" if has_two_passes else "read_once"


def _first_row(launch: Launch, params: Params, block: int) -> int:
    config = launch.config
    if config.fold:
        strips_in_slab = params.kept.shape[0]
        slab, strip = divmod(block, strips_in_slab)
        column = strip * params.fold.strip_width
        if config.has_ends and 0 < strip == strips_in_slab - 1:
            column -= params.fold.borrowed_columns
        return int(slab * params.slab_width + column)
    if config.scope != "warp" or config.storage == "summaries":
        return block
    rows_in_block = params.tile_rows or (
        launch.block_size // config.lanes_per_row * config.columns_per_thread
    )
    return min(block * rows_in_block, params.rows)

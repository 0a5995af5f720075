"""Which block takes which stretch of a row, and where it keeps that stretch.

A stretch's *residence* is where it stays between the row's reduction and the store of its results.

A row may be far too long to trace as `holders.py` does, so this is worked out from a launch and its
parameters. It ignores alignment, which would move a border by a few vectors, and would put the few
elements at a row's unaligned ends in registers.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from .._plan.build import Launch
from .._plan.config import KernelConfig, Params

# "read_twice" is loaded again for the results, and "read_once" is not needed again. Of a stretch
# that is "summarised", a selection keeps only the state of each run.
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
        fragment_length = config.vectors * params.fold.lap_length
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
    """Return the rows that the blocks with this `blockIdx.x` take.

    A block of the strided kernel may take several strips in turn. These are the rows of its first.
    """
    return range(_first_row(launch, params, block), _first_row(launch, params, block + 1))


def _part_length(launch: Launch, params: Params) -> int:
    """Return how many of a row's elements one block takes."""
    config = launch.config
    if launch.grid[1] == 1:
        return params.length
    if config.storage == "summaries":  # A selection's `part_length` is the length of one run.
        return launch.block_size // config.lanes_per_row * params.part_length
    return int(params.fold.part_length) if config.fold else params.part_length


def _unstaged_residence(config: KernelConfig) -> Residence:
    """Return the residence of whatever a kernel does not stage in shared memory."""
    if config.storage == "registers":
        return "registers"
    if config.storage == "tile":
        return "tile"
    if config.storage == "summaries":
        return "summarised"
    has_two_passes = config.operation.reduces and not config.operation.is_read_only
    return "read_twice" if has_two_passes else "read_once"


def _first_row(launch: Launch, params: Params, block: int) -> int:
    config = launch.config
    if config.fold:
        strips_in_slab = params.kept.shape[0]
        slab, strip = divmod(block, strips_in_slab)
        column = strip * params.fold.strip_width
        if config.vectors_wrap and 0 < strip == strips_in_slab - 1:
            # The last strip starts earlier, by the columns that it takes from the one before.
            column -= params.fold.borrowed_columns
        return int(slab * params.slab_width + column)
    if config.scope != "warp" or config.storage == "summaries":
        return block
    rows_in_block = params.tile_rows or (
        launch.block_size // config.lanes_per_row * config.columns_per_thread
    )
    return min(block * rows_in_block, params.rows)

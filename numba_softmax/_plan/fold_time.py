"""An estimate of the strided kernel's time, which is good enough to rank the tilings of one array.

Three things can limit it: the bytes that move, the instructions that an SM issues, and the latency
of one block after another. The blocks of one wave all load, reduce and store together, so there the
three add up. Over many fragments they overlap, and the largest counts. So they do over many *free*
waves, in which a block starts whenever another ends. A cooperative grid's waves are not free.
"""

import math

from .._problem.layout import CACHE_LINE_BYTES
from .._support.integers import ceil_div
from . import table
from .build import Gpu, Tiling, resident_blocks
from .folds import Fold, Shares, shares_of

SECTOR_BYTES = 32  # The least that the L2 cache reads or writes whole.


def microseconds(gpu: Gpu, fold: Fold, tiling: Tiling) -> float:
    """Return the estimate, or infinity if the GPU has no room for the blocks."""
    shares = shares_of(fold, tiling)
    groups = ceil_div(fold.groups, tiling.waves)
    blocks = groups * shares.parts
    resident = resident_blocks(gpu, fold.block_size, tiling.registers, shares.shared_bytes)
    if not resident or (tiling.sync == "grid" and blocks > resident):
        return math.inf

    # The free waves, and the blocks that pass through the busiest SM.
    resident_per_sm = resident // gpu.sm_count
    free_waves, per_sm = blocks / resident, ceil_div(blocks, gpu.sm_count)
    in_cluster = tiling.sync == "cluster" and shares.parts > 1
    if in_cluster and shares.parts > 2:  # A cluster must fit in one GPC, which leaves SMs idle.
        gpcs = gpu.sm_count * table.GPCS_PER_SM
        free_waves = groups / gpcs / max(resident_per_sm * table.GPC_SMS // shares.parts, 1)
        per_sm = ceil_div(math.ceil(groups / gpcs) * shares.parts, table.GPC_SMS)
    free_waves = max(free_waves, 1)

    from_memory, to_sms = _bytes(gpu, fold, tiling, shares, free_waves)
    moving = math.hypot(
        from_memory / gpu.sm_count / table.MEMORY_BYTES_PER_US,
        to_sms / blocks * per_sm / table.SM_BYTES_PER_US,
    )
    moving *= 1 + (shares.shared_bytes - shares.reduction_bytes) * table.STAGED_BYTE_COST
    instructions = _instructions(fold, tiling, shares)
    issuing = tiling.waves * per_sm * fold.block_size * instructions / table.SM_INSTRUCTIONS_PER_US
    latency = _waits_for_memory(fold, tiling, shares) * table.LOAD_US
    latency += instructions * table.INSTRUCTION_US
    latency += in_cluster * (table.CLUSTER_US + shares.parts * table.CLUSTER_BLOCK_US)
    # Once there is a second wave, the last blocks also drain for about as long as one takes.
    waiting = tiling.waves * latency * (math.ceil(free_waves) + min(free_waves - 1, 1))

    power = table.LEAST_OVERLAP + table.FRAGMENTS_OVERLAP * (1 - 1 / shares.fragments)
    power += table.WAVES_OVERLAP * (1 - 1 / free_waves) * (1 - 1 / resident_per_sm)
    overlapped: float = (moving**power + issuing**power + waiting**power) ** (1 / power)
    return table.START_US + overlapped + _syncs(fold, tiling, shares)


def _bytes(
    gpu: Gpu, fold: Fold, tiling: Tiling, shares: Shares, free_waves: float
) -> tuple[float, float]:
    """Return what the kernel costs in bytes: at the GPU's memory, and in loads at the SMs."""
    slabs = fold.slabs
    operation, itemsize = slabs.layout.operation, max(slabs.itemsizes)
    elements = slabs.count * slabs.length * slabs.width
    read = elements * sum(slabs.itemsizes[: len(operation.inputs)])
    written = elements * slabs.itemsizes[-1] * (not operation.per_row)

    # Each row of a strip wastes some bytes at its edges, and most if it writes part of a sector.
    read_factor = write_factor = 1.0
    if fold.strip_width < slabs.width:
        row_bytes = fold.strip_width * itemsize
        alignment = math.gcd(row_bytes, slabs.width * itemsize)
        shared = (alignment % CACHE_LINE_BYTES > 0) + (alignment % SECTOR_BYTES > 0)
        read_factor += table.EDGE_READ_BYTES[shared] / row_bytes
        write_factor += table.EDGE_WRITE_BYTES[shared] / row_bytes

    again = 0.0
    if tiling.storage != "registers" and operation.reduces and not operation.per_row:
        again = read * max(1 - shares.staged_fragments * tiling.vectors / shares.vectors, 0)
    waves = 1 if tiling.sync == "launches" else free_waves * tiling.waves
    between_reads = again / waves / gpu.sm_count
    missed = 1 - table.REREAD_CACHED_BYTES / max(between_reads, table.REREAD_CACHED_BYTES)
    from_memory = read + again * (table.REREAD_COST + table.MISSED_REREAD_COST * missed)
    return from_memory * read_factor + written * write_factor, (read + again) * read_factor


def _instructions(fold: Fold, tiling: Tiling, shares: Shares) -> float:
    """Return the instructions of one thread for one strip."""
    slabs = fold.slabs
    operation = slabs.layout.operation
    inputs, stores = len(operation.inputs), not operation.per_row
    arithmetic = table.FLOAT64_COST if slabs.is_float64 else 1

    of_vector = slabs.vector_size * arithmetic * table.ELEMENT_INSTRUCTIONS[inputs > 1]
    of_vector = (of_vector + inputs * table.VECTOR_INSTRUCTIONS) * (1 + stores)
    of_vector += table.EDGE_INSTRUCTIONS * (stores and slabs.has_ends and fold.kind == "strips")
    total = shares.fragments * tiling.vectors * of_vector + slabs.has_ends * table.ENDS_INSTRUCTIONS
    if tiling.storage != "registers":
        of_fragment = slabs.vector_size * arithmetic * table.COMBINE_INSTRUCTIONS
        total += table.LOOP_INSTRUCTIONS + shares.fragments * of_fragment
    if not operation.reduces:
        return total

    def gather(states: int, lanes: int, fixed: float = 0) -> float:
        fours = ceil_div(states, 4 * lanes)
        of_column = fixed + fours * arithmetic * table.FOUR_STATES_INSTRUCTIONS
        return ceil_div(fold.strip_width * lanes, fold.block_size) * of_column

    total += gather(fold.vector_spacing, shares.lanes, table.GATHER_INSTRUCTIONS)
    if shares.parts > 1 and not shares.is_merged:
        total += gather(shares.parts, shares.part_lanes)
    return total


def _waits_for_memory(fold: Fold, tiling: Tiling, shares: Shares) -> float:
    """Return how many times a thread waits for memory."""
    if tiling.storage == "registers":
        return 1
    operation = fold.slabs.layout.operation
    streamed = shares.fragments - shares.staged_fragments
    waits: float = streamed * (operation.reduces + (not operation.per_row))
    if tiling.storage != "streamed":
        waits += 1 + shares.staged_fragments / table.STAGED_AHEAD
    return waits


def _syncs(fold: Fold, tiling: Tiling, shares: Shares) -> float:
    """Return the time in which all the grid's blocks wait for each other's states."""
    operation = fold.slabs.layout.operation
    if tiling.sync == "cluster" or not operation.reduces:
        return 0
    of_states = fold.groups * shares.parts * fold.strip_width * table.SCRATCH_STATE_US
    if tiling.sync == "grid":
        return of_states + tiling.waves * table.GRID_SYNC_US[shares.is_merged]
    return of_states + (shares.is_merged + (not operation.per_row)) * table.LAUNCH_US

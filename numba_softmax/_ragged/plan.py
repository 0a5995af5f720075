"""The plan for a call on segments. `gpu/ragged.py` explains the parts and spans.

The offsets are on the GPU, where reading them would mean waiting. So the plan depends only on the
shapes, and the kernels find out the segments' sizes.
"""

from .._plan.build import Gpu, Launch, Plan, counted
from .._plan.config import (
    REDUCTION_BUFFERS,
    SHARED_HEADER,
    WARP,
    Access,
    FastDivShape,
    KernelConfig,
)
from .._plan.costs import TilingCosts
from .._plan.table import WARP_BLOCK_SIZE
from .._problem.layout import VECTOR_BYTES, Layout
from .._support.dtypes import SIZES
from .._support.integers import ceil_div, round_up
from . import table

# Scratch memory has a directory for each part, and then a reduction buffer for each block, with the
# states of its long segments. `gpu/segments.py` and `gpu/long_segments.py` say what is in them.
DIRECTORY_ENTRY_BYTES = SIZES["int64"]
DIRECTORY_BYTES = round_up((table.SPANS_PER_PART + 1) * DIRECTORY_ENTRY_BYTES, VECTOR_BYTES)
SLOTS_PER_PART = 3


def slots_bytes(config: KernelConfig) -> int:
    """Return the size of one block's reduction buffer in scratch memory."""
    return round_up(SLOTS_PER_PART * config.slot_bytes, VECTOR_BYTES)


def tiny_and_short_configs(config: KernelConfig) -> tuple[KernelConfig, KernelConfig]:
    """Return the configs with which the third launch takes tiny segments, and short ones.

    They are not kernels of their own: one kernel has the code for both, and for `config` itself.
    """

    def in_registers(lanes: int, elements: int) -> KernelConfig:
        vectors = min(elements, config.vectors)
        return config._replace(storage="registers", lanes_per_row=lanes, vectors=vectors)

    lanes = max(config.lanes_per_row // table.SHORT_SEGMENTS_PER_WARP, 1)
    return in_registers(1, table.TINY_SEGMENT), in_registers(lanes, table.SHORT_SEGMENT_ELEMENTS)


def ragged_plan(layout: Layout, gpu: Gpu) -> Plan:
    config = _first_config(layout, gpu)
    block_size = table.SPANS_PER_PART * WARP
    # A block takes a few rows side by side. Its lanes for any one of those lie along the axis.
    blocks_across = ceil_div(layout.rows, config.threads_across)
    lanes_along = table.SPANS_PER_PART * config.lanes_per_row
    # A small array gets shorter spans, so that it still fills the GPU.
    lanes_to_fill_gpu = table.RAGGED_BLOCKS_PER_SM * gpu.sm_count * lanes_along
    per_lane = ceil_div(layout.length * blocks_across, lanes_to_fill_gpu)
    per_lane = min(max(per_lane, table.MIN_SPAN_PER_LANE), table.MAX_SPAN_PER_LANE)
    part_length = lanes_along * per_lane
    # Empty segments may start at the very end of the axis, so some part must hold that index too.
    parts = layout.length // part_length + 1
    blocks = parts * blocks_across
    if blocks >= 2**31:
        raise ValueError("a grid has fewer than 2**31 blocks")

    region_bytes = round_up(table.SPANS_PER_PART * config.slot_bytes, SHARED_HEADER)
    shared_bytes = SHARED_HEADER + REDUCTION_BUFFERS * region_bytes
    pdl = gpu.has_pdl
    # In the first two launches, a warp stands for each block of the third.
    first = Launch(
        config=config,
        grid=(ceil_div(blocks * WARP, WARP_BLOCK_SIZE), 1),
        block_size=WARP_BLOCK_SIZE,
        shared_bytes=0,
        pdl=pdl,
    )
    second = first._replace(config=config._replace(which_launch="second"))
    third = Launch(
        config=config._replace(which_launch="third"),
        grid=(blocks, 1),
        block_size=block_size,
        shared_bytes=shared_bytes,
        pdl=pdl,
    )
    params = config.example_params._replace(
        kept=FastDivShape.of(layout.kept),
        reduced=FastDivShape.of(layout.reduced),
        rows=layout.rows,
        length=layout.length,
        parts=parts,
        part_length=part_length,
        segments=layout.segments,
        region_bytes=region_bytes,
    )
    reason = (
        f"{counted(layout.segments, 'segment')} in {counted(layout.rows, 'row')} of "
        f"{layout.length}; {counted(blocks, 'block')}"
    )
    launches: tuple[Launch, ...]
    if parts == 1:  # No segment is longer than a part, so there are no pieces to keep or merge.
        launches, scratch_bytes = (first, third), DIRECTORY_BYTES
    else:
        launches = first, second, third
        scratch_bytes = parts * DIRECTORY_BYTES + blocks * slots_bytes(config)
    return Plan(
        kernel="ragged",
        reason=reason,
        launches=launches,
        params=params,
        scratch_bytes=scratch_bytes,
    )


def _rows_side_by_side(layout: Layout) -> int:
    """Return how many rows a warp takes at once: a power of two.

    It takes several if they are neighbours in memory, or if one is too short to keep it busy.
    """
    if layout.is_columns:
        wanted = layout.kept[0].size
    else:
        wanted = min(layout.rows, WARP * table.SHORT_SEGMENT_ELEMENTS // max(layout.length, 1))
    return min(1 << (max(wanted, 1) - 1).bit_length(), WARP)


def _first_config(layout: Layout, gpu: Gpu) -> KernelConfig:
    """Return the first launch's config.

    A segment may start at any address, so all accesses are of single elements. An access is still
    called "vector" if its operand is contiguous, which makes its stride a constant.
    """
    threads_across = _rows_side_by_side(layout)

    def access(operand: int) -> Access:
        is_contiguous = layout.reduced[0].strides[operand] == SIZES[layout.dtypes[operand]]
        return "vector" if is_contiguous and layout.is_per_element(operand) else "scalar"

    element_registers = TilingCosts(layout, gpu).element_registers
    if layout.operation.fusion.has("order"):  # An element's position takes registers too.
        element_registers *= 2
    return KernelConfig(
        operation=layout.operation,
        dtypes=layout.dtypes,
        kept_rank=len(layout.kept),
        reduced_rank=1,
        capability=gpu.capability,
        storage="streamed",
        scope="warp",
        which_launch="first",
        is_columns=False,
        accesses=tuple(map(access, range(len(layout.dtypes)))),
        vector_size=1,
        vectors=table.RAGGED_FRAGMENT_REGISTERS // element_registers,
        head_tail_size=0,
        lanes_per_row=WARP // threads_across,
        threads_across=threads_across,
        registers=table.RAGGED_REGISTERS,
    )

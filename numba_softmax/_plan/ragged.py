"""The plan for ragged groups: see `_cuda/kernels/ragged.py`. It never looks at the offsets."""

from .._problem.layout import Layout
from .._support.integers import ceil_div
from . import table
from .build import Gpu, Launch, Plan
from .config import SLOTS_PER_SPAN, WARP, FastDivShape, KernelConfig, WhichLaunch


def ragged_plan(layout: Layout, gpu: Gpu) -> Plan:
    side_by_side = layout.kept[0].size if layout.is_columns else 1
    threads_across = min(1 << (side_by_side - 1).bit_length(), WARP)
    config = KernelConfig(
        operation=layout.operation,
        dtypes=layout.dtypes,
        kept_rank=len(layout.kept),
        reduced_rank=1,
        capability=gpu.capability,
        storage="streamed",
        scope="warp",
        which_launch="first",
        is_columns=False,  # That says where vectors lie, and there are none.
        accesses=tuple("scalar" for _ in layout.dtypes),
        vector_size=1,
        vectors=1,
        head_tail_size=0,
        lanes_per_row=WARP // threads_across,
        threads_across=threads_across,
        registers=table.DEFAULT_REGISTERS,
    )
    span_length = config.lanes_per_row * table.SPAN_PER_LANE
    spans = layout.length // span_length + 1  # Empty segments may start at the very end.
    warps = spans * ceil_div(layout.rows, threads_across)
    blocks = ceil_div(warps * WARP, table.WARP_BLOCK_SIZE)
    if blocks >= 2**31:
        raise ValueError("a grid has fewer than 2**31 blocks")

    def launch(which: WhichLaunch) -> Launch:
        pdl = gpu.capability >= (9, 0)
        return Launch(
            config._replace(which_launch=which), (blocks, 1), table.WARP_BLOCK_SIZE, 0, pdl
        )

    params = config.example_params._replace(
        kept=FastDivShape.of(layout.kept),
        reduced=FastDivShape.of(layout.reduced),
        rows=layout.rows,
        length=layout.length,
        parts=spans,
        part_length=span_length,
        segments=layout.segments,
    )
    return Plan(
        "ragged",
        f"{layout.segments} groups in {layout.rows} rows of {layout.length}; {warps} warps",
        (launch("first"), launch("second"), launch("third")),
        params,
        scratch_bytes=warps * SLOTS_PER_SPAN * config.slot_bytes,
    )

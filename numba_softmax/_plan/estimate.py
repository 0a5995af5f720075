"""An estimate of a plan's time, which is good enough to rank the plans of one call.

It is the mean of a few small neural networks, which are given some facts about the plan.
`benchmarks/planner/fit.py` fits them to stored timings, and writes their weights to `fitted.json`.
"""

import json
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._problem.layout import CACHE_LINE_BYTES
from .._support.dtypes import SIZES
from .._support.integers import ceil_div
from .build import Gpu, Plan, resident_blocks

SMS_IN_A_GPC = 18  # On an H100 or H200. A GPC is one of the groups that a GPU's SMs come in.
FITTED = Path(__file__).with_name("fitted.json")


def log_times(plans: Sequence[Plan], gpu: Gpu) -> NDArray[np.float64]:
    """Return the logarithms of the plans' times, less a constant that they all share."""
    facts = [[*facts_of(plan, gpu).values()] for plan in plans]
    # The networks have learnt nothing outside the range of the stored timings.
    values = np.clip(facts, fitted()["least"], fitted()["most"])[:, None]
    for weights, biases in _layers():  # The axes are plan, network, output and input.
        sums = np.einsum("pni,noi->pno", values, weights) + biases
        values = sums * (1 + sums / np.sqrt(1 + sums * sums))  # A smooth kind of ReLU.
    return sums.mean(axis=(1, 2))


def facts_of(plan: Plan, gpu: Gpu) -> dict[str, float]:
    """Return the networks' inputs. Their names and order must match "facts" in `fitted.json`.

    Sizes are given as logarithms. Those that grow with the GPU are divided by its number of SMs.
    """
    layout, params, tiling = plan.layout, plan.params, plan.tiling
    assert layout
    assert params
    assert tiling
    config, grid, block_size, shared_bytes, _ = plan.launches[0]
    operation, itemsize = layout.operation, max(layout.itemsizes)
    elements, blocks = layout.rows * layout.length, math.prod(grid)
    in_fragment = config.vectors * config.vector_size
    fragments = params.fragments * tiling.waves
    if params.tile_rows:
        fragments = ceil_div(params.tile_rows * config.lanes_per_row, block_size)
    without_clusters = resident_blocks(gpu, block_size, config.registers, shared_bytes)
    per_sm = max(without_clusters // gpu.sm_count, 1)
    cluster_size = grid[1] if config.scope == "cluster" else 1
    resident, on_own_sms = (_places(gpu, each, cluster_size) for each in (per_sm, 1))
    waves = max(blocks / resident, 1)
    threads_along = params.fold.lap_length if config.fold else tiling.threads_per_row
    # `width` elements lie side by side in memory, and a group loads a *span* of them together.
    width = layout.kept[0].size if config.is_columns else layout.length
    threads = config.threads_across if config.is_columns else tiling.threads_per_row
    span = params.fold.strip_width if config.fold else min(width, config.vector_size * threads)
    adjoining = threads_along if config.is_columns and span == width else 1  # Spans with no gaps.
    slab_bytes = width * layout.length * itemsize if config.is_columns else math.inf
    sizes = {
        "bytes": elements * itemsize / gpu.sm_count,
        "itemsize": itemsize,
        "length": min(layout.length, 4096),
        "width": min(width * itemsize, 4096),
        "room for each element": blocks * block_size * fragments * in_fragment / elements,
        "block size": block_size,
        "bytes in a fragment": in_fragment * operation.sizes.element * SIZES[config.acc_dtype],
        "bytes in a vector": config.vector_size * itemsize,
        "fragments": fragments,
        "parts": grid[1],
        "threads along": threads_along,
        "blocks": blocks / gpu.sm_count,
        "resident blocks": per_sm,
        "share of those that clusters can use": resident / (per_sm * gpu.sm_count),
        "waves": waves,
        "the first few waves": min(math.ceil(waves), 4),
        "waves of a cooperative grid": tiling.waves,
        "busiest SM over the mean": ceil_div(blocks, on_own_sms) * gpu.sm_count / blocks,
        "whole waves over waves": math.ceil(waves) / waves,
        "bytes in a span": span * itemsize,
        "spans across": min(width / span, 64),
        "alignment of a span": math.gcd(span * itemsize, width * itemsize, CACHE_LINE_BYTES),
        "contiguous bytes": min(adjoining * span * itemsize, 512),
        "bytes in a slab": min(slab_bytes, 2**26),
        "launches": len(plan.launches),
    }
    staged = params.staged_fragments / params.fragments
    in_registers = config.storage in ("registers", "tile")
    return {name: math.log2(size) for name, size in sizes.items()} | {
        "only reads": operation.is_read_only,
        "float64": config.acc_dtype == "float64",
        "two inputs": len(operation.inputs) > 1,
        "targets": operation.fusion.has("targets"),
        "columns": config.is_columns,
        "tile": config.storage == "tile",
        "warp": config.scope == "warp",
        "cluster": config.scope == "cluster",
        "cooperative": config.is_cooperative,
        "flat": config.fold == "flat",
        "strips": config.fold == "strips",
        "unaligned ends": config.vectors_wrap or config.head_tail_size > 0,
        "merges states": bool(config.fold and params.fold.merged_columns),
        "in registers": in_registers,
        "share staged": staged,
        "share read twice": 0 if in_registers or operation.is_read_only else 1 - staged,
    }


def _places(gpu: Gpu, blocks_per_sm: int, cluster_size: int) -> int:
    """Return roughly how many blocks run at once. A cluster must lie within one GPC."""
    if cluster_size <= 2:  # A GPC's SMs come in pairs.
        return blocks_per_sm * gpu.sm_count
    clusters = gpu.sm_count // SMS_IN_A_GPC * (blocks_per_sm * SMS_IN_A_GPC // cluster_size)
    return max(clusters, 1) * cluster_size


@cache
def fitted() -> dict[str, Any]:
    return json.loads(FITTED.read_text())


@cache
def _layers() -> list[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    return [(np.array(weights), np.array(biases)) for weights, biases in fitted()["layers"]]

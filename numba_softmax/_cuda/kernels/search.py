"""The kernel for filters, sampling and top-k, which search a row with many reductions.

The threads map to the row as in `warp.py`, `block.py` or `cluster.py`, by its length. It is loaded
once, and each sweep of the search goes over the registers and ends in one all-reduce. A row that is
too long for registers, or one of too many, is streamed as in `online.py`. Each sweep then reads
again those fragments that have a logit high enough to matter.

The searches themselves are in `_operations/`: `filtered.py`, `sample.py` and `top_k.py`.
"""

import numpy as np

from ..._operations.interface import Function
from ..._operations.search import MAX_PICKS
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import cuda, udivmod
from ..io.picks import picks_storer
from ..io.store import body_storer, row_output_storer
from ..io.view import row_viewer
from ..operation import operation_for
from ..reduce.cluster import cluster_prologue
from ..reduce.sweep import GroupSweeper, RowData, fragment_keeper, noted_fragments
from .online import second_pass_for


def search_kernel(config: KernelConfig) -> Function:
    op = operation_for(config)
    assert op.search is not None
    in_warp = config.scope == "warp"
    in_cluster = config.scope == "cluster"
    is_streamed = config.storage == "streamed"
    lanes_per_row = config.lanes_per_row
    fragment_shape = config.fragment_shape
    maxima_shape = noted_fragments(config)
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load_to_keep = fragment_keeper(config)
    search = op.search(GroupSweeper(config))
    store_body = body_storer(config)
    second_pass = second_pass_for(config)
    has_picks = config.operation.picks
    store_row = picks_storer(config) if has_picks else row_output_storer(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        if in_cluster:
            cluster_prologue()
        if in_warp:
            row, thread = udivmod(cuda.grid(1), lanes_per_row)
        else:
            row, thread = cuda.blockIdx.x, cuda.threadIdx.x
        view = row_view(params, row=row, part=cuda.blockIdx.y, thread=thread)
        values = cuda.local.array(fragment_shape, acc_dtype)
        fragment_maxima = cuda.local.array(maxima_shape, acc_dtype)
        picked = cuda.local.array(MAX_PICKS, acc_dtype)
        sweeps_done = cuda.local.array(1, np.int32)
        sweeps_done[0] = 0
        data = RowData(params, view, values, fragment_maxima, sweeps_done, picked)

        load_to_keep(data)
        stats = search(data, view.options)

        if has_picks:
            store_row(params, view, stats, picked)
        else:
            store_row(params, view, stats)
        if is_streamed:
            second_pass(params, view, values, stats, first=0)
        else:
            store_body(params, view, 0, values, stats)

    return kernel

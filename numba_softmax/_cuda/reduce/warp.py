"""Lanes meet by shuffles: one butterfly finds the peak, and a second adds up the rebased totals."""

from ..._operations import Function, Pair, Steps
from ..._plan.variant import Variant
from ..target import cuda, device, primitives

ALL_LANES = 0xFFFFFFFF


def across_warp(variant: Variant, steps: Steps) -> Function:
    """Return `f(summaries)`."""
    rounds, across, rebase = variant.lanes.bit_length() - 1, variant.across, steps.rebase

    @device
    def butterfly(summary: Pair) -> Pair:
        peak, leads = summary[0], True
        for step in range(rounds):
            other = cuda.shfl_xor_sync(ALL_LANES, peak, across << step)
            wins_a_tie = cuda.threadIdx.x & (across << step) == 0
            leads &= (peak > other) | ((peak == other) & wins_a_tie)
            peak = max(peak, other)
        total = rebase(summary, peak, leads) if rounds else summary[1]
        for step in range(rounds):
            total += cuda.shfl_xor_sync(ALL_LANES, total, across << step)
        return peak, total

    return primitives.zipped(butterfly)

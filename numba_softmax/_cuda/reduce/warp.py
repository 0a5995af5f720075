"""Lanes meet by shuffles: one butterfly finds the peak, and a second adds up the rebased totals."""

from ..._operations import Function, Real, Reduction, Row, Summary
from ..._plan.variant import Variant
from ..target import cuda, device, primitives

ALL_LANES = 0xFFFFFFFF


def across_warp(variant: Variant, reduction: Reduction) -> Function:
    """Return `f(summaries, rows)`."""
    rounds, across, rebase = variant.lanes.bit_length() - 1, variant.across, reduction.rebase

    @device
    def add_up(total: Real) -> Real:
        for step in range(rounds):
            total += cuda.shfl_xor_sync(ALL_LANES, total, across << step)
        return total

    add_up_each = primitives.zipped(add_up)

    @device
    def butterfly(summary: Summary, row: Row) -> Summary:
        peak, leads = summary[0], True
        for step in range(rounds):
            other = cuda.shfl_xor_sync(ALL_LANES, peak, across << step)
            wins_a_tie = cuda.threadIdx.x & (across << step) == 0
            leads &= (peak > other) | ((peak == other) & wins_a_tie)
            peak = max(peak, other)
        return (peak, *add_up_each(rebase(summary, peak, leads, row))) if rounds else summary

    return primitives.zipped(butterfly)

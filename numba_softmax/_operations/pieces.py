"""An operation in three parts, for rows that no one call can see whole.

One part summarises a piece of each row, one merges the pieces' summaries, and one resumes the
operation from the merged summary. A summary travels as one array for each of its numbers.
"""

from .fusion import Fusion
from .steps import (
    Element,
    Function,
    Maths,
    Operation,
    Real,
    Reduction,
    Row,
    Rule,
    Steps,
    Summary,
    Sums,
    Tally,
    whole_summary,
)

SUMMARY = ("peak", "total", "second_total", "third_total")


def parts_of(name: str, operation: Operation) -> dict[str, Operation]:
    """Return the parts by name. A merge's name ends with the size of its summary.

    Kernels take at most two inputs, so a merge of four numbers is for the CPU alone.
    """
    fusions = {2: Fusion()} if len(operation.inputs) == 1 or not operation.wide else {}
    if operation.wide:
        fusions[4] = Fusion((operation.weighted_by,) if operation.weighted_by else ())
    return {
        f"{name}_summary": _summarising(operation),
        f"{name}_resumed": _resuming(operation),
        **{f"{name}_merge{size}": _merging(operation, size, f) for size, f in fusions.items()},
    }


def _summarising(operation: Operation) -> Operation:
    def steps(maths: Maths, fusion: Fusion) -> Steps:
        whole = operation.steps(maths, fusion)
        return _reporting(maths, whole.reduction)._replace(prepare=whole.prepare)

    return operation._replace(steps=steps, per_row=True)


def _merging(operation: Operation, size: int, weights: Fusion) -> Operation:
    """The inputs are the pieces' summaries. Of the options, only a temperature matters."""

    def steps(maths: Maths, fusion: Fusion) -> Steps:
        pieces = operation.steps(maths, fusion._replace(scalars=fusion.scalars + weights.scalars))
        return _reporting(maths, pieces.reduction._replace(tally=_merges(maths, pieces.reduction)))

    return Operation(SUMMARY[:size], steps, operation.padding, per_row=True, wide=size == 4)


def _resuming(operation: Operation) -> Operation:
    """The summary arrives as options, and stands in for that of the elements in hand."""

    def steps(maths: Maths, fusion: Fusion) -> Steps:
        whole = operation.steps(maths, fusion)
        finish, short = whole.finish, len(whole.reduction.empty) == 2

        def resume(own: Summary, of_piece: Summary, row: Row) -> Rule:
            summary: Summary
            if short:
                summary = row.peak, row.total
            else:
                summary = row.peak, row.total, row.second_total, row.third_total
            return finish(summary, summary, row)

        return whole._replace(finish=maths.jit(resume))

    return operation._replace(steps=steps)


def _reporting(maths: Maths, reduction: Reduction) -> Steps:
    """Return steps whose result is the peak, and whose reports are the totals."""

    def number(k: int) -> Function:
        return maths.jit(lambda rule, picked, row: rule[k])

    names = ("out", *SUMMARY[1 : len(reduction.empty)])
    reports = {name: number(k) for k, name in enumerate(names)}
    return Steps(reduction, maths.jit(whole_summary), reports=reports)


def _merges(maths: Maths, reduction: Reduction) -> Tally:
    """Return the tally of elements that are summaries. Its first sum counts those at the peak."""
    rebase, omitted, short = reduction.rebase, reduction.omitted, len(reduction.empty) == 2
    zero, one = maths.real(0), maths.real(1)

    def add(sums: Sums, piece: Element, peak: Real, row: Row) -> Sums:
        leads = piece[0] == peak
        totals, leaders = rebase(piece, peak, leads, row), sums[0] + (one if leads else zero)
        if short:
            return leaders, sums[1] + totals[0]
        return leaders, sums[1] + totals[0], sums[2] + totals[1], sums[3] + totals[2]

    def close(peak: Real, sums: Sums) -> Summary:
        # Every piece at the peak has left the same term out of its total, and only one may.
        return peak, sums[1] + omitted * (sums[0] - one), *sums[2:]

    return Tally((zero,) * len(reduction.empty), maths.jit(add), maths.jit(close))

"""Every kernel that an operation with no options can get, on contiguous arrays of any shape.

Such an array, reduced along one axis, is planned as one of shape `(outer, length, inner)`. It has
rows where `inner` is 1, and otherwise columns. The rules change their choice only at a few sizes,
and with a size's remainder by the elements in a vector. So a grid of shapes meets every choice.
`tests/test_precompile.py` checks that with shapes that are drawn at random.
"""

from collections.abc import Iterator
from itertools import chain, product

from .._problem.layout import Layout, dense_spec, layout_of
from .build import Gpu, Tiling
from .columns import columns_in_warp
from .config import KernelConfig
from .costs import TilingCosts
from .fold_choices import fold_tilings
from .heuristics import choose, plan_of
from .rows import in_tile

Choices = Iterator[tuple[TilingCosts, Tiling]]
_MAX_ELEMENTS = 2**36  # More than any GPU holds.
_LONGEST_IN_WARP = 512  # No longer column stays in a warp or a tile.


def kernels_for_any_shape(example: Layout, gpu: Gpu) -> list[KernelConfig]:
    """Return the configs for the operation and the types of `example`."""
    rows = _for_rows(example, gpu, [2**n for n in range(27)])
    return _configs(chain(rows, _for_short_columns(example, gpu), _for_folds(example, gpu)))


def kernels_for_one_row(example: Layout, gpu: Gpu) -> list[KernelConfig]:
    return _configs(_for_rows(example, gpu, [1]))


def _for_rows(example: Layout, gpu: Gpu, row_counts: list[int]) -> Choices:
    lengths = {*range(70), *_with_each_alignment(_ladder(2**28, rungs_per_doubling=4))}
    for rows, length in product(row_counts, lengths):
        if rows * length <= _MAX_ELEMENTS:
            layout = _with_shape(example, rows, length, 1)
            yield TilingCosts(layout, gpu), choose(layout, gpu, None)


def _for_short_columns(example: Layout, gpu: Gpu) -> Choices:
    lengths = _ladder(_LONGEST_IN_WARP, rungs_per_doubling=2)
    widths = _with_each_alignment(_ladder(2**10, rungs_per_doubling=2) | _ladder(2**26, 1)) - {1}
    for length, inner in product(lengths, widths):
        # One slab, and as many as make an array of each size that the rules tell apart.
        for outer in {1, *(max(2**n // (length * inner), 2) for n in (0, 21, 22, 23, 24, 26))}:
            costs = TilingCosts(_with_shape(example, outer, length, inner), gpu)
            if tiling := in_tile(costs) or columns_in_warp(costs):
                yield costs, tiling


def _for_folds(example: Layout, gpu: Gpu) -> Choices:
    """Which of a fold's tilings wins depends on an estimate of their times, so all count."""
    for shape in product((1, 40), (40, 700, 9000, 2**17), (2, 3, 4, 8, 100, 101, 102, 104, 2048)):
        layout = _with_shape(example, *shape)
        yield from product([TilingCosts(layout, gpu)], fold_tilings(layout, gpu))


def _ladder(largest: int, rungs_per_doubling: int) -> set[int]:
    powers = [2**n for n in range(largest.bit_length() - 1)]
    steps = range(rungs_per_doubling + 1)
    return {power + power * step // rungs_per_doubling for power in powers for step in steps}


def _with_each_alignment(sizes: set[int]) -> set[int]:
    return {size - short_by for size in sizes for short_by in (0, 1, 2, 4) if short_by < size}


def _with_shape(example: Layout, outer: int, length: int, inner: int) -> Layout:
    specs = [
        dense_spec((outer, length if example.is_per_element(k) else 1, inner), dtype)
        for k, dtype in enumerate(example.dtypes)
    ]
    return layout_of(example.operation, specs, [1])


def _configs(choices: Choices) -> list[KernelConfig]:
    plans = (plan_of(costs.layout, costs.gpu, tiling) for costs, tiling in choices)
    return list(dict.fromkeys(launch.config for plan in plans for launch in plan.launches))

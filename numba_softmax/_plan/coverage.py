"""Every kernel that an operation with no options can get, on contiguous arrays of any shape.

The command's `--precompile` compiles these.

A contiguous array that is reduced along one axis is planned as one of shape `(outer, length,
inner)`. It has rows where `inner` is 1, and otherwise columns. A shape's candidate tilings depend
only on roughly how large its sizes are, and on their remainders modulo a vector's size. So it is
enough to plan a fixed set of shapes, with a few sizes between each power of two and the next.
`tests/inspect/test_precompile.py` checks that with shapes that are drawn at random.
"""

from collections.abc import Iterable
from itertools import chain, product

from .._problem.layout import Layout, dense_spec, layout_of
from .build import Gpu
from .config import KernelConfig
from .heuristics import candidates, off_the_menu, plans_of

_MAX_ELEMENTS = 2**36  # More than any GPU holds.


def kernels_for_any_shape(example: Layout, gpu: Gpu) -> list[KernelConfig]:
    """Return the configs for the operation and the types of `example`."""
    lengths = sorted(_ladder(2**10, rungs_per_doubling=2) | _ladder(2**21, rungs_per_doubling=1))
    columns = product((1, 40, 4000), lengths, (2, 3, 4, 8, 100, 101, 102, 2048, 2**19, 2**19 + 1))
    rows = product([2**n for n in range(27)], _row_lengths(), [1])
    return _configs(example, gpu, chain(rows, columns))


def kernels_for_one_row(example: Layout, gpu: Gpu) -> list[KernelConfig]:
    return _configs(example, gpu, product([1], _row_lengths(), [1]))


def _row_lengths() -> list[int]:
    """Each size of the ladder also comes 1, 2 and 4 shorter, for every kind of misalignment."""
    ladder = _ladder(2**28, rungs_per_doubling=4)
    return sorted({*range(70), *(max(size - less, 0) for size in ladder for less in (0, 1, 2, 4))})


def _ladder(largest: int, rungs_per_doubling: int) -> set[int]:
    """Return the powers of two up to `largest`, with evenly spaced sizes between each pair."""
    powers = [2**n for n in range(largest.bit_length() - 1)]
    steps = range(rungs_per_doubling + 1)
    return {power + power * step // rungs_per_doubling for power in powers for step in steps}


def _configs(example: Layout, gpu: Gpu, shapes: Iterable[tuple[int, ...]]) -> list[KernelConfig]:
    configs: dict[KernelConfig, None] = {}
    for outer, length, inner in shapes:
        if outer * length * inner <= _MAX_ELEMENTS:
            specs = [
                dense_spec((outer, length if example.is_per_element(k) else 1, inner), dtype)
                for k, dtype in enumerate(example.dtypes)
            ]
            layout = layout_of(example.operation, specs, [1])
            for plan in plans_of(layout, gpu, candidates(layout, gpu)) or off_the_menu(layout, gpu):
                configs.update(dict.fromkeys(launch.config for launch in plan.launches))
    return list(configs)

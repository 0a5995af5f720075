"""Which block and thread hold which element of a plan's input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._plan.build import Launch
from .._plan.config import Params
from .._problem.layout import Dimension, Layout
from .elsewhere import with_numba

Numbers = NDArray[np.int64]


class Holders(NamedTuple):
    """Four numbers for each element that the first few blocks load first."""

    row: Numbers
    place: Numbers  # Along the row.
    block: Numbers  # The parts of a row have neighbouring numbers.
    thread: Numbers


def holders(layout: Layout, launch: Launch, params: Params) -> Holders:
    found = with_numba(_trace, launch, params, layout.misalignments, simulated=True)
    # An element that is loaded again, as a target is, belongs to the thread that came first.
    offsets, blocks, threads = found[np.unique(found[:, 0], return_index=True)[1]].T
    coordinates = _coordinates(offsets, layout.kept + layout.reduced)
    kept, reduced = coordinates[: len(layout.kept)], coordinates[len(layout.kept) :]
    return Holders(_flat(kept, layout.kept), _flat(reduced, layout.reduced), blocks, threads)


def _trace(launch: Launch, params: Params, misalignments: tuple[int, ...]) -> Numbers:
    from .._cuda.arch.simulator.tracing import trace
    from .._cuda.kernels import kernel_for

    return trace(kernel_for(launch.config), launch, params, misalignments)


def _coordinates(offsets: Numbers, dimensions: Sequence[Dimension]) -> list[Numbers]:
    """Return the index along each dimension of the first input's elements at these offsets."""
    strides = [each.strides[0] * (each.size > 1) for each in dimensions]
    lowest = sum(
        min(stride, 0) * (each.size - 1) for stride, each in zip(strides, dimensions, strict=True)
    )
    rest = offsets - lowest
    coordinates = [np.zeros_like(offsets)] * len(dimensions)
    for k in sorted(np.flatnonzero(strides).tolist(), key=lambda k: -abs(strides[k])):
        last = dimensions[k].size - 1
        steps = np.minimum(rest // abs(strides[k]), last)
        rest = rest - steps * abs(strides[k])
        coordinates[k] = steps if strides[k] > 0 else last - steps
    return coordinates


def _flat(coordinates: Sequence[Numbers], dimensions: Sequence[Dimension]) -> Numbers:
    sizes = [each.size for each in dimensions]
    return np.asarray(np.ravel_multi_index(tuple(coordinates), sizes, order="F"))

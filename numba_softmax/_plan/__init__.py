"""Planning: pure functions from a layout and a GPU's limits to kernel launches. No Numba here."""

from .._problem.layout import Layout
from .build import Gpu, Plan, build
from .heuristics import choose
from .ragged import ragged_plan

__all__ = ["Gpu", "Plan", "plan_for"]


def plan_for(layout: Layout, gpu: Gpu, kernel: str | None = None) -> Plan:
    """Return the best plan, or the best that uses `kernel`; a ValueError if it has none."""
    if layout.rows == 0:
        return Plan(kernel or "warp", "the result is empty, so nothing is launched")
    try:
        if layout.operation.has_segments:
            return ragged_plan(layout, gpu)
        return build(layout, gpu, choose(layout, gpu, kernel))
    except ValueError as limit:
        who = f'kernel="{kernel}"' if kernel else "the GPU"
        raise ValueError(
            f"{who} cannot serve {layout.rows} rows of {layout.length}: {limit}"
        ) from None

"""Planning: pure functions from a layout and a GPU's limits to kernel launches. No Numba here.

`plan_for` is the way in. It chooses a `Tiling`, which says how the rows are divided among threads,
and turns that into a `Plan` of launches. Read the files in this order:

    config.py           What is compiled into a kernel, and what is passed to it.
    build.py            `Tiling` and `Plan`, and how the one becomes the other.
    alignment.py        How wide a vector the operands allow.
    heuristics.py       Chooses the tiling, by a rule or by an estimate of its time.
    rows.py             The rules.
    menu.py             The tilings that the estimate chooses among.
    estimate.py         The estimate.
    costs.py            The threads, registers and bytes that a tiling would need.
    table.py            The hand-tuned numbers.

For columns that take a block or more, `strided_tilings.py` lists the tilings and `strided.py` makes
the plans. `add_ons.py` lets an add-on plan its own operations. The other three files serve tools:
`alternatives.py` lists plans to time, `coverage.py` lists kernels to compile ahead of time, and
`gpus.py` has the limits of the GPUs that `explain` knows by name.
"""

from .._problem.layout import Layout
from .._problem.request import GivenPlan
from .add_ons import own_kernels_of
from .build import Choice, Gpu, Plan, Tiling, counted, shape_in_words
from .heuristics import choose, plan_of

__all__ = ["Choice", "Gpu", "Plan", "choice_for", "plan_for"]


def plan_for(layout: Layout, gpu: Gpu, choice: Choice = None) -> Plan:
    """Return the best plan that keeps to `choice`, or raise a ValueError that says why not."""
    name = choice if isinstance(choice, str) else None
    if layout.rows == 0:
        return Plan(name or "warp", "the result is empty, so nothing is launched")
    try:
        if add_on := own_kernels_of(layout.operation):
            return add_on.plan(layout, gpu, choice)
        tiling = choice if isinstance(choice, Tiling) else choose(layout, gpu, name)
        return plan_of(layout, gpu, tiling)
    except ValueError as limit:
        who = f'kernel="{name}"' if name else "the GPU"
        if isinstance(choice, Tiling):
            who = f"kernel's plan, on the {gpu.name},"
        raise ValueError(
            f"{who} cannot serve {counted(layout.rows, 'row')} of {layout.length}: {limit}"
        ) from None


def choice_for(kernel: str | GivenPlan | None, layout: Layout) -> Choice:
    """Return what a `kernel` argument fixes in advance: a kernel's name, a tiling, or nothing.

    Raise a ValueError if `kernel` is a plan that was made for another layout.
    """
    if not isinstance(kernel, GivenPlan):
        return kernel
    made_for = kernel.layout
    for fact in (_function, shape_in_words, _types):
        if fact(made_for) != fact(layout):
            raise ValueError(f"kernel is a plan for {fact(made_for)}, not for {fact(layout)}")
    if made_for._replace(misalignments=layout.misalignments) != layout:
        raise ValueError("kernel is a plan for operands with other shapes or strides")
    return kernel.choice


def _function(layout: Layout) -> str:
    return str(layout.operation)


def _types(layout: Layout) -> str:
    pairs = zip(layout.operation.operands, layout.dtypes, strict=True)
    return ", ".join(f"{dtype} {operand}" for operand, dtype in pairs)

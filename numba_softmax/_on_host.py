"""A call on arrays in host memory. It runs on the CPU, on the GPU or in the simulator."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _forms, _options, _pipeline
from ._arguments import Request
from ._arrays import Descriptions, describe
from ._cuda import presence, simulator
from ._forms import Operands, form_of
from ._layout import Form, Layout
from ._operations import PLAIN
from ._pipeline.work import Array, Work
from ._plan import Plan


class Prepared(NamedTuple):
    forms: Operands
    layout: Layout
    slot: int  # The result's number among the operands.
    is_empty: bool  # Whether there is nothing to write.


def run(
    request: Request, given: Sequence[Any], scalars: Sequence[float], stream: int | None
) -> list[Any]:
    """Return the result and the reports. `given` has what `request.names` names."""
    names, arrays = request.names, list(given)
    for k, array in enumerate(given):
        if names[k] == "out":
            arrays[k] = array if array is None else _arrays.as_writable_numpy(array, names[0])
        elif type(array) is not np.ndarray:
            arrays[k] = _arrays.as_numpy(names[k], array, names[0])
    described = describe(arrays)
    forms, layout, slot, is_empty = _prepare(request, described)
    if request.fusion is not PLAIN:
        values = dict(zip(names + request.fusion.scalars, (*arrays, *scalars), strict=True))
        _options.check_values(values, forms.inputs[0].shape, request.axis)
    where = _destination(request, stream)

    out, empty = given[slot], simulator.empty if where == "simulator" else Form.array
    in_place = out is not None and _keep_apart(arrays, layout)
    if out is None:
        arrays[slot] = empty(forms.result)
    else:
        described = describe(arrays)
    arrays += map(empty, forms.reports)

    if is_empty:
        pass
    elif where == "cpu" or layout.length == 0:  # Then there is nothing to launch a kernel on.
        _program(request, described, in_place).run(arrays, scalars)
    elif where == "simulator":
        simulator.run(Work.of(request, forms, arrays, scalars), request.kernel)
    else:
        from ._cuda import lanes  # Each path loads its own slow imports, on first use.

        if stream is not None:
            lanes.current().wait_for(stream)
        _pipeline.run(Work.of(request, forms, arrays, scalars), lanes.current(), request.kernel)

    if out is None:
        out = _arrays.like(given[0], arrays[slot])
    else:
        _arrays.mark_written(out)
    return [out, *[_arrays.like(given[0], report) for report in arrays[len(given) :]]]


def explain(request: Request, x: Any) -> Plan:
    array = _arrays.as_numpy("x", _arrays.unmasked(x), "x")
    forms, where = _prepare(request, describe([array, None])).forms, _destination(request, None)
    if where == "cpu":
        reason = 'device="cpu" asks for it' if request.device else presence.obstacle()
        return Plan("cpu", str(reason))
    # The result is not allocated: any aligned address plans alike.
    work = Work.of(request, forms, [array, _arrays.outline(1 << 12, forms.result)], ())
    if where == "simulator":
        return simulator.explain(work, request.kernel)
    from ._cuda import lanes

    return _pipeline.explain(work, lanes.current().gpu, request.kernel)


@lru_cache(1024)
def _prepare(request: Request, described: Descriptions) -> Prepared:
    given = tuple(each and Form(each[0], each[1], each[2].name) for each in described)
    forms = _forms.operands(request, given)
    is_empty = all(0 in form.shape for form in (forms.result, *forms.reports))
    return Prepared(forms, _forms.layout(request, forms), len(forms.inputs), is_empty)


@lru_cache(1024)
def _program(request: Request, described: Descriptions, in_place: bool) -> Any:
    from ._cpu import Program

    swapped = [each is not None and not each[2].isnative for each in described]
    swapped += [False] * len(request.fusion.reports)
    return Program(_prepare(request, described).layout, tuple(swapped), in_place)


def _destination(request: Request, stream: int | None) -> str:
    """Return "cpu", "cuda" or "simulator"."""
    if request.device == "cpu":
        if stream is not None:
            raise ValueError('stream belongs to a GPU, so device cannot be "cpu"')
        return "cpu"
    if presence.SIMULATED:
        return "simulator"
    if request.device or request.kernel:
        asked = f'kernel="{request.kernel}"' if request.kernel else 'device="cuda"'
        presence.require(asked, "leave that out, or ")
    return "cpu" if presence.obstacle() else "cuda"


def _keep_apart(arrays: list[Array], layout: Layout) -> bool:
    """Copy the operands that overlap the result in part. Return whether any is the result itself.

    Each element is read before it is written, so an exact overlap is harmless.
    """
    result, in_place = arrays[layout.inputs], False
    for k, array in enumerate(arrays):
        if k != layout.inputs and np.may_share_memory(array, result):
            same = (array.ctypes.data, form_of(array)) == (result.ctypes.data, form_of(result))
            if same and layout.moves_with_result(k):
                in_place = True
            else:
                arrays[k] = np.broadcast_to(_arrays.unbroadcast(array).copy("K"), array.shape)
    return in_place

"""A call on arrays in host memory. It runs on the CPU, on the GPU or in the simulator."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from . import _arrays, _forms, _options
from ._arguments import Request
from ._cuda import presence, simulator
from ._forms import Operands
from ._layout import VECTOR_BYTES, Form, Layout, dense_form
from ._plan import Plan, plan_for
from ._types import DTYPES

Array = np.ndarray[Any, Any]


def run(
    request: Request, given: Sequence[Any], scalars: Sequence[float], stream: int | None
) -> list[Any]:
    """Return the result and the reports. `given` has what `request.names` names."""
    names, count = request.names, request.names.index("out")
    out = given[count]
    target = None if out is None else _arrays.as_writable_numpy(out, names[0])
    arrays = {
        name: _arrays.as_numpy(name, array, names[0])
        for name, array in zip(names, given, strict=True)
        if name != "out"
    }
    described = [target if name == "out" else arrays[name] for name in names]
    forms = _forms.operands(request, tuple(None if a is None else form_of(a) for a in described))
    layout = _forms.layout(request, forms)
    values = {**arrays, **dict(zip(request.fusion.scalars, scalars, strict=True))}
    _options.check_values(values, forms.inputs[0].shape, request.axis)
    where = _destination(request, stream)
    if layout.length == 0:
        where = "cpu"  # There is nothing to launch a kernel on.

    # A GPU takes whole blocks of memory; the other two walk any strides.
    gapless, empty = where == "cuda", simulator.empty if where == "simulator" else _empty
    direct = target is not None and _is_plain(target, gapless)
    result: Any = (
        target
        if direct
        else empty(dense_form(forms.result.shape, forms.result.dtype, forms.result.strides))
    )
    reports = [empty(form) for form in forms.reports]
    read = [_readable(array, gapless, name not in names[:count]) for name, array in arrays.items()]
    if direct and not gapless:
        read = [array.copy("K") if _overlaps_partly(array, result) else array for array in read]
    if any(array.size for array in (result, *reports)):
        _compute(request, where, (read[:count], [result], read[count:], reports), scalars, stream)

    if target is not None:
        if not direct:
            target[...] = result
        _arrays.mark_written(out)
    first = _arrays.like(given[0], result) if target is None else out
    return [first, *(_arrays.like(given[0], report) for report in reports)]


def explain(request: Request, x: Any) -> Plan:
    array = _arrays.as_numpy("x", _arrays.unmasked(x), "x")
    form = form_of(array)
    forms, where = _forms.operands(request, (form, None)), _destination(request, None)
    if where == "cpu":
        reason = 'device="cpu" asks for it' if request.device else presence.obstacle()
        return Plan("cpu", str(reason))
    if not _is_plain(array, gapless=where == "cuda") or where == "cuda":
        forms = forms._replace(inputs=(dense_form(form.shape, form.dtype, form.strides),))
    if where == "cuda":
        from ._cuda import driver

    gpu = driver.facts(driver.current_device()) if where == "cuda" else simulator.GPU
    return plan_for(_forms.layout(request, forms), gpu, request.kernel)


def form_of(array: Array) -> Form:
    return Form(array.shape, array.strides, array.dtype.name, array.ctypes.data % VECTOR_BYTES)


def _destination(request: Request, stream: int | None) -> str:
    """Return "cpu", "cuda" or "simulator"."""
    if request.device == "cpu":
        if stream is not None:
            raise ValueError('stream belongs to a GPU, so device cannot be "cpu"')
        return "cpu"
    if presence.SIMULATED:
        return "simulator"
    obstacle = presence.obstacle()
    if obstacle and (request.device or request.kernel):
        asked = f'kernel="{request.kernel}"' if request.kernel else 'device="cuda"'
        raise RuntimeError(f"{asked} needs a GPU, but {obstacle}")
    return "cpu" if obstacle else "cuda"


def _compute(
    request: Request,
    where: str,
    groups: Sequence[Sequence[Array]],
    scalars: Sequence[float],
    stream: int | None,
) -> None:
    """Run on the inputs, the result, the options' arrays and the reports, in four groups."""
    inputs, (result,), options, reports = (tuple(map(form_of, group)) for group in groups)
    arrays = [array for group in groups for array in group]
    layout = _forms.layout(request, Operands(inputs, result, options, reports))
    if where == "cpu":
        from . import _cpu  # Each path loads its own slow imports, on first use.

        _cpu.run(layout, arrays, scalars)
    elif where == "simulator":
        simulator.run(plan_for(layout, simulator.GPU, request.kernel), arrays, tuple(scalars))
    else:
        from ._cuda import driver, transfer

        device, aligned = driver.current_device(), (0,) * len(layout.phases)
        launcher = _launcher(layout._replace(phases=aligned), request.kernel, device)
        written = [number % 2 == 1 for number, group in enumerate(groups) for _ in group]
        transfer.run(launcher, arrays, written, scalars, stream or driver.LEGACY_STREAM)


@lru_cache(256)
def _launcher(layout: Layout, kernel: str | None, device: int) -> Any:
    from ._cuda import driver, launch

    return launch.Launcher(plan_for(layout, driver.facts(device), kernel), device)


def _is_plain(array: Array, gapless: bool) -> bool:
    """Whether compiled code can use the array's memory as it is."""
    if gapless and not array.transpose(np.argsort(array.strides)).flags.f_contiguous:
        return False
    return array.dtype.isnative and array.flags.aligned


def _readable(array: Array, gapless: bool, is_option: bool) -> Array:
    """Return the array or a plain copy. An option that is a broadcast view stays one."""
    core = _arrays.unbroadcast(array) if is_option else array
    if _is_plain(core, gapless):
        return array
    copy = _empty(dense_form(core.shape, core.dtype.name, core.strides))
    copy[...] = core
    return np.broadcast_to(copy, array.shape)


def _empty(form: Form) -> Array:
    return np.ndarray(form.shape, DTYPES[form.dtype], strides=form.strides)


def _overlaps_partly(array: Array, result: Array) -> bool:
    """Kernels read each element before they write it, so only an exact overlap is harmless."""
    same = array.ctypes.data == result.ctypes.data and form_of(array) == form_of(result)
    return not same and np.may_share_memory(array, result)

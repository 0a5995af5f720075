"""A call on arrays in host memory. It runs on the CPU, on the GPU or in the simulator."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from . import _arguments, _arrays
from ._arguments import Request
from ._cuda import presence, simulator
from ._layout import VECTOR_BYTES, Form, dense_form
from ._plan import Plan, plan_for
from ._types import DTYPES

Array = np.ndarray[Any, Any]


def run(request: Request, inputs: Sequence[Any], out: Any, stream: int | None, scale: float) -> Any:
    names = request.names
    arrays = [
        _arrays.as_numpy(name, array, names[0]) for name, array in zip(names, inputs, strict=False)
    ]
    given = None if out is None else _arrays.as_writable_numpy(out, names[0])
    form = _arguments.result_form(
        request, [*map(form_of, arrays)], None if given is None else form_of(given)
    )
    where = _destination(request, stream)

    # A GPU takes whole blocks of memory; the other two walk any strides.
    arrays = [_readable(array, gapless=where == "cuda") for array in arrays]
    direct = given is not None and _is_plain(given, gapless=where == "cuda")
    empty = simulator.empty if where == "simulator" else _empty
    result: Any = given if direct else empty(dense_form(form.shape, form.dtype, form.strides))
    if direct and where != "cuda":
        arrays = [array.copy("K") if _overlaps_partly(array, result) else array for array in arrays]

    if arrays[0].size == 0:
        result[...] = -np.inf  # Only a logsumexp of empty rows has any elements.
    else:
        _compute(request, where, [*arrays, result], stream, scale)

    if given is None:
        return _arrays.like(inputs[0], result)
    if not direct:
        given[...] = result
    _arrays.mark_written(out)
    return out


def explain(request: Request, x: Any) -> Plan:
    array = _arrays.as_numpy("x", x, "x")
    form = form_of(array)
    result = _arguments.result_form(request, [form], None)
    where = _destination(request, None)
    if where == "cpu":
        reason = 'device="cpu" asks for it' if request.device else presence.obstacle()
        return Plan("cpu", str(reason))
    if not _is_plain(array, gapless=where == "cuda") or where == "cuda":
        form = dense_form(form.shape, form.dtype, form.strides)
    if where == "cuda":
        from ._cuda import driver

    gpu = driver.facts(driver.current_device()) if where == "cuda" else simulator.GPU
    return plan_for(_arguments.layout(request, [form, result]), gpu, request.kernel)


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
    request: Request, where: str, arrays: list[Array], stream: int | None, scale: float
) -> None:
    forms = tuple(map(form_of, arrays))
    if where == "cpu":
        from . import _cpu  # Each path loads its own slow imports, on first use.

        _cpu.run(_arguments.layout(request, forms), arrays, scale)
    elif where == "simulator":
        plan = plan_for(_arguments.layout(request, forms), simulator.GPU, request.kernel)
        simulator.run(plan, arrays, scale)
    else:
        from ._cuda import driver, transfer

        device = driver.current_device()
        launcher = _launcher(request, tuple(form._replace(phase=0) for form in forms), device)
        transfer.run(launcher, arrays, scale, device, stream or driver.LEGACY_STREAM)


@lru_cache(256)
def _launcher(request: Request, forms: tuple[Form, ...], device: int) -> Any:
    from ._cuda import driver, launch

    plan = plan_for(_arguments.layout(request, forms), driver.facts(device), request.kernel)
    return launch.Launcher(plan, device)


def _is_plain(array: Array, gapless: bool) -> bool:
    """Whether compiled code can use the array's memory as it is."""
    if gapless and not array.transpose(np.argsort(array.strides)).flags.f_contiguous:
        return False
    return array.dtype.isnative and array.flags.aligned


def _readable(array: Array, gapless: bool) -> Array:
    if _is_plain(array, gapless):
        return array
    copy = _empty(dense_form(array.shape, array.dtype.name, array.strides))
    copy[...] = array
    return copy


def _empty(form: Form) -> Array:
    return np.ndarray(form.shape, DTYPES[form.dtype], strides=form.strides)


def _overlaps_partly(array: Array, result: Array) -> bool:
    """Kernels read each element before they write it, so only an exact overlap is harmless."""
    same = array.ctypes.data == result.ctypes.data and form_of(array) == form_of(result)
    return not same and np.may_share_memory(array, result)

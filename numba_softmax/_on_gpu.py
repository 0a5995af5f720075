"""A call on arrays that are on a GPU. All that depends on their form alone is done once."""

from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from . import _arguments
from ._arguments import Request
from ._arrays import gpu_library
from ._arrays.library import Description, Library
from ._layout import Form
from ._plan import Plan, plan_for
from ._types import SIZES

_OVERLAP_WORK = 10**5  # How hard NumPy may try to prove that two interleaved arrays are apart.


class Prepared(NamedTuple):
    launcher: Any  # None when the result is empty.
    scratch_bytes: int
    forms: tuple[Form, ...]
    same_form: bool  # The result has the first input's form, so its library can copy that.
    extents: tuple[tuple[int, int], ...]  # Each operand's bytes, counted from its address.


def run(
    request: Request,
    library: Library,
    inputs: Sequence[Any],
    out: Any,
    stream: int | None,
    scale: float,
) -> Any:
    x, own_stream = inputs[0], stream is None
    if stream is None:
        stream = library.stream(x)
    address, description = library.describe(request, 0, x, stream)
    addresses = [address]
    descriptions: tuple[Description, ...] = (description,)
    if out is not None or len(inputs) > 1:
        for operand, array in enumerate(inputs[1:] if out is None else (*inputs[1:], out), 1):
            address, description = _describe(request, operand, array, stream)
            addresses.append(address)
            descriptions += (description,)
    launcher, scratch_bytes, forms, same_form, extents = _prepare(request, library, descriptions)

    if out is None:
        result, address = library.empty(x, forms[-1], same_form, stream, own_stream)
        addresses.append(address)
    else:
        _check_overlap(request, addresses, forms, extents)
    if scratch_bytes:
        # Freed on return, but an allocator reuses it only for later work on the same stream.
        _scratch, address = library.scratch(x, scratch_bytes, stream, own_stream)
    if launcher:
        launcher.start(addresses, address, scale, stream)
    if out is None:
        return library.deliver(result, inputs, stream)
    (gpu_library(out) or library).mark_written(out)
    library.retain(inputs, stream)
    return out


def explain(request: Request, library: Library, x: Any) -> Plan:
    description = library.describe(request, 0, x, library.stream(x))[1]
    return _plan(request, library, (description,))[0]


def _describe(request: Request, operand: int, array: Any, stream: int) -> tuple[int, Description]:
    library = gpu_library(array)
    if library is None:
        names = request.names
        raise ValueError(f"{names[operand]} is not on a GPU, but {names[0]} is")
    return library.describe(request, operand, array, stream)


def _plan(
    request: Request, library: Library, descriptions: Sequence[Description]
) -> tuple[Plan, tuple[Form, ...], int]:
    from ._cuda import driver

    names, device, forms = request.names, descriptions[0][0], []
    if request.device == "cpu":
        raise ValueError(f'device is "cpu", but {names[0]} is on a GPU; copy it to the host first')
    for name, (where, shape, strides, unit, dtype, phase) in zip(names, descriptions, strict=False):
        dtype = str(dtype).removeprefix("torch.")
        _arguments.check_type(name, dtype)
        form = Form(tuple(shape), tuple(stride * unit for stride in strides), dtype, phase)
        if where != device:
            raise ValueError(f"{name} is on GPU {where}, but {names[0]} is on GPU {device}")
        if any(offset % SIZES[dtype] for offset in (phase, *form.strides)):
            raise ValueError(f"{name}'s elements are not aligned to their size; pass a copy")
        forms.append(form)
    out = forms.pop() if len(forms) == len(names) else None
    forms.append(_arguments.result_form(request, forms, out, library.c_order))
    plan = plan_for(_arguments.layout(request, forms), driver.facts(device), request.kernel)
    return plan, tuple(forms), device


@lru_cache(4096)
def _prepare(request: Request, library: Library, descriptions: tuple[Description, ...]) -> Prepared:
    from ._cuda.launch import Launcher

    plan, forms, device = _plan(request, library, descriptions)
    launcher = Launcher(plan, device) if 0 not in forms[-1].shape else None
    extents = []
    for form in forms:
        reaches = [
            (size - 1) * stride for size, stride in zip(form.shape, form.strides, strict=True)
        ]
        low, high = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        extents.append((0, 0) if 0 in form.shape else (low, high + SIZES[form.dtype]))
    return Prepared(
        launcher, plan.scratch_bytes, forms, forms[0][:3] == forms[-1][:3], tuple(extents)
    )


def _check_overlap(
    request: Request,
    addresses: list[int],
    forms: Sequence[Form],
    extents: Sequence[tuple[int, int]],
) -> None:
    out, (out_low, out_high) = addresses[-1], extents[-1]
    for k in range(len(addresses) - 1):
        address, (low, high) = addresses[k], extents[k]
        if address + high <= out + out_low or out + out_high <= address + low:
            continue
        if address == out and forms[k] == forms[-1]:
            continue
        try:
            shared = np.shares_memory(
                _outline(address, forms[k]), _outline(out, forms[-1]), _OVERLAP_WORK
            )
        except np.exceptions.TooHardError:
            shared = True
        if shared:
            raise ValueError(f"out overlaps {request.names[k]} without being the same array")


def _outline(address: int, form: Form) -> Any:
    """Return a NumPy array at a GPU address, to be measured and never read."""
    interface = {"shape": form.shape, "strides": form.strides, "typestr": f"|V{SIZES[form.dtype]}"}
    return np.asarray(
        SimpleNamespace(__array_interface__={**interface, "data": (address, True), "version": 3})
    )

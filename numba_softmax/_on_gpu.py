"""A call on arrays that are on a GPU. All that depends on their form alone is done once."""

from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from . import _forms
from ._arguments import Request
from ._arrays import gpu_library
from ._arrays.library import Description, Library
from ._forms import Operands
from ._layout import Form
from ._plan import Plan, plan_for
from ._types import SIZES

_OVERLAP_WORK = 10**5  # How hard NumPy may try to prove that two interleaved arrays are apart.
Descriptions = tuple[Description | None, ...]  # Of what a request names; `out` may have none.


class Prepared(NamedTuple):
    launcher: Any  # None when the results are empty.
    scratch_bytes: int
    slot: int  # The result's number among the operands.
    forms: tuple[Form, ...]  # Of what the request names.
    reports: tuple[Form, ...]
    same_form: bool  # The result has the first input's form, so its library can copy that.
    extents: tuple[tuple[int, int], ...]  # Each one's bytes, counted from its address.


def run(
    request: Request,
    library: Library,
    given: Sequence[Any],
    scalars: Sequence[float],
    stream: int | None,
    final: bool = True,
) -> list[Any]:
    """Return the result and the reports. Unless `final`, they only feed a call on this stream."""
    x, own_stream = given[0], stream is None
    if stream is None:
        stream = library.stream(x)
    address, description = library.describe(request, 0, x, stream)
    addresses = [address, 0]
    descriptions: Descriptions = (description, None)
    if len(given) > 2 or given[1] is not None:
        addresses, descriptions = _describe_rest(request, given, stream, address, description)
    launcher, scratch_bytes, slot, forms, reports, same_form, extents = _prepare(
        request, library, descriptions
    )

    result = out = given[slot]
    if out is None:
        result, addresses[slot] = library.empty(x, forms[slot], same_form, stream, own_stream)
    else:
        _check_overlap(request, slot, addresses, forms, extents)
    results = [result]
    for form in reports:
        report, address = library.empty(x, form, False, stream, own_stream)
        results.append(report)
        addresses.append(address)
    if scratch_bytes:
        # Freed on return, but an allocator reuses it only for later work on the same stream.
        _scratch, address = library.scratch(x, scratch_bytes, stream, own_stream)
    if launcher:
        launcher.start(addresses, address, scalars, stream)

    if out is not None:
        (gpu_library(out) or library).mark_written(out)
    if library.hands_over:
        library.retain([*given, *results], stream)
        for k in range(out is not None, len(results) * final):
            results[k] = library.deliver(results[k], stream)
    return results


def explain(request: Request, library: Library, x: Any) -> Plan:
    description = library.describe(request, 0, x, library.stream(x))[1]
    return _plan(request, library, (description, None))[0]


def _describe_rest(
    request: Request, given: Sequence[Any], stream: int, address: int, first: Description
) -> tuple[list[int], Descriptions]:
    addresses, names = [address], request.names
    descriptions: Descriptions = (first,)
    for operand in range(1, len(given)):
        array = given[operand]
        if library := gpu_library(array):
            address, description = library.describe(request, operand, array, stream)
            descriptions += (description,)
        elif array is None and names[operand] == "out":
            descriptions += (None,)
        else:
            raise ValueError(f"{names[operand]} is not on a GPU, but {names[0]} is")
        addresses.append(address)
    return addresses, descriptions


def _plan(request: Request, library: Library, descriptions: Any) -> tuple[Plan, Operands, int]:
    from ._cuda import driver

    names, device = request.names, descriptions[0][0]
    if request.device == "cpu":
        raise ValueError(f'device is "cpu", but {names[0]} is on a GPU; copy it to the host first')

    def form_of(name: str, description: Description) -> Form:
        where, shape, strides, unit, dtype, phase = description
        dtype = str(dtype).removeprefix("torch.")
        _forms.check_type(name, dtype)
        form = Form(tuple(shape), tuple(stride * unit for stride in strides), dtype, phase)
        if where != device:
            raise ValueError(f"{name} is on GPU {where}, but {names[0]} is on GPU {device}")
        if any(offset % SIZES[dtype] for offset in (phase, *form.strides)):
            raise ValueError(f"{name}'s elements are not aligned to their size; pass a copy")
        return form

    given = [each and form_of(name, each) for name, each in zip(names, descriptions, strict=True)]
    forms = _forms.operands(request, tuple(given), library.c_order)
    plan = plan_for(_forms.layout(request, forms), driver.facts(device), request.kernel)
    return plan, forms, device


@lru_cache(4096)
def _prepare(request: Request, library: Library, descriptions: Descriptions) -> Prepared:
    from ._cuda.launch import Launcher

    plan, (inputs, result, options, reports), device = _plan(request, library, descriptions)
    is_empty = all(0 in form.shape for form in (result, *reports))
    forms, extents = (*inputs, result, *options), []
    for form in forms:
        reaches = [
            (size - 1) * stride for size, stride in zip(form.shape, form.strides, strict=True)
        ]
        low, high = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        extents.append((0, 0) if 0 in form.shape else (low, high + SIZES[form.dtype]))
    launcher, same_form = None if is_empty else Launcher(plan, device), forms[0][:3] == result[:3]
    return Prepared(
        launcher, plan.scratch_bytes, len(inputs), forms, reports, same_form, tuple(extents)
    )


def _check_overlap(
    request: Request,
    slot: int,
    addresses: list[int],
    forms: Sequence[Form],
    extents: Sequence[tuple[int, int]],
) -> None:
    out, (out_low, out_high) = addresses[slot], extents[slot]
    for k, address in enumerate(addresses):
        if k == slot:
            continue
        low, high = extents[k]
        if address + high <= out + out_low or out + out_high <= address + low:
            continue
        if address == out and forms[k] == forms[slot]:
            continue
        try:
            shared = np.shares_memory(
                _outline(address, forms[k]), _outline(out, forms[slot]), _OVERLAP_WORK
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

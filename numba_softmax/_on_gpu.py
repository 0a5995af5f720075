"""A call on arrays that are on a GPU. All that depends on their form alone is done once."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from . import _arguments, _forms
from ._arguments import Request
from ._arrays import gpu_library, outline
from ._arrays.library import Description, Library
from ._forms import Operands
from ._layout import Form
from ._plan import Plan, plan_for
from ._types import SIZES, name_of

_OVERLAP_WORK: Any = 10**5  # How hard NumPy may try to prove that interleaved arrays are apart.
Descriptions = tuple[Description | None, ...]  # Of what a request names; `out` may have none.
_ONE_INPUT = _arguments.request("softmax", -1, None, None, None)  # It lends its names to errors.


class Prepared(NamedTuple):
    launcher: Any  # None when the results are empty.
    scratch_bytes: int
    slot: int  # The result's number among the operands.
    forms: tuple[Form, ...]  # Of what the request names.
    reports: tuple[Form, ...]
    same_form: bool  # The result has the first input's form, so its library can copy that.
    extents: tuple[tuple[int, int], ...]  # Each one's bytes, counted from its address.
    twins: tuple[bool, ...]  # Whether each may be the result itself.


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
    addresses, owners = [address], [library]
    descriptions: Descriptions = (description,)
    for array in given[1:]:
        operand, owner = len(addresses), gpu_library(array)
        if owner:
            address, description = owner.describe(request, operand, array, stream)
            descriptions += (description,)
        elif array is None and request.names[operand] == "out":
            descriptions += (None,)
        else:
            raise ValueError(f"{request.names[operand]} is not on a GPU, but {request.names[0]} is")
        addresses.append(address)
        owners.append(owner or library)
    launcher, scratch_bytes, slot, forms, reports, same_form, extents, twins = _prepare(
        request, library, descriptions
    )

    result = out = given[slot]
    if out is None:
        result, addresses[slot] = library.empty(x, forms[slot], same_form, stream, own_stream)
    else:
        _check_overlap(request, slot, addresses, forms, extents, twins)
    results = [result]
    for form in reports:
        report, address = library.empty(x, form, False, stream, own_stream)
        results.append(report)
        addresses.append(address)
    scratch = 0
    if scratch_bytes:
        # Freed on return, but an allocator reuses it only for later work on the same stream.
        _memory, scratch = library.scratch(x, scratch_bytes, stream, own_stream)
    if launcher:
        launcher.start(addresses, scratch, scalars, stream)

    if out is not None:
        owners[slot].mark_written(out)
    if library.hands_over:
        library.retain([*given, *results], stream)
        for k in range(out is not None, len(results) * final):
            results[k] = library.deliver(results[k], stream)
    return results


def run_plain(operation: str, axis: int, library: Library, x: Any) -> list[Any]:
    """`run` for the commonest call, whose every other argument is at its default, in less time."""
    stream = library.stream(x)
    address, description = library.describe(_ONE_INPUT, 0, x, stream)
    request, start, form, same_form = _prepare_plain(operation, axis, library, description)
    if start is None:
        return run(request, library, (x, None), (), None)
    result, to = library.empty(x, form, same_form, stream, True)
    start((address, to), 0, (), stream)
    return [result]


def explain(request: Request, library: Library, x: Any) -> Plan:
    description = library.describe(request, 0, x, library.stream(x))[1]
    return _plan(request, library, (description, None))[0]


def _plan(request: Request, library: Library, descriptions: Any) -> tuple[Plan, Operands, int]:
    from ._cuda import driver

    names, device = request.names, descriptions[0][0]
    if request.device == "cpu":
        raise ValueError(f'device is "cpu", but {names[0]} is on a GPU; copy it to the host first')

    def form_of(name: str, description: Description) -> Form:
        where, shape, strides, unit, dtype, phase = description
        dtype = name_of(dtype)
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

    plan, operands, device = _plan(request, library, descriptions)
    inputs, result, options, reports = operands
    is_empty = all(0 in form.shape for form in (result, *reports))
    forms, extents = (*inputs, result, *options), []
    for form in forms:
        reaches = [
            (size - 1) * stride for size, stride in zip(form.shape, form.strides, strict=True)
        ]
        low, high = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        extents.append((0, 0) if 0 in form.shape else (low, high + SIZES[form.dtype]))
    launcher, same_form = None if is_empty else Launcher(plan, device), forms[0][:3] == result[:3]
    layout = _forms.layout(request, operands)
    twins = tuple(form == result and layout.moves_with_result(k) for k, form in enumerate(forms))
    return Prepared(
        launcher, plan.scratch_bytes, len(inputs), forms, reports, same_form, tuple(extents), twins
    )


@lru_cache(4096)
def _prepare_plain(
    operation: str, axis: int, library: Library, description: Description
) -> tuple[Request, Any, Form, bool]:
    """The second item starts the kernel. It is None if there is more to the call than that."""
    request = _arguments.request(operation, axis, None, None, None)
    ready = _prepare(request, library, (description, None))
    simple = ready.launcher and not ready.scratch_bytes
    return request, ready.launcher.start if simple else None, ready.forms[1], ready.same_form


def _check_overlap(
    request: Request,
    slot: int,
    addresses: list[int],
    forms: Sequence[Form],
    extents: Sequence[tuple[int, int]],
    twins: Sequence[bool],
) -> None:
    out, (out_low, out_high) = addresses[slot], extents[slot]
    for k, address in enumerate(addresses):
        low, high = extents[k]
        if k == slot or address + high <= out + out_low or out + out_high <= address + low:
            continue
        if address == out and twins[k]:
            continue
        try:
            shared = np.shares_memory(
                outline(address, forms[k]), outline(out, forms[slot]), _OVERLAP_WORK
            )
        except np.exceptions.TooHardError:
            shared = True
        if shared:
            raise ValueError(
                f"out overlaps {request.names[k]} without matching it element for element"
            )

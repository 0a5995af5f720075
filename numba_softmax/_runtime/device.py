"""A call on arrays that are on a GPU. All that depends on their specs alone is done once."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._arrays.adapters import gpu_library
from .._arrays.library import Description, Library
from .._arrays.views import placeholder
from .._plan import Plan, plan_for
from .._problem.layout import ArraySpec
from .._problem.options import check_type
from .._problem.request import Request, make_request
from .._problem.shapes import OperandSpecs, layout_for, operand_specs
from .._support.dtypes import SIZES, Array, name_of

_OVERLAP_WORK: Any = 10**5  # How hard NumPy may try to prove that interleaved arrays are apart.
Descriptions = tuple[Description | None, ...]  # Of `request.names`; `out` may have none.
Start = Callable[[Sequence[int], int, Sequence[float], int], None]  # `Launcher.start`


class Prepared(NamedTuple):
    start: Start | None  # None when the results are empty.
    scratch_bytes: int
    out_index: int
    specs: tuple[ArraySpec, ...]  # Of `request.names`.
    extra_outputs: tuple[ArraySpec, ...]
    same_spec: bool  # Whether the result has the spec of the first input.
    extents: tuple[tuple[int, int], ...]  # The bytes that each spans, counted from its address.
    may_be_out: tuple[bool, ...]  # Whether each may be the very array that the result is.


def run(
    request: Request,
    library: Library,
    given: Sequence[Array],
    scalars: Sequence[float],
    stream: int | None,
    is_intermediate: bool = False,
) -> list[Array]:
    """Return the result and the extra outputs. `given` has the arrays of `request.names`."""
    names = request.names
    x = given[0]
    is_own_stream = stream is None
    if stream is None:
        stream = library.stream(x)
    address, description = library.describe(names[0], x, stream)
    addresses = [address]
    owners = [library]
    descriptions: Descriptions = (description,)
    for array in given[1:]:
        name = names[len(addresses)]
        owner = gpu_library(array)
        if owner:
            address, description = owner.describe(name, array, stream)
            descriptions += (description,)
        elif array is None and name == "out":
            descriptions += (None,)
        else:
            raise ValueError(f"{name} is not on a GPU, but {names[0]} is")
        addresses.append(address)
        owners.append(owner or library)
    prepared = _prepare(request, library, descriptions)
    out_index = prepared.out_index

    result = out = given[out_index]
    if out is None:
        spec = prepared.specs[out_index]
        result, addresses[out_index] = library.empty(
            x, spec, prepared.same_spec, stream, is_own_stream
        )
    else:
        _check_overlap(names, prepared, addresses)
    results = [result]
    for spec in prepared.extra_outputs:
        output, address = library.empty(
            x, spec, same_spec=False, stream=stream, is_own_stream=is_own_stream
        )
        results.append(output)
        addresses.append(address)
    scratch = 0
    if scratch_bytes := prepared.scratch_bytes:
        # Freed on return, but an allocator reuses it only for later work on the same stream.
        _memory, scratch = library.scratch(x, scratch_bytes, stream, is_own_stream)
    if prepared.start:
        prepared.start(addresses, scratch, scalars, stream)

    if out is not None:
        owners[out_index].mark_written(out)
    if library.needs_handoff:
        library.retain([*given, *results], stream)
        if not is_intermediate:
            return [each if each is out else library.deliver(each, stream) for each in results]
    return results


def run_plain(name: str, axis: int, library: Library, x: Array) -> list[Array]:
    """`run` for the commonest call, whose every other argument is at its default, in less time."""
    stream = library.stream(x)
    address, description = library.describe("x", x, stream)
    request, start, spec, same_spec = _prepare_plain(name, axis, library, description)
    if start is None:
        return run(request, library, (x, None), (), None)
    result, result_address = library.empty(x, spec, same_spec, stream, is_own_stream=True)
    start((address, result_address), 0, (), stream)
    return [result]


def explain(request: Request, library: Library, x: Array) -> Plan:
    _, description = library.describe("x", x, library.stream(x))
    return _plan(request, library, (description, None))[0]


def _plan(
    request: Request, library: Library, descriptions: Descriptions
) -> tuple[Plan, OperandSpecs, int]:
    """Check the operands, and return the plan, their specs and their GPU's number."""
    from .._cuda import driver

    names = request.names
    assert descriptions[0] is not None
    device = descriptions[0][0]
    if request.device == "cpu":
        raise ValueError(f'device is "cpu", but {names[0]} is on a GPU; copy it to the host first')

    def spec_of(name: str, description: Description) -> ArraySpec:
        own_device, shape, strides, stride_unit, library_dtype, misalignment = description
        dtype = name_of(library_dtype)
        check_type(name, dtype)
        byte_strides = tuple(stride * stride_unit for stride in strides)
        if own_device != device:
            raise ValueError(f"{name} is on GPU {own_device}, but {names[0]} is on GPU {device}")
        if any(offset % SIZES[dtype] for offset in (misalignment, *byte_strides)):
            raise ValueError(f"{name}'s elements are not aligned to their size; pass a copy")
        return ArraySpec(tuple(shape), byte_strides, dtype, misalignment)

    given = [each and spec_of(name, each) for name, each in zip(names, descriptions, strict=True)]
    specs = operand_specs(request, tuple(given), library.c_order)
    plan = plan_for(layout_for(request, specs), driver.gpu_of(device), request.kernel)
    return plan, specs, device


@lru_cache(4096)
def _prepare(request: Request, library: Library, descriptions: Descriptions) -> Prepared:
    from .._cuda.launch import Launcher

    plan, operands, device = _plan(request, library, descriptions)
    layout = layout_for(request, operands)
    result = operands.result
    specs = (*operands.inputs, result, *operands.options)
    return Prepared(
        start=None if operands.writes_nothing else Launcher(plan, device).start,
        scratch_bytes=plan.scratch_bytes,
        out_index=len(operands.inputs),
        specs=specs,
        extra_outputs=operands.extra_outputs,
        same_spec=specs[0]._replace(misalignment=result.misalignment) == result,
        extents=tuple(map(_extent, specs)),
        may_be_out=tuple(s == result and layout.moves_with_result(k) for k, s in enumerate(specs)),
    )


@lru_cache(4096)
def _prepare_plain(
    name: str, axis: int, library: Library, description: Description
) -> tuple[Request, Start | None, ArraySpec, bool]:
    """The `Start` is None if the call takes more than an allocation and a launch."""
    request = make_request(name, axis)
    prepared = _prepare(request, library, (description, None))
    start = None if prepared.scratch_bytes else prepared.start
    return request, start, prepared.specs[1], prepared.same_spec


def _extent(spec: ArraySpec) -> tuple[int, int]:
    if 0 in spec.shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(spec.shape, spec.strides, strict=True)]
    low = sum(reach for reach in reaches if reach < 0)
    high = sum(reach for reach in reaches if reach > 0)
    return low, high + SIZES[spec.dtype]


def _check_overlap(names: Sequence[str], prepared: Prepared, addresses: Sequence[int]) -> None:
    out_index = prepared.out_index
    specs = prepared.specs
    extents = prepared.extents
    out = addresses[out_index]
    out_low, out_high = extents[out_index]
    for k, address in enumerate(addresses):
        low, high = extents[k]
        if k == out_index or address + high <= out + out_low or out + out_high <= address + low:
            continue
        if address == out and prepared.may_be_out[k]:
            continue
        arrays = placeholder(address, specs[k]), placeholder(out, specs[out_index])
        try:
            overlaps = np.shares_memory(*arrays, _OVERLAP_WORK)
        except np.exceptions.TooHardError:
            overlaps = True
        if overlaps:
            raise ValueError(f"out overlaps {names[k]} without matching it element for element")

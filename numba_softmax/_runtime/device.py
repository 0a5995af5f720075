"""A call on arrays that are on a GPU: what has to be done for every call."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._arrays.adapters import gpu_library
from .._arrays.library import Description, Library
from .._problem.layout import ArraySpec
from .._problem.request import Request, make_request
from .._support.dtypes import Array
from .prepared import Descriptions, Prepared, Start, prepare

_OVERLAP_WORK: Any = 10**5  # How hard NumPy may try to prove that interleaved arrays are apart.


def run(
    request: Request,
    library: Library,
    given: Sequence[Array],
    scalars: Sequence[float],
    stream: int | None,
    is_first_step: bool = False,
) -> list[Array]:
    """Return the result and the extra outputs. `given` has the arrays of `request.names`."""
    names = request.names
    x = given[0]
    is_own_stream = stream is None
    if stream is None:
        stream = library.stream(x)
    orders_memory = is_own_stream and not library.is_exported
    address, description, memory = library.describe(names[0], x, stream)
    addresses = [address]
    descriptions: Descriptions = (description,)
    # Memory whose library does not know that `stream` uses it, and must be told.
    borrowed = [] if orders_memory else [(library, memory)]
    out_library = library
    for array in given[1:]:
        name = names[len(addresses)]
        if array is None and name == "out":
            descriptions += (None,)
        elif owner := gpu_library(array):
            address, description, memory = owner.describe(name, array, stream)
            descriptions += (description,)
            if owner is not library or not orders_memory:
                borrowed.append((owner, memory))
                out_library = owner if name == "out" else out_library
        else:
            raise ValueError(f"{name} is not on a GPU, but {names[0]} is")
        addresses.append(address)
    prepared = prepare(request, descriptions, library.c_order)
    out_index = prepared.out_index

    result = out = given[out_index]
    if out is None:
        spec = prepared.specs[out_index]
        same_spec = prepared.same_spec
        result, addresses[out_index] = library.empty(x, spec, same_spec, stream, is_own_stream)
    else:
        _check_overlap(names, prepared, addresses)
    results = [result]
    for spec in prepared.extra_outputs:
        output, address = library.empty(x, spec, False, stream, is_own_stream)
        results.append(output)
        addresses.append(address)
    scratch = 0
    if scratch_bytes := prepared.scratch_bytes:
        # The scratch memory is freed on return, which is safe: an allocator reuses it only for
        # later work on the same stream.
        _memory, scratch = library.scratch(x, scratch_bytes, stream, is_own_stream)
    if prepared.start:
        prepared.start(addresses, scratch, scalars, stream)

    if out is not None:
        out_library.mark_written(out)
    for owner, memory in borrowed:
        owner.record_stream(memory, descriptions[0][0], stream)  # type: ignore[index]
    if library.is_exported and not is_first_step:
        return [each if each is out else library.deliver(each, stream) for each in results]
    return results


def run_plain(name: str, axis: int, library: Library, x: Array) -> list[Array]:
    """`run` for the commonest call, whose every other argument is at its default, in less time."""
    stream = library.stream(x)
    address, description, _ = library.describe("x", x, stream)
    request, start, spec, same_spec = _prepare_plain(name, axis, description)
    if start is None:
        return run(request, library, (x, None), (), None)
    result, result_address = library.empty(x, spec, same_spec, stream, True)
    start((address, result_address), 0, (), stream)
    return [result]


@lru_cache(4096)
def _prepare_plain(
    name: str, axis: int, description: Description
) -> tuple[Request, Start | None, ArraySpec, bool]:
    """Return what `run_plain` needs. The `Start` is None if the call has to go through `run`."""
    request = make_request(name, axis)
    prepared = prepare(request, (description, None), False)
    start = None if prepared.scratch_bytes else prepared.start
    return request, start, prepared.specs[1], prepared.same_spec


def _check_overlap(names: Sequence[str], prepared: Prepared, addresses: Sequence[int]) -> None:
    out = addresses[prepared.out_index]
    out_low, out_high = prepared.out_extent
    for k, low, high, may_be_out in prepared.apart:
        address = addresses[k]
        if address + high <= out + out_low or out + out_high <= address + low:
            continue
        if address == out and may_be_out:
            continue
        specs = prepared.specs
        arrays = specs[k].placeholder(address), specs[prepared.out_index].placeholder(out)
        try:
            overlaps = np.shares_memory(*arrays, _OVERLAP_WORK)
        except np.exceptions.TooHardError:
            overlaps = True
        if overlaps:
            raise ValueError(f"out overlaps {names[k]} without matching it element for element")

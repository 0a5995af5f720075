"""A call on arrays that are on a GPU: what has to be done for every call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arrays.adapters import gpu_library
from .._arrays.library import Library
from .._problem.request import Request
from .._support.dtypes import Array
from .prepared import Descriptions, Prepared, prepare
from .replay import Runner

_OVERLAP_WORK: Any = 10**5  # How hard NumPy may try to prove that interleaved arrays are apart.


def run(
    request: Request,
    library: Library,
    given: Sequence[Array],
    scalars: Sequence[float],
    stream: int | None,
    is_first_step: bool = False,
) -> tuple[list[Array], Runner]:
    """Return the outputs, and a runner for other arrays with the same keys.

    `given` has the arrays of `request.names`, and the outputs are the result and the extra ones.
    """
    names = request.names
    x = given[0]
    is_own_stream = stream is None
    on_stream = library.stream(x) if stream is None else stream
    addresses = []
    descriptions: Descriptions = ()
    borrowed = []  # Memory whose library does not know that the stream uses it, and must be told.
    out_library = library
    for name, array in zip(names, given, strict=True):
        address, description = 0, None
        if owner := gpu_library(array):
            address, description, memory = owner.describe(name, array, on_stream)
            out_library = owner if name == "out" else out_library
            if owner is not library or library.is_exported or not is_own_stream:
                borrowed.append((owner, memory))
        elif array is not None or name != "out":
            raise ValueError(f"{name} is not on a GPU, but {names[0]} is")
        addresses.append(address)
        descriptions += (description,)
    prepared = prepare(request, descriptions, library.c_order)
    runner = runner_for(names, prepared, library, x, is_own_stream, out_library)
    outputs = runner(given, scalars, on_stream, addresses)

    if not borrowed and all(each is None or library.stream(each) == on_stream for each in given):
        return outputs, runner
    for owner, memory in borrowed:
        owner.record_stream(memory, descriptions[0][0], on_stream)  # type: ignore[index]
    if library.is_exported and not is_first_step:
        out = given[prepared.out_index]
        outputs = [each if each is out else library.deliver(each, on_stream) for each in outputs]
    again = partial(run, request, library, stream=stream, is_first_step=is_first_step)
    return outputs, lambda given, scalars: again(given, scalars)[0]


def runner_for(
    names: Sequence[str],
    prepared: Prepared,
    library: Library,
    like: Array,
    is_own_stream: bool = True,
    out_library: Library | None = None,
) -> Callable[..., list[Array]]:
    """Return the function that makes a call's outputs and launches its kernels.

    Given only the arrays and the scalars, it takes them to be `library`'s, on their own stream.
    """
    start, out_index = prepared.start, prepared.out_index
    stream_of, address_of = library.stream, library.address
    mark_written = (out_library or library).mark_written
    new_result, *new_outputs = (
        library.allocator(like, spec, is_own_stream)
        for spec in (prepared.specs[out_index], *prepared.extra_outputs)
    )
    size = prepared.scratch_bytes
    new_scratch = library.scratch_allocator(like, size, is_own_stream) if size else None

    def runner(
        given: Sequence[Array], scalars: Sequence[float], stream: int = 0, addresses: Any = None
    ) -> list[Array]:
        x = given[0]
        if addresses is None:
            stream = stream_of(x)
            addresses = []
            for array in given:
                addresses.append(0 if array is None else address_of(array))
        result = out = given[out_index]
        if out is None:
            result, addresses[out_index] = new_result(x, stream)
        else:
            _check_overlap(names, prepared, addresses)
        outputs = [result]
        for new_output in new_outputs:
            output, address = new_output(x, stream)
            outputs.append(output)
            addresses.append(address)
        # The scratch memory is freed on return, which is safe: an allocator reuses it only for
        # later work on the same stream.
        scratch = new_scratch(x, stream) if new_scratch else (None, 0)
        if start:
            start(addresses, scratch[1], scalars, stream)
        if out is not None:
            mark_written(out)
        return outputs

    return runner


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

"""A step on arrays that are on a GPU: finding their addresses, allocating outputs, and launching.

`run` does a step in full, and `runner_for` makes the part of it that a replay repeats. Whatever
depends only on shapes, strides and types is in `prepared.py`.
"""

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

# The `max_work` of `np.shares_memory`: how hard it may try to prove that two interleaved arrays
# have no element in common. If it gives up, they count as overlapping.
_OVERLAP_WORK: Any = 10**5


def run(
    request: Request,
    library: Library,
    given: Sequence[Array],
    scalars: Sequence[float],
    stream: int | None,
    is_first_step: bool = False,
) -> tuple[list[Array], Runner]:
    """Run a step. Return its outputs, and the runner for later arrays with the same keys.

    Args:
        library: The adapter for the first input. The other operands may be of other libraries.
        stream: The handle of the user's `stream`. None means the library's own stream for `x`.
        is_first_step: As for `dispatch.call`.
    """
    names = request.names
    x = given[0]
    is_own_stream = stream is None
    on_stream = library.stream(x) if stream is None else stream
    addresses = []
    descriptions: Descriptions = ()
    # The operands whose libraries may not know that `on_stream` uses them. Unless such a library is
    # told, it could reuse the memory while the kernel still runs.
    borrowed = []
    out_library = library
    for name, array in zip(names, given, strict=True):
        address, description = 0, None
        if owner := gpu_library(array):
            address, description, memory = owner.describe(name, array, on_stream)
            out_library = owner if name == "out" else out_library
            if owner is not library or library.is_exported or not is_own_stream:
                borrowed.append((owner, memory))
        elif array is not None or name != "out":  # Only `out` may be None.
            raise ValueError(f"{name} is not on a GPU, but {names[0]} is")
        addresses.append(address)
        descriptions += (description,)

    prepared = prepare(request, descriptions, library.c_order)
    runner = runner_for(names, prepared, library, x, is_own_stream, out_library)
    outputs = runner(given, scalars, on_stream, addresses)

    # The usual case: all the arrays are of one library and on one stream, so a replay needs only
    # the runner.
    if not borrowed and all(each is None or library.stream(each) == on_stream for each in given):
        return outputs, runner

    # Otherwise each call has to order its streams and protect its memory, so a replay repeats all
    # of this function.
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
    """Return the step's runner, which allocates the outputs and launches the kernels.

    A replay calls `runner(given, scalars)`, which asks `library` for the stream and the addresses.
    `run` has found those already, and passes them as two more arguments.

    Args:
        names: The request's names for the operands, for error messages.
        like: The first input. New arrays are of its library, and on its GPU.
        is_own_stream: Whether the kernels run on the stream that `library` gives for `like`.
        out_library: The adapter for `out`, if that is not `library`.
    """
    # The runner is most of a repeated call's time on the host, so look up all that it needs here.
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
        # `scratch` is the memory's owner and its address. It is freed on return, perhaps before the
        # kernels have run. That is safe, as allocators reuse it only for later work on this stream.
        scratch = new_scratch(x, stream) if new_scratch else (None, 0)
        if start:
            start(addresses, scratch[1], scalars, stream)
        if out is not None:
            mark_written(out)
        return outputs

    return runner


def _check_overlap(names: Sequence[str], prepared: Prepared, addresses: Sequence[int]) -> None:
    """Refuse an `out` that shares memory with another operand, unless the step is in place."""
    out = addresses[prepared.out_index]
    out_low, out_high = prepared.out_extent
    for k, low, high, may_be_out in prepared.overlap_checks:
        address = addresses[k]
        if address + high <= out + out_low or out + out_high <= address + low:
            continue
        if address == out and may_be_out:
            continue
        # The two ranges of bytes overlap, but the elements may interleave, as two columns do.
        specs = prepared.specs
        arrays = specs[k].placeholder(address), specs[prepared.out_index].placeholder(out)
        try:
            overlaps = np.shares_memory(*arrays, _OVERLAP_WORK)
        except np.exceptions.TooHardError:
            overlaps = True
        if overlaps:
            raise ValueError(f"out overlaps {names[k]} without matching it element for element")

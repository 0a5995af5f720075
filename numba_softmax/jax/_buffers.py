"""Running a call inside an XLA program, on XLA's own buffers and stream."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext

from .._autodiff.calls import Call
from .._problem.layout import VECTOR_BYTES, ArraySpec, dense_spec
from .._problem.loss_steps import output_specs
from .._runtime import host
from .._runtime.prepared import Prepared, prepare
from .._support.dtypes import DTYPES

_DLPACK_CPU = 1
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def output_types(call: Call, arrays: Sequence[jax.Array]) -> list[jax.ShapeDtypeStruct]:
    """Check the shapes and types of the operands, and return those of the outputs."""
    return [
        jax.ShapeDtypeStruct(spec.shape, jax.dtypes.canonicalize_dtype(DTYPES[spec.dtype]))
        for spec in _specs(call, arrays)[1]
    ]


def run_through(
    custom_call: Callable[[list[jax.ShapeDtypeStruct]], Callable[..., Sequence[jax.Array]]],
    call: Call,
    arrays: Sequence[jax.Array],
) -> list[jax.Array]:
    """Make the custom call, and return its outputs.

    `custom_call` takes the types of the output buffers, and returns the function to call on
    `arrays`.

    The kernels write indices as int64, which JAX lacks outside its 64-bit mode. So a buffer of
    indices is declared as pairs of int32. An index is below 2**31, so the first of its pair holds
    its whole value.
    """
    types = output_types(call, arrays)
    are_indices = [jnp.issubdtype(each.dtype, jnp.integer) for each in types]
    buffers = [
        jax.ShapeDtypeStruct((*each.shape, 2), jnp.int32) if is_index else each
        for each, is_index in zip(types, are_indices, strict=True)
    ]
    triples = zip(custom_call(buffers)(*arrays), types, are_indices, strict=True)
    return [y[..., 0].astype(each.dtype) if is_index else y for y, each, is_index in triples]


def _specs(call: Call, arrays: Sequence[Any]) -> tuple[list[ArraySpec], list[ArraySpec]]:
    inputs = call.input_count(arrays)
    specs = [dense_spec(tuple(array.shape), np.dtype(array.dtype).name) for array in arrays]
    outputs = output_specs(call.request(None)[0], (*specs[:inputs], None, *specs[inputs:]))
    return specs, [dense_spec(each.shape, each.dtype) for each in outputs]


def callback_for(call: Call, arrays: Sequence[jax.Array | Buffer]) -> Callable[..., None]:
    """Return the function that XLA calls with the buffers, for operands of these types."""
    inputs = call.input_count(arrays)
    on_gpu, scalars = call.request(None)
    on_cpu, _ = call.request("cpu")
    specs, outputs = _specs(call, arrays)
    given = (*specs[:inputs], outputs[0], *specs[inputs:])

    @cache
    def prepared_on(device: int, misalignments: tuple[int, ...]) -> Prepared:
        pairs = zip(given, misalignments, strict=True)
        descriptions = tuple((device, s.shape, s.strides, 1, s.dtype, at) for s, at in pairs)
        return prepare(on_gpu, descriptions, False)

    def callback(context: ExecutionContext, results: list[Buffer], *buffers: Buffer) -> None:
        operands = (*buffers[:inputs], results[0], *buffers[inputs:])
        kind, device = buffers[0].__dlpack_device__()
        if kind == _DLPACK_CPU:
            out, *others = (
                np.asarray(result).view(DTYPES[spec.dtype]).reshape(spec.shape)
                for result, spec in zip(results, outputs, strict=True)
            )
            arrays = [*map(np.asarray, buffers)]
            arrays.insert(inputs, out)
            computed = host.runner_for(on_cpu, arrays, None)(arrays, scalars)
            for result, values in zip(others, computed[1:], strict=True):
                result[...] = values
            return
        addresses = [_address(buffer) for buffer in (*operands, *results[1:])]
        misalignments = tuple([each % VECTOR_BYTES for each in addresses[: len(operands)]])
        _launch(prepared_on(device, misalignments), addresses, scalars, device, context.stream)

    return callback


def _address(buffer: Buffer) -> int:
    """Return the address of a buffer's data, which is the first field of its DLPack tensor."""
    capsule = buffer.__dlpack__()
    return ctypes.c_uint64.from_address(_capsule_pointer(capsule, b"dltensor")).value


def _launch(
    prepared: Prepared, addresses: list[int], scalars: Sequence[float], device: int, stream: int
) -> None:
    from .._cuda import driver

    if prepared.start is None:
        return
    size = prepared.scratch_bytes
    scratch = driver.Buffer(size, device, stream) if size else None
    prepared.start(addresses, scratch.address if scratch else 0, scalars, stream)

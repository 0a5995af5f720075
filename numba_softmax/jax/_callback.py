"""Running a call inside an XLA program, on XLA's own buffers and stream."""

import ctypes
from collections.abc import Sequence
from functools import cache

import jax
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback

from .._autodiff.calls import Call
from .._problem.layout import VECTOR_BYTES, ArraySpec, dense_spec
from .._problem.loss_steps import output_specs
from .._runtime import host
from .._runtime.prepared import Prepared, prepare
from .._support.dtypes import DTYPES
from ._meshes import varying_like

_DLPACK_CPU = 1
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def run_in_callback(call: Call, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Check the shapes and types as the program is traced, and add the callback to it."""
    inputs = call.input_count(arrays)
    on_gpu, scalars = call.request(None)
    on_cpu, _ = call.request("cpu")
    specs = [dense_spec(array.shape, array.dtype.name) for array in arrays]
    outputs = output_specs(on_gpu, (*specs[:inputs], None, *specs[inputs:]))
    outputs = tuple(dense_spec(each.shape, each.dtype) for each in outputs)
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
            computed = host.run(on_cpu, [*map(np.asarray, operands)], scalars, None)
            for result, values in zip(results[1:], computed[1:], strict=True):
                np.asarray(result)[...] = values
            return
        addresses = [_address(buffer) for buffer in (*operands, *results[1:])]
        misalignments = tuple([each % VECTOR_BYTES for each in addresses[: len(operands)]])
        _launch(prepared_on(device, misalignments), addresses, scalars, device, context.stream)

    results = buffer_callback(callback, [_shape_and_dtype(spec) for spec in outputs])(*arrays)
    return varying_like(results, arrays)


def _shape_and_dtype(spec: ArraySpec) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(spec.shape, DTYPES[spec.dtype])


def _address(buffer: Buffer) -> int:
    """A DLPack tensor starts with the address of its data."""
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

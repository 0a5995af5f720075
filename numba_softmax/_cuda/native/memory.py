"""Loads, stores and copies, at byte addresses in global or shared memory.

Each takes a `wanted` flag and becomes one predicated instruction for every 16 bytes. With no
branches between them, all of a thread's loads are in flight before it waits for the first.
"""

from functools import cache

import numpy as np
from llvmlite import ir
from numba import types

from ..._layout import VECTOR_BYTES
from ..._operations import Function
from ..._types import DTYPES, FLOATS, SIZES
from .conversions import pack, unpack
from .emit import F32, F64, I1, I8, I32, I64, Builder, Value, primitive, ptx, ptx_if

_SUFFIXES = {1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}
_SHARED = 3  # LLVM's number for the address space.
Capability = tuple[int, int]


@primitive(types.int64)
def shared_base(builder: Builder) -> Value:
    """Return the address of the block's shared memory."""
    memory = builder.module.globals.get("shared_memory")
    if memory is None:
        memory = ir.GlobalVariable(builder.module, ir.ArrayType(I8, 0), "shared_memory", _SHARED)
        memory.linkage, memory.align = "external", 128
    return builder.ptrtoint(memory, I64)


@cache
def reader(
    space: str, dtype: str, count: int, real: str, padding: float, shifted: bool = False
) -> Function:
    """Return `read(address, wanted)`: a tuple of `count` elements as `real`, or of `padding`.

    A shifted read takes any address. It loads the two aligned vectors that the address falls in.
    """
    kind, size = F32 if real == "float32" else F64, count * SIZES[dtype]
    filler = np.full(max(count, 4), padding if dtype in FLOATS else 0, DTYPES[dtype]).view(np.int32)

    @primitive(types.UniTuple(getattr(types, real), count), types.int64, types.boolean)
    def read(builder: Builder, address: Value, wanted: Value) -> list[Value]:
        words = [I32(int(word)) for word in filler[: max(size // 4, 1)]]
        if shifted:
            words = _load_shifted(builder, space, address, wanted, words, SIZES[dtype])
        else:
            words = _load(builder, space, size, address, wanted, words)
        values = unpack(builder, words, dtype, count, kind)
        if dtype in FLOATS or not padding:
            return values
        return [builder.select(wanted, value, kind(padding)) for value in values]

    return read


@cache
def writer(space: str, dtype: str, count: int, real: str, capability: Capability) -> Function:
    """Return `write(address, wanted, values)`, which stores a tuple of `count` values."""

    @primitive(types.void, types.int64, types.boolean, types.UniTuple(getattr(types, real), count))
    def write(builder: Builder, address: Value, wanted: Value, values: Value) -> None:
        elements = [builder.extract_value(values, i) for i in range(count)]
        words = pack(builder, elements, dtype, capability)
        _store(builder, space, count * SIZES[dtype], address, wanted, words)

    return write


@cache
def copier(to_space: str, from_space: str, size: int, capability: Capability) -> Function:
    """Return `copy(to, source, wanted)`. Copies to shared memory land by `await_copies`."""

    @primitive(types.void, types.int64, types.int64, types.boolean)
    def copy(builder: Builder, to: Value, source: Value, wanted: Value) -> None:
        if to_space == "shared" and size == VECTOR_BYTES and capability >= (8, 0):
            text = "cp.async.cg.shared.global [$0], [$1], 16;"
            ptx_if(builder, wanted, text, [], builder.trunc(to, I32), source)
        else:
            words = _load(builder, from_space, size, source, wanted, [I32(0)] * max(size // 4, 1))
            _store(builder, to_space, size, to, wanted, words)

    return copy


@cache
def copy_waiter(capability: Capability) -> Function:
    """Return `await_copies()`, which returns once this thread's copies have landed."""

    @primitive(types.void)
    def await_copies(builder: Builder) -> None:
        if capability >= (8, 0):
            ptx(builder, "cp.async.wait_all;")

    return await_copies


def _load(
    builder: Builder, space: str, size: int, address: Value, wanted: Value, words: list[Value]
) -> list[Value]:
    if size > VECTOR_BYTES:
        rest = size - VECTOR_BYTES, builder.add(address, I64(VECTOR_BYTES)), wanted, words[4:]
        first = _load(builder, space, VECTOR_BYTES, address, wanted, words[:4])
        return first + _load(builder, space, *rest)
    text = f"ld.{space}.{_SUFFIXES[size]} {_registers(0, len(words))}, [${len(words)}];"
    return ptx_if(builder, wanted, text, words, _pointer(builder, space, address))


def _store(
    builder: Builder, space: str, size: int, address: Value, wanted: Value, words: list[Value]
) -> None:
    if size > VECTOR_BYTES:
        rest = size - VECTOR_BYTES, builder.add(address, I64(VECTOR_BYTES)), wanted, words[4:]
        _store(builder, space, *rest)
        size, words = VECTOR_BYTES, words[:4]
    text = f"st.{space}.{_SUFFIXES[size]} [$0], {_registers(1, len(words))};"
    ptx_if(builder, wanted, text, [], _pointer(builder, space, address), *words)


def _load_shifted(
    builder: Builder, space: str, address: Value, wanted: Value, filler: list[Value], itemsize: int
) -> list[Value]:
    below = builder.and_(address, I64(-VECTOR_BYTES))
    words = [
        word
        for start in (below, builder.add(below, I64(VECTOR_BYTES)))
        for word in _load(builder, space, VECTOR_BYTES, start, wanted, filler)
    ]
    for step in (2, 1):  # Drop two words, then one, as the address's bits say.
        if itemsize <= 4 * step:
            drop = builder.trunc(builder.lshr(address, I64(step + 1)), I1)
            words = [builder.select(drop, b, a) for a, b in zip(words, words[step:], strict=False)]
    if itemsize < 4:
        bits = builder.shl(builder.trunc(address, I32), I32(3))
        text = "shf.r.wrap.b32 $0, $1, $2, $3;"
        words = [
            ptx(builder, text, *words[i : i + 2], bits, gives=I32, pure=True) for i in range(4)
        ]
    return words[:4]


def _pointer(builder: Builder, space: str, address: Value) -> Value:
    return builder.trunc(address, I32) if space == "shared" else address


def _registers(first: int, count: int) -> str:
    names = ", ".join(f"${first + i}" for i in range(count))
    return names if count == 1 else "{" + names + "}"

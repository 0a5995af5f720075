"""Loads, stores and copies, at byte addresses in a PTX state space such as "global" or "shared".

Each takes a predicate and becomes one predicated instruction for every 16 bytes. With no branches
between them, all of a thread's loads are in flight before it waits for the first.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import typeof, types
from numba.cuda.extending import intrinsic

from ...._operations.interface import Function, State
from ...._plan.config import Capability, state_bytes
from ...._problem.layout import VECTOR_BYTES
from ...._support.dtypes import DTYPES, FLOATS, SIZES
from .conversions import from_words, pack, to_words, unpack
from .emit import F32, F64, I1, I8, I32, I64, Context, predicated_ptx, primitive, ptx

_SUFFIXES = {1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}  # By an access's bytes.
_FIELD_TYPES = {"float32": F32, "float64": F64, "int32": I32, "uint32": I32, "int64": I64}
_SHARED = 3  # LLVM's number for the address space of shared memory.


class Reader(Protocol):
    def __call__(self, address: int, predicate: bool, /) -> tuple[Any, ...]:
        """Return the numbers at `address`. If `predicate` is false, return a default instead."""


class Writer(Protocol):
    def __call__(self, address: int, predicate: bool, values: tuple[Any, ...], /) -> None:
        """Store `values` at `address`, if `predicate` holds."""


class Copier(Protocol):
    def __call__(self, to: int, source: int, predicate: bool, /) -> None:
        """Copy from the address `source` to the address `to`, if `predicate` holds."""


@primitive(types.int64)
def shared_base(builder: IRBuilder) -> Value:
    """Return the address of the block's dynamic shared memory."""
    memory = builder.module.globals.get("shared_memory")
    if memory is None:
        memory = ir.GlobalVariable(builder.module, ir.ArrayType(I8, 0), "shared_memory", _SHARED)
        memory.linkage = "external"
        memory.align = 128
    return builder.ptrtoint(memory, I64)


def uninitialized_array(size: int, dtype: str) -> Function:
    """Return the function that makes a local array without filling it.

    An array that is indexed at run time lives in local memory, where the zeros that
    `cuda.local.array` starts with cost real stores.
    """
    array_type = typeof(np.empty(size, dtype))

    def generate(context: Context, builder: IRBuilder, signature: Any, _: list[Value]) -> Value:
        with builder.goto_entry_block():
            data = builder.alloca(context.get_data_type(array_type.dtype), size)
        array = context.make_array(array_type)(context, builder)
        itemsize = I64(SIZES[dtype])
        context.populate_array(
            array, data=data, shape=[I64(size)], strides=[itemsize], itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return intrinsic(lambda context: (array_type(), generate))


@cache
def static_shared(size: int) -> Callable[[], int]:
    """Return the function that gives the address of `size` bytes of static shared memory."""
    name = f"numba_softmax_shared_{size}"

    @primitive(types.int64)
    def address(builder: IRBuilder) -> Value:
        memory = builder.module.globals.get(name)
        if memory is None:
            memory = ir.GlobalVariable(builder.module, ir.ArrayType(I8, size), name, _SHARED)
            memory.linkage = "internal"
            memory.initializer = ir.Constant(memory.value_type, ir.Undefined)
            memory.align = VECTOR_BYTES
        return builder.ptrtoint(memory, I64)

    return address


@cache
def reader(
    space: str, dtype: str, count: int, acc_dtype: str, padding: float = 0.0, shifted: bool = False
) -> Reader:
    """Return a reader of `count` elements of `dtype`, which it converts to `acc_dtype`.

    Where the predicate is false, each element is `padding`. The address must be aligned for the
    whole read, unless it is `shifted`: that loads the two aligned vectors around the elements, and
    shifts the elements out of those.
    """
    size = count * SIZES[dtype]
    paddings = np.full(max(count, 4), padding if dtype in FLOATS else 0, DTYPES[dtype])
    real = _FIELD_TYPES[acc_dtype]

    @primitive(types.UniTuple(getattr(types, acc_dtype), count), types.int64, types.boolean)
    def read(builder: IRBuilder, address: Value, predicate: Value) -> list[Value]:
        words = _constant_words(paddings.tobytes()[: max(size, 4)])
        if shifted:
            words = _load_shifted(builder, space, address, predicate, words, SIZES[dtype])
        else:
            words = _load(builder, space, size, address, predicate, words)
        values = unpack(builder, words, dtype, count, real)
        if dtype in FLOATS or not padding:
            return values
        return [builder.select(predicate, value, real(padding)) for value in values]

    return read


@primitive(types.void, types.int64, types.boolean)
def prefetch(builder: IRBuilder, address: Value, predicate: Value) -> None:
    """Start to bring an address of global memory into the L2 cache."""
    predicated_ptx(builder, predicate, "prefetch.global.L2 [$0];", [], address)


@cache
def writer(space: str, dtype: str, count: int, acc_dtype: str, capability: Capability) -> Writer:
    """Return a writer of `count` values of `acc_dtype`, which it rounds to `dtype`."""
    values_type = types.UniTuple(getattr(types, acc_dtype), count)

    @primitive(types.void, types.int64, types.boolean, values_type)
    def write(builder: IRBuilder, address: Value, predicate: Value, values: Value) -> None:
        elements = [builder.extract_value(values, i) for i in range(count)]
        words = pack(builder, elements, dtype, capability)
        _store(builder, space, count * SIZES[dtype], address, predicate, words)

    return write


@cache
def partial_writer(
    space: str, dtype: str, count: int, acc_dtype: str, capability: Capability
) -> Function:
    """Return `write(address, predicate, values, kept, at_end)`, which stores part of a vector.

    It stores the first `kept` of the `count` values, or with `at_end` the last `kept`. Each bit
    that is set in `kept` becomes one aligned store. For example, the first 7 of 8 values go as 4, 2
    and 1.
    """
    values_type = types.UniTuple(getattr(types, acc_dtype), count)
    itemsize = SIZES[dtype]

    @primitive(types.void, types.int64, types.boolean, values_type, types.int64, types.boolean)
    def write(
        builder: IRBuilder, address: Value, is_on: Value, values: Value, kept: Value, at_end: Value
    ) -> None:
        def has_bit(bit: int) -> Value:
            return builder.icmp_unsigned("!=", builder.and_(kept, I32(bit)), I32(0))

        def half(words: list[Value], is_high: Value) -> list[Value]:
            if len(words) == 1:
                return [builder.lshr(words[0], builder.select(is_high, I32(16), I32(0)))]
            pairs = zip(words, words[len(words) // 2 :], strict=False)
            return [builder.select(is_high, high, low) for low, high in pairs]

        kept = builder.trunc(kept, I32)
        elements = [builder.extract_value(values, i) for i in range(count)]
        words = pack(builder, elements, dtype, capability)
        piece = count
        _store(
            builder, space, piece * itemsize, address, builder.and_(is_on, has_bit(piece)), words
        )
        # `words` is the stretch of the vector that is still undecided, and starts at `offset`. Each
        # round stores its first half (or with `at_end` its last) if `kept` has that bit, and then
        # goes on with the other half. Otherwise it goes on with the same half.
        offset = I32(0)
        while piece := piece // 2:
            size = piece * itemsize
            start = builder.add(offset, builder.select(at_end, I32(size), I32(0)))
            to = builder.add(address, builder.zext(start, I64))
            is_stored = builder.and_(is_on, has_bit(piece))
            _store(builder, space, size, to, is_stored, half(words, at_end))
            rest_is_high = builder.xor(has_bit(piece), at_end)
            words = half(words, rest_is_high)
            offset = builder.add(offset, builder.select(rest_is_high, I32(size), I32(0)))

    return write


@primitive(types.int32, types.int64, types.int32)
def shared_add(builder: IRBuilder, address: Value, number: Value) -> Value:
    """Add to an int32 in shared memory atomically, and return its old value."""
    text = "atom.shared.add.s32 $0, [$1], $2;"
    return ptx(builder, text, builder.trunc(address, I32), number, gives=I32)


@cache
def copier(to_space: str, from_space: str, size: int, capability: Capability) -> Copier:
    """Return a copier of `size` bytes.

    A copy to shared memory may be asynchronous, so call `wait_for_copies` before reading it.
    """

    @primitive(types.void, types.int64, types.int64, types.boolean)
    def copy(builder: IRBuilder, to: Value, source: Value, predicate: Value) -> None:
        if to_space == "shared" and size == VECTOR_BYTES and capability >= (8, 0):
            text = f"cp.async.cg.shared.{from_space} [$0], [$1], 16;"
            predicated_ptx(builder, predicate, text, [], builder.trunc(to, I32), source)
        else:
            zeros = _constant_words(bytes(max(size, 4)))
            words = _load(builder, from_space, size, source, predicate, zeros)
            _store(builder, to_space, size, to, predicate, words)

    return copy


@cache
def copy_waiter(capability: Capability, in_flight: int = 0) -> Callable[[], None]:
    """Return `wait_for_copies()`, which waits for the calling thread's copies to shared memory.

    The copies that the thread has started since its last call form one batch. The call returns once
    all the thread's batches have arrived, except for the latest `in_flight`.
    """

    @primitive(types.void)
    def wait_for_copies(builder: IRBuilder) -> None:
        if capability >= (8, 0):
            ptx(builder, f"cp.async.commit_group; cp.async.wait_group {in_flight};")

    return wait_for_copies


def state_reader(space: str, identity: State) -> Reader:
    """Return a reader of one state. Where the predicate is false, it gives `identity`."""
    size = state_bytes(identity)
    identity_bytes = b"".join(field.tobytes() for field in identity).ljust(size, b"\0")

    @primitive(typeof(identity), types.int64, types.boolean)
    def read(builder: IRBuilder, address: Value, predicate: Value) -> list[Value]:
        words = iter(
            _load(builder, space, size, address, predicate, _constant_words(identity_bytes))
        )
        fields = []
        for field in identity:
            field_words = [next(words) for _ in range(field.itemsize // 4)]
            fields.append(from_words(builder, field_words, _FIELD_TYPES[field.dtype.name]))
        return fields

    return read


def state_writer(space: str, identity: State) -> Writer:
    """Return a writer of one state, with the same types as `identity`."""
    size = state_bytes(identity)

    @primitive(types.void, types.int64, types.boolean, typeof(identity))
    def write(builder: IRBuilder, address: Value, predicate: Value, state: Value) -> None:
        _store(builder, space, size, address, predicate, _state_words(builder, state, identity))

    return write


def remote_state_writer(identity: State) -> Callable[[int, int, int, State], None]:
    """Return `write(block, address, mbarrier, state)`, a store into another block of the cluster.

    The store counts its bytes on that block's mbarrier. `address` and `mbarrier` are given as
    addresses in the calling block, and stand for the same places in the other one.
    """
    store = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"

    @primitive(types.void, types.int64, types.int64, types.int64, typeof(identity))
    def write(builder: IRBuilder, block: Value, to: Value, mbarrier: Value, state: Value) -> None:
        def in_block(address: Value) -> Value:
            operands = builder.trunc(address, I32), builder.trunc(block, I32)
            text = "mapa.shared::cluster.u32 $0, $1, $2;"
            return ptx(builder, text, *operands, gives=I32, pure=True)

        remote = in_block(to), in_block(mbarrier)
        words = _state_words(builder, state, identity)
        for first in range(0, len(words), 4):
            vector = words[first : first + 4]
            operands = f"[$0+{4 * first}], {_registers(2, len(vector))}, [$1]"
            ptx(builder, f"{store}.{_SUFFIXES[4 * len(vector)]} {operands};", *remote, *vector)

    return write


def _state_words(builder: IRBuilder, state: Value, identity: State) -> list[Value]:
    fields = [builder.extract_value(state, k) for k in range(len(identity))]
    words = [word for field in fields for word in to_words(builder, field)]
    return words + [I32(0)] * (state_bytes(identity) // 4 - len(words))


def _constant_words(data: bytes) -> list[Value]:
    return [I32(int(word)) for word in np.frombuffer(data, np.int32)]


def _load(
    builder: IRBuilder, space: str, size: int, address: Value, predicate: Value, words: list[Value]
) -> list[Value]:
    """Return the words at `address`, or `words` themselves if `predicate` is false."""
    loaded = []
    for offset in range(0, size, VECTOR_BYTES):
        vector = words[offset // 4 :][:4]
        suffix = _SUFFIXES[min(size, VECTOR_BYTES)]
        text = f"ld.{space}.{suffix} {_registers(0, len(vector))}, [${len(vector)}];"
        pointer = _pointer(builder, space, address, offset)
        loaded += predicated_ptx(builder, predicate, text, vector, pointer)
    return loaded


def _store(
    builder: IRBuilder, space: str, size: int, address: Value, predicate: Value, words: list[Value]
) -> None:
    for offset in range(0, size, VECTOR_BYTES):
        vector = words[offset // 4 :][:4]
        text = (
            f"st.{space}.{_SUFFIXES[min(size, VECTOR_BYTES)]} [$0], {_registers(1, len(vector))};"
        )
        pointer = _pointer(builder, space, address, offset)
        predicated_ptx(builder, predicate, text, [], pointer, *vector)


def _load_shifted(
    builder: IRBuilder,
    space: str,
    address: Value,
    predicate: Value,
    padding: list[Value],
    itemsize: int,
) -> list[Value]:
    """Return the words of the 16 bytes at an unaligned address, from two aligned loads."""
    aligned = builder.and_(address, I64(-VECTOR_BYTES))
    words = _load(builder, space, 2 * VECTOR_BYTES, aligned, predicate, padding * 2)
    for step in (2, 1):  # Drop two words, then one, as the address's bits say.
        if itemsize <= 4 * step:
            drop = builder.trunc(builder.lshr(address, I64(step + 1)), I1)
            words = [builder.select(drop, b, a) for a, b in zip(words, words[step:], strict=False)]
    if itemsize < 4:  # A funnel shift drops the last few bytes.
        bits = builder.shl(builder.trunc(address, I32), I32(3))
        text = "shf.r.wrap.b32 $0, $1, $2, $3;"
        words = [
            ptx(builder, text, *words[i : i + 2], bits, gives=I32, pure=True) for i in range(4)
        ]
    return words[:4]


def _pointer(builder: IRBuilder, space: str, address: Value, offset: int) -> Value:
    address = builder.add(address, I64(offset)) if offset else address
    return builder.trunc(address, I32) if space == "shared" else address


def _registers(first: int, count: int) -> str:
    """Return the PTX for `count` operands from number `first` on, such as "{$1, $2}"."""
    names = ", ".join(f"${first + i}" for i in range(count))
    return names if count == 1 else "{" + names + "}"

"""What a CPU can do and Numba has no word for: raw addresses, and sums in any order."""

from functools import cache, partial
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..._operations import Function
from ..desk import DESK, LINE

Builder = Any
_POINTER = ir.IntType(8).as_pointer()


def jit(function: Function, **options: Any) -> Any:
    """Compile a helper. Dividing by zero gives infinity in it, as on the GPU.

    Python never calls it and it allocates nothing, so it does without wrappers or reference counts.
    """
    lean = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", **{"forceinline": True, **lean, **options})(function)


# For a helper with one caller: compiled on its own, its loops would be optimised twice.
inlined = partial(jit, inline="always")


@cache
def loader(dtype: str, swapped: bool = False) -> Function:
    """Return `load(address, i)`, which gives element `i` from there. It may be misaligned."""
    kind = getattr(types, dtype)

    def generate(context: Any, builder: Builder, _: Any, values: Any) -> Any:
        value = builder.load(_element(builder, context.get_value_type(kind), *values), align=1)
        return _reversed(builder, value, kind.bitwidth) if swapped else value

    return intrinsic(lambda typing, address, i: (kind(types.int64, types.int64), generate))


@cache
def storer(dtype: str, swapped: bool = False) -> Function:
    """Return `store(address, i, value)`."""
    kind = getattr(types, dtype)

    def generate(context: Any, builder: Builder, _: Any, values: Any) -> Any:
        value = _reversed(builder, values[2], kind.bitwidth) if swapped else values[2]
        builder.store(value, _element(builder, value.type, *values[:2]), align=1)
        return context.get_dummy_value()

    signature = types.void(types.int64, types.int64, kind)
    return intrinsic(lambda typing, address, i, value: (signature, generate))


@intrinsic
def get(typing: Any, like: Any, lines: Any, first: Any, track: Any) -> Any:
    """Return a tuple of `like`'s type, from a track's place in the lines from `first` on."""

    def generate(context: Any, builder: Builder, _: Any, values: Any) -> Any:
        places = _in_lines(context, builder, like, *values[1:])
        return context.make_tuple(builder, like, [builder.load(place) for place in places])

    return like(like, types.int64, types.int64, types.int64), generate


@intrinsic
def put(typing: Any, numbers: Any, lines: Any, first: Any, track: Any) -> Any:
    """The opposite of `get`."""

    def generate(context: Any, builder: Builder, _: Any, values: Any) -> Any:
        for k, place in enumerate(_in_lines(context, builder, numbers, *values[1:])):
            builder.store(builder.extract_value(values[0], k), place)
        return context.get_dummy_value()

    return types.void(numbers, types.int64, types.int64, types.int64), generate


@intrinsic
def add_in_any_order(typing: Any, sums: Any, terms: Any) -> Any:
    """Add two tuples. A loop may keep a sum for each lane; other arithmetic stays as written."""

    def generate(context: Any, builder: Builder, _: Any, values: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, each) for each in values), strict=True)
        added = [builder.fadd(a, b, flags=("reassoc", "nsz")) for a, b in pairs]
        return context.make_tuple(builder, sums, added)

    return sums(sums, sums), generate


@intrinsic
def raise_peak(typing: Any, peak: Any, x: Any, floor: Any) -> Any:
    """Return `max(peak, x)` in a way that a loop may take in any order. A NaN counts as `floor`."""

    def generate(context: Any, builder: Builder, _: Any, values: Any) -> Any:
        number = _builtin(builder, "maxnum", values[1:])
        return _builtin(builder, "maxnum", [values[0], number], "nnan", "nsz")

    return peak(peak, peak, peak), generate


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, in one instruction where the processor has it."""
    return a(a, a, a), lambda context, builder, _, values: _builtin(builder, "fmuladd", values)


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start to bring a cache line near. Any address is harmless."""

    def generate(context: Any, builder: Builder, _: Any, values: Any) -> Any:
        for_reading, into_l2, as_data = map(ir.IntType(32), (0, 2, 1))
        passed = [builder.inttoptr(values[0], _POINTER), for_reading, into_l2, as_data]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in passed])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [_POINTER], kind), passed)
        return context.get_dummy_value()

    return types.void(types.int64), generate


@intrinsic
def desk_at(typing: Any, address: Any) -> Any:
    record = numba.from_dtype(DESK)

    def generate(context: Any, builder: Builder, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(record))

    return record(types.int64), generate


@intrinsic
def call(typing: Any, unit: Any, arguments: Any) -> Any:
    """Call the unit at an address with a tuple of integers."""

    def generate(context: Any, builder: Builder, _: Any, values: Any) -> Any:
        unread = cgutils.alloca_once(builder, _POINTER)
        passed = [unread, unread, *cgutils.unpack_tuple(builder, values[1])]
        function = ir.FunctionType(ir.IntType(32), [each.type for each in passed])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), passed)

    return types.int32(types.int64, types.UniTuple(types.int64, len(arguments))), generate


def _builtin(builder: Builder, name: str, reals: Any, *flags: str) -> Any:
    kind = ir.FunctionType(reals[0].type, [each.type for each in reals])
    function = builder.module.declare_intrinsic(f"llvm.{name}", [kind.return_type], kind)
    return builder.call(function, reals, fastmath=flags)


def _element(builder: Builder, kind: Any, address: Any, i: Any) -> Any:
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [i], inbounds=True)


def _in_lines(
    context: Any, builder: Builder, kinds: Any, lines: Any, first: Any, track: Any
) -> Any:
    start = builder.add(builder.mul(first, first.type(LINE)), track)
    indices = [builder.add(start, start.type(k * LINE)) for k in range(len(kinds))]
    return [_element(builder, context.get_value_type(kinds[0]), lines, i) for i in indices]


def _reversed(builder: Builder, value: Any, bits: int) -> Any:
    return builder.bitcast(builder.bswap(builder.bitcast(value, ir.IntType(bits))), value.type)

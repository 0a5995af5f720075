"""The converters, which copy a tile between an operand of any type and strides and its buffer."""

import numpy as np

from ..._operations.interface import Function
from ..._support.dtypes import SIZES
from ..units import Converter
from .intrinsics import Load, loader, storer
from .jit import jit


def converter_for(unit: Converter) -> Function:
    read = number_reader(unit.source)
    write = number_writer(unit.target)
    source_size = SIZES[unit.source.lstrip(">")]
    target_size = SIZES[unit.target.lstrip(">")]

    def convert(
        source: int,
        source_pitch: int,
        source_stride: int,
        target: int,
        target_pitch: int,
        target_stride: int,
        outer: int,
        inner: int,
    ) -> None:
        for n in range(outer):
            here = source + n * source_pitch
            there = target + n * target_pitch
            if source_stride == source_size and target_stride == target_size:
                for i in range(inner):  # Constant strides let LLVM vectorise this loop.
                    write(there, i, read(here, i))
            elif source_stride == 0 and target_stride == target_size and inner > 0:  # A broadcast.
                value = read(here, 0)
                for i in range(inner):
                    write(there, i, value)
            else:
                for i in range(inner):
                    write(there + i * target_stride, 0, read(here + i * source_stride, 0))

    return convert


def number_reader(name: str) -> Load:
    """Return the load of any type. A ">" before its name means the other byte order.

    A 16-bit float is widened to float32, and a boolean becomes 0 or 1.
    """
    dtype = name.lstrip(">")
    if dtype not in _STORAGE:
        return loader(dtype, swapped=dtype != name)
    stored, widen, _ = _STORAGE[dtype]
    load = loader(stored, swapped=dtype != name)
    return jit(lambda address, i: widen(load(address, i)))


def number_writer(name: str) -> Function:
    """Return `store(address, i, number)` for any type, which is named as for `number_reader`."""
    dtype = name.lstrip(">")
    if dtype not in _STORAGE:
        return storer(dtype, swapped=dtype != name)
    stored, _, narrow = _STORAGE[dtype]
    store = storer(stored, swapped=dtype != name)
    return jit(lambda address, i, value: store(address, i, narrow(np.float32(value))))


@jit
def _from_bfloat16(bits: int) -> np.float32:
    return np.uint32(bits << 16).view(np.float32)


@jit
def _to_bfloat16(value: np.float32) -> np.uint16:
    bits = np.float32(value).view(np.uint32)
    # Add just under half of the last place that is kept, and one more if that place is odd.
    to_nearest_even = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.uint16(to_nearest_even if value == value else 0x7FFF)  # That is a NaN.


# The float16 conversions compute every case and then choose one, so that their loops vectorise. A
# float16 has 13 fewer bits of fraction than a float32. Without its sign, it is subnormal below the
# bits 0x400, infinite at 0x7C00, and NaN above that.
_REBIAS = (127 - 15) << 23  # The difference between their exponents' biases, in a float32's bits.


@jit
def _from_float16(bits: int) -> np.float32:
    size = np.int32(bits & 0x7FFF)
    # Twice `_REBIAS` turns the highest exponent, of infinity and NaN, into float32's highest.
    normal = np.uint32((size << 13) + (2 * _REBIAS if size >= 0x7C00 else _REBIAS))
    subnormal = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.uint32)
    sign = (bits & 0x8000) << 16
    return np.uint32((subnormal if size < 0x400 else normal) | sign).view(np.float32)


@jit
def _to_float16(value: np.float32) -> np.uint16:
    size = np.float32(abs(value))
    bits = size.view(np.uint32)
    normal = np.uint16(np.uint32(bits - _REBIAS + 0xFFF + (bits >> 13 & 1)) >> 13)
    # In float32, the last place of 0.5 is worth as much as that of a subnormal float16. So this
    # addition does the rounding, and leaves the float16 in the sum's low bits.
    subnormal = np.uint16(np.float32(size + np.float32(0.5)).view(np.uint32))
    half = subnormal if size < np.float32(2.0**-14) else normal
    half = half if size < np.float32(65520) else np.uint16(0x7C00 if size == size else 0x7FFF)
    return np.uint16(half | np.float32(value).view(np.uint32) >> 16 & 0x8000)


@jit
def _to_bool(number: float) -> np.uint8:
    return np.uint8(number != 0)


# The types that are loaded and stored as integers: that integer's type, the function that follows
# a load, and the one that comes before a store.
_STORAGE: dict[str, tuple[str, Function, Function]] = {
    "bool": ("uint8", _to_bool, _to_bool),
    "bfloat16": ("uint16", _from_bfloat16, _to_bfloat16),
    "float16": ("uint16", _from_float16, _to_float16),
}

"""Copying a tile between an operand of any type and layout, and a buffer of plain floats."""

import numpy as np

from ..._operations.interface import Function
from ..._support.dtypes import SIZES
from ..units import Converter
from .intrinsics import loader, storer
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
            elif source_stride == 0 and target_stride == target_size and inner > 0:
                value = read(here, 0)
                for i in range(inner):
                    write(there, i, value)
            else:
                for i in range(inner):
                    write(there + i * target_stride, 0, read(here + i * source_stride, 0))

    return convert


def number_reader(name: str) -> Function:
    """Return `read(address, i)` for a type, which starts with ">" in the other byte order."""
    dtype = name.lstrip(">")
    if dtype not in _STORAGE:
        return loader(dtype, swapped=dtype != name)
    stored, widen, _ = _STORAGE[dtype]
    load = loader(stored, swapped=dtype != name)
    return jit(lambda address, i: widen(load(address, i)))


def number_writer(name: str) -> Function:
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
    to_nearest_even = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.uint16(to_nearest_even if value == value else 0x7FFF)


_REBIAS = (127 - 15) << 23  # From a float16's exponent to a float32's.


@jit
def _from_float16(bits: int) -> np.float32:
    size = np.int32(bits & 0x7FFF)
    normal = np.uint32((size << 13) + (2 * _REBIAS if size >= 0x7C00 else _REBIAS))
    subnormal = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.uint32)
    sign = (bits & 0x8000) << 16
    return np.uint32((subnormal if size < 0x400 else normal) | sign).view(np.float32)


@jit
def _to_float16(value: np.float32) -> np.uint16:
    size = np.float32(abs(value))
    bits = size.view(np.uint32)
    normal = np.uint16(np.uint32(bits - _REBIAS + 0xFFF + (bits >> 13 & 1)) >> 13)
    # The last place of 0.5 in float32 is that of a subnormal float16, so this addition rounds.
    subnormal = np.uint16(np.float32(size + np.float32(0.5)).view(np.uint32))
    half = subnormal if size < np.float32(2.0**-14) else normal
    half = half if size < np.float32(65520) else np.uint16(0x7C00 if size == size else 0x7FFF)
    return np.uint16(half | np.float32(value).view(np.uint32) >> 16 & 0x8000)


@jit
def _to_bool(number: float) -> np.uint8:
    return np.uint8(number != 0)


# Types that Numba cannot read on the host: how each is stored, widened and narrowed.
_STORAGE: dict[str, tuple[str, Function, Function]] = {
    "bool": ("uint8", _to_bool, _to_bool),
    "bfloat16": ("uint16", _from_bfloat16, _to_bfloat16),
    "float16": ("uint16", _from_float16, _to_float16),
}

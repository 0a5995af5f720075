"""Between the 32-bit words that memory instructions move and the floats that kernels compute on."""

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value

from ...._support.dtypes import SIZES
from .emit import F32, F64, I16, I32, I64, ptx

_HALVES = {"float16": "f16", "bfloat16": "bf16"}


def to_words(builder: IRBuilder, value: Value) -> list[Value]:
    """Return the bits of a 32-bit or 64-bit number as words, the low word first."""
    if value.type in (I32, F32):
        return [builder.bitcast(value, I32)]
    bits = builder.bitcast(value, I64)
    return [builder.trunc(builder.lshr(bits, I64(shift)), I32) for shift in (0, 32)]


def from_words(builder: IRBuilder, words: list[Value], number_type: ir.Type) -> Value:
    """The opposite of `to_words`."""
    if len(words) == 1:
        return builder.bitcast(words[0], number_type)
    high = builder.shl(builder.zext(words[1], I64), I64(32))
    return builder.bitcast(builder.or_(builder.zext(words[0], I64), high), number_type)


def unpack(
    builder: IRBuilder, words: list[Value], dtype: str, count: int, real: ir.Type
) -> list[Value]:
    """Return the first `count` elements in `words`, as values of the LLVM type `real`."""
    return [_widen(builder, words, dtype, i, real) for i in range(count)]


def pack(
    builder: IRBuilder, values: list[Value], dtype: str, capability: tuple[int, int]
) -> list[Value]:
    """Return the words that hold `values` rounded to `dtype`, a float type or int64."""
    if dtype in ("float64", "int64"):
        return [word for value in values for word in to_words(builder, value)]
    values = [builder.fptrunc(value, F32) if value.type == F64 else value for value in values]
    if dtype == "float32":
        return [builder.bitcast(value, I32) for value in values]
    # Two 16-bit floats share a word. A single value is paired with itself.
    pairs = zip(values[::2], values[1::2] or values, strict=True)
    if capability >= (8, 0):
        text = f"cvt.rn.{_HALVES[dtype]}x2.f32 $0, $2, $1;"
        return [ptx(builder, text, low, high, gives=I32, pure=True) for low, high in pairs]
    return [
        builder.or_(_half(builder, low, dtype), builder.shl(_half(builder, high, dtype), I32(16)))
        for low, high in pairs
    ]


def _widen(builder: IRBuilder, words: list[Value], dtype: str, i: int, real: ir.Type) -> Value:
    """Return element `i` of those in `words`, converted from `dtype` to the LLVM type `real`."""
    size = SIZES[dtype]
    word = words[i * size // 4]
    shift = I32(i * size % 4 * 8)
    if size == 8:
        bits = from_words(builder, words[2 * i : 2 * i + 2], I64)
    else:
        bits = builder.trunc(builder.lshr(word, shift), ir.IntType(8 * size))

    if real == I64:  # The caller wants an integer, such as an index, and not a float.
        return builder.sext(bits, real) if dtype.startswith("int") else builder.zext(bits, real)
    if dtype == "bool":
        return builder.uitofp(builder.icmp_unsigned("!=", bits, bits.type(0)), real)
    if "int" in dtype:
        return builder.uitofp(bits, real) if dtype[0] == "u" else builder.sitofp(bits, real)
    if dtype == "float16":
        value = ptx(builder, "cvt.f32.f16 $0, $1;", bits, gives=F32, pure=True)
    elif dtype == "bfloat16":  # It is the top half of a float32.
        value = builder.bitcast(builder.shl(builder.lshr(word, shift), I32(16)), F32)
    else:
        value = builder.bitcast(bits, F64 if size == 8 else F32)
    if value.type == real:
        return value
    return builder.fpext(value, real) if real == F64 else builder.fptrunc(value, real)


def _half(builder: IRBuilder, value: Value, dtype: str) -> Value:
    """Round one float32 to 16 bits, with ties to even, on a GPU that cannot round two at once."""
    if dtype == "float16":
        half = ptx(builder, "cvt.rn.f16.f32 $0, $1;", value, gives=I16, pure=True)
        return builder.zext(half, I32)
    # Such a GPU has no instruction for bfloat16. Adding 0x7FFF, and 1 more if the top half is odd,
    # rounds that half to nearest even. That could turn a NaN into a number, so NaN is set apart.
    bits = builder.bitcast(value, I32)
    odd = builder.and_(builder.lshr(bits, I32(16)), I32(1))
    rounded = builder.lshr(builder.add(builder.add(bits, odd), I32(0x7FFF)), I32(16))
    return builder.select(builder.fcmp_unordered("uno", value, value), I32(0x7FFF), rounded)

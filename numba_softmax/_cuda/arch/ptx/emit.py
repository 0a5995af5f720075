"""Making a device function out of inline PTX."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.cuda.extending import intrinsic

from ...._operations.interface import Function

# NumPy 2.5 removed np.row_stack, but numba-cuda 0.30 looks it up while it imports `arrayobj`. So
# NumPy is lent one for the time of that import.
_lacks_row_stack = not hasattr(np, "row_stack")
if _lacks_row_stack:
    vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
try:
    import numba.cuda.np.arrayobj  # noqa: F401
finally:
    if _lacks_row_stack:
        del vars(np)["row_stack"]

Context = Any  # Numba's typing and target contexts, which it does not export.

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32 = ir.FloatType()
F64 = ir.DoubleType()
VOID = ir.VoidType()
_CONSTRAINTS = {I16: "h", I32: "r", I64: "l", F32: "f", F64: "d"}  # Inline PTX's register types.


def primitive(result: types.Type, *parameters: types.Type) -> Callable[[Function], Function]:
    """Return a decorator that makes a device function of the given Numba types out of `emit`.

    `emit(builder, *values)` runs at compile time. It gets an LLVM `IRBuilder` and the arguments as
    LLVM values, emits the code, and returns the result: a list of values if that is a tuple.
    Kernels call the device function without the `builder`, and with positional arguments only.
    """

    def decorate(emit: Function) -> Function:
        def generate(
            context: Context, builder: IRBuilder, signature: Any, packed: list[Value]
        ) -> Value:
            given = signature.args[0]
            values = [
                context.cast(builder, builder.extract_value(packed[0], i), given[i], parameter)
                for i, parameter in enumerate(parameters)
            ]
            value = emit(builder, *values)
            if result is types.void:
                return context.get_dummy_value()
            return context.make_tuple(builder, result, value) if isinstance(value, list) else value

        def typer(context: Context, *given: types.Type) -> tuple[Any, Function] | None:
            if len(given) != len(parameters):
                return None  # Numba then reports the call and its line.
            return result(types.StarArgTuple.from_types(given)), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


def ptx(
    builder: IRBuilder, text: str, *operands: Value, gives: ir.Type = VOID, pure: bool = False
) -> Value:
    """Emit one instruction. In `text`, `$0` is the result, if any, and the operands follow.

    `gives` is the result's type. A `pure` instruction depends only on its operands, so the compiler
    may move it, share it or drop it.
    """
    constraints = [] if gives is VOID else ["=" + _CONSTRAINTS[gives]]
    constraints += [_CONSTRAINTS[operand.type] for operand in operands]
    constraints += [] if pure else ["~{memory}"]
    signature = ir.FunctionType(gives, [operand.type for operand in operands])
    call = builder.asm(signature, text, ",".join(constraints), operands, not pure)
    if pure:
        call.attributes.add("readnone")
    return call


def predicated_ptx(
    builder: IRBuilder, predicate: Value, text: str, registers: list[Value], *operands: Value
) -> list[Value]:
    """Emit an instruction that overwrites `registers`, `$0` onwards, only if `predicate` holds.

    Return their values after it.
    """
    count = len(registers)
    operands = (*operands, builder.zext(predicate, I32))
    text = f"{{ .reg .pred p; setp.ne.u32 p, ${count + len(operands) - 1}, 0; @p {text} }}"
    if not registers:
        ptx(builder, text, *operands)
        return []
    constraints = ["=r"] * count + [_CONSTRAINTS[operand.type] for operand in operands]
    # These inputs are tied to the outputs, which so keep their old values if the predicate fails.
    constraints += [*map(str, range(count)), "~{memory}"]
    gives = I32 if count == 1 else ir.LiteralStructType([I32] * count)
    signature = ir.FunctionType(gives, [value.type for value in (*operands, *registers)])
    call = builder.asm(signature, text, ",".join(constraints), [*operands, *registers], True)
    return [call] if count == 1 else [builder.extract_value(call, i) for i in range(count)]

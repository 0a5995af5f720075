"""Writing an intrinsic without the ceremony."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda.extending import intrinsic

from ..._operations import Function

Builder = Any
Value = Any

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64, VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()
_CONSTRAINTS = {I16: "h", I32: "r", I64: "l", F32: "f", F64: "d"}


def primitive(result: Any, *parameters: Any) -> Callable[[Function], Function]:
    """Turn `emit(builder, *values)` into a device function of the given Numba types."""

    def decorate(emit: Function) -> Function:
        def generate(context: Any, builder: Builder, signature: Any, packed: Any) -> Value:
            given = signature.args[0]
            values = [
                context.cast(builder, builder.extract_value(packed[0], i), given[i], parameter)
                for i, parameter in enumerate(parameters)
            ]
            value = emit(builder, *values)
            if result is types.void:
                return context.get_dummy_value()
            return context.make_tuple(builder, result, value) if isinstance(value, list) else value

        def typer(typing_context: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types(given)), generate

        return intrinsic(typer)

    return decorate


def ptx(
    builder: Builder, text: str, *operands: Value, gives: Any = VOID, pure: bool = False
) -> Value:
    """Emit one instruction. In `text`, `$0` is the result, if any, and the operands follow."""
    constraints = [] if gives is VOID else ["=" + _CONSTRAINTS[gives]]
    constraints += [_CONSTRAINTS[operand.type] for operand in operands]
    constraints += [] if pure else ["~{memory}"]
    signature = ir.FunctionType(gives, [operand.type for operand in operands])
    call = builder.asm(signature, text, ",".join(constraints), operands, not pure)
    if pure:
        call.attributes.add("readnone")
    return call


def ptx_if(
    builder: Builder, wanted: Value, text: str, targets: list[Value], *operands: Value
) -> list[Value]:
    """Emit a predicated instruction that overwrites `targets`, `$0` onwards, and return them."""
    count, operands = len(targets), (*operands, builder.zext(wanted, I32))
    text = f"{{ .reg .pred p; setp.ne.u32 p, ${count + len(operands) - 1}, 0; @p {text} }}"
    if not targets:
        ptx(builder, text, *operands)
        return []
    constraints = ["=r"] * count + [_CONSTRAINTS[operand.type] for operand in operands]
    constraints += [*map(str, range(count)), "~{memory}"]
    gives = I32 if count == 1 else ir.LiteralStructType([I32] * count)
    signature = ir.FunctionType(gives, [value.type for value in (*operands, *targets)])
    call = builder.asm(signature, text, ",".join(constraints), [*operands, *targets], True)
    return [call] if count == 1 else [builder.extract_value(call, i) for i in range(count)]

"""Unrolling, arithmetic and the ways that blocks wait for each other."""

import math
from collections import namedtuple
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numba import cuda as _cuda
from numba import types
from numba.cuda.extending import intrinsic

from ... import _exp
from ..._operations import Function, Maths
from ..._types import SIZES
from .emit import F32, I32, I64, Builder, Value, primitive, ptx

cuda: Any = _cuda
LOG2_E = float(np.float32(math.log2(math.e)))


def device(function: Function) -> Function:
    """Make a device function. It is always inlined, or its arrays could not stay in registers."""
    return cuda.jit(device=True, forceinline=True)(function)


def unrolled(steps: Sequence[Function]) -> Function:
    """Return `f(*args)`, which gives the tuple `(steps[0](0, *args), steps[1](1, *args), ...)`."""

    def typer(typing_context: Any, *given: Any) -> Any:
        def arguments(builder: Builder, i: int, values: list[Value]) -> list[Value]:
            return [I64(i), *values]

        return _calls(typing_context, steps, given, (types.int64, *given), arguments)

    return intrinsic(typer)


def zipped(step: Function) -> Function:
    """Return `f(*tuples)`, which gives `tuple(map(step, *tuples))`."""

    def typer(typing_context: Any, *given: Any) -> Any:
        def arguments(builder: Builder, i: int, values: list[Value]) -> list[Value]:
            return [builder.extract_value(value, i) for value in values]

        elements = tuple(each[0] for each in given)
        return _calls(typing_context, [step] * len(given[0]), given, elements, arguments)

    return intrinsic(typer)


def records(fields: Mapping[str, Function], count: int) -> Function:
    """Return `f(*args)`, which gives `count` named tuples.

    Each field's function takes `args`, and gives a value for each tuple or one for them all.
    """
    record = namedtuple("Record", list(fields))  # type: ignore[misc]

    def typer(typing_context: Any, *given: Any) -> Any:
        signature, call = _calls(
            typing_context, [*fields.values()], given, given, lambda builder, i, values: values
        )
        columns = signature.return_type
        shared = [not isinstance(column, types.BaseTuple) for column in columns]
        kinds = [column if one else column[0] for column, one in zip(columns, shared, strict=True)]
        kind = types.BaseTuple.from_types(kinds, record)

        def generate(context: Any, builder: Builder, *arguments: Any) -> Value:
            table = call(context, builder, *arguments)
            rows = [
                [
                    builder.extract_value(table, [k] if one else [k, i])
                    for k, one in enumerate(shared)
                ]
                for i in range(count)
            ]
            made = [context.make_tuple(builder, kind, row) for row in rows]
            return context.make_tuple(builder, types.UniTuple(kind, count), made)

        return types.UniTuple(kind, count)(*signature.args), generate

    return intrinsic(typer)


@intrinsic
def choose(typing_context: Any, items: Any, index: Any) -> Any:
    """Return `items[index]` for an index that is known only at run time, with no branch."""

    def generate(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        chosen = builder.extract_value(values[0], 0)
        for i in range(1, len(items)):
            hit = builder.icmp_signed("==", values[1], I64(i))
            chosen = builder.select(hit, builder.extract_value(values[0], i), chosen)
        return chosen

    return items[0](items, types.int64), generate


def _calls(
    typing_context: Any, steps: Sequence[Function], given: Any, taken: Any, arguments: Function
) -> Any:
    """Type and emit one call of each step, on `arguments(builder, i, values)` of types `taken`."""
    callees = [typing_context.resolve_value_type(step) for step in steps]
    signatures = [typing_context.resolve_function_type(callee, taken, {}) for callee in callees]
    result = types.Tuple([signature.return_type for signature in signatures])

    def generate(context: Any, builder: Builder, _: Any, packed: Any) -> Value:
        values = [builder.extract_value(packed[0], i) for i in range(len(given))]
        results = []
        for i, (callee, signature) in enumerate(zip(callees, signatures, strict=True)):
            passed = arguments(builder, i, values)
            if isinstance(signature.args[0], types.StarArgTuple | types.StarArgUniTuple):
                passed = [context.make_tuple(builder, signature.args[0], passed)]  # One of ours.
            results.append(context.get_function(callee, signature)(builder, passed))
        return context.make_tuple(builder, result, results)

    return result(types.StarArgTuple.from_types(given)), generate


@primitive(types.void)
def keep_rolled(builder: Builder) -> None:
    """Stop both compilers from unrolling the enclosing loop, which seldom goes round."""
    ptx(builder, r".pragma \22nounroll\22;").attributes.add("convergent")


@primitive(types.UniTuple(types.int64, 2), types.int64, types.int64)
def divide(builder: Builder, a: Value, b: Value) -> list[Value]:
    """`divmod` for numbers that are not negative, without the cost of Python's sign rules."""
    return [builder.udiv(a, b), builder.urem(a, b)]


@primitive(types.int64, types.int64, types.int64)
def high_product(builder: Builder, a: Value, b: Value) -> Value:
    """Return `a * b >> 64`, for numbers that are not negative."""
    return ptx(builder, "mul.hi.u64 $0, $1, $2;", a, b, gives=I64, pure=True)


@primitive(types.int64, types.int64)
def narrow(builder: Builder, number: Value) -> Value:
    """Promise that a number fits in 32 bits, which halves the cost of comparing it."""
    return builder.sext(builder.trunc(number, I32), I64)


@primitive(types.float32, types.float32)
def _exp32(builder: Builder, x: Value) -> Value:
    power = builder.fmul(x, F32(LOG2_E))
    return ptx(builder, "ex2.approx.ftz.f32 $0, $1;", power, gives=F32, pure=True)


@primitive(types.float32, types.float32)
def _reciprocal32(builder: Builder, x: Value) -> Value:
    return ptx(builder, "rcp.approx.ftz.f32 $0, $1;", x, gives=F32, pure=True)


@primitive(types.float64, types.float64)
def _reciprocal64(builder: Builder, x: Value) -> Value:
    return builder.fdiv(x.type(1), x)


def _rounded(instruction: str, name: str) -> Function:
    """Return one instruction on two reals, which is neither fused with others nor repeated."""
    real, text = getattr(types, name), f"{instruction}.rn.f{name[-2:]} $0, $1, $2;"

    @primitive(real, real, real)
    def rounded(builder: Builder, a: Value, b: Value) -> Value:
        return ptx(builder, text, a, b, gives=a.type, pure=True)

    return rounded


MATHS = {
    name: Maths(
        device,
        getattr(np, name),
        exp,
        reciprocal,
        _rounded("mul", name),
        _rounded("div", name),
        math.log,
        math.log1p,
        math.tanh,
    )
    for name, exp, reciprocal in [
        ("float32", _exp32, _reciprocal32),
        ("float64", device(_exp.exp), _reciprocal64),
    ]
}


@primitive(types.void)
def follow_previous_kernel(builder: Builder) -> None:
    """Wait for the stream's previous kernel, and let the next one start up behind this one."""
    ptx(builder, "griddepcontrol.wait;")
    ptx(builder, "griddepcontrol.launch_dependents;")


@primitive(types.void, types.int64, types.int64, types.boolean)
def open_mailbox(builder: Builder, barrier: Value, size: Value, leader: Value) -> None:
    """Expect `size` bytes from the cluster. Every thread calls it, and one is the leader."""
    barrier, size = builder.trunc(barrier, I32), builder.trunc(size, I32)
    with builder.if_then(leader):
        ptx(builder, "mbarrier.init.shared::cta.b64 [$0], 1;", barrier)
        ptx(builder, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", barrier, size)
        ptx(builder, "fence.mbarrier_init.release.cluster;")
    ptx(builder, "barrier.cluster.arrive.relaxed;")


@primitive(types.void)
def await_open_mailboxes(builder: Builder) -> None:
    """Wait until every block of the cluster has opened its mailbox."""
    ptx(builder, "barrier.cluster.wait;")


def mailer(real: str, count: int) -> Function:
    """Return `mail(part, address, barrier, values)`, a store into another block's shared memory."""
    kind = types.UniTuple(getattr(types, real), count)
    store = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f" + real[-2:]

    @primitive(types.void, types.int64, types.int64, types.int64, kind)
    def mail(builder: Builder, part: Value, address: Value, barrier: Value, values: Value) -> None:
        part, *local = (builder.trunc(number, I32) for number in (part, address, barrier))
        text = "mapa.shared::cluster.u32 $0, $1, $2;"
        remote = [ptx(builder, text, place, part, gives=I32, pure=True) for place in local]
        for i in range(0, count, 2):
            pair = [builder.extract_value(values, i + e) for e in range(2)]
            ptx(builder, f"{store} [$0+{i * SIZES[real]}], {{$2, $3}}, [$1];", *remote, *pair)

    return mail


@primitive(types.int32, types.int64)
def _mail_is_in(builder: Builder, barrier: Value) -> Value:
    test = "mbarrier.try_wait.parity.shared::cta.b64 p, [$1], 0;"
    text = f"{{ .reg .pred p; {test} selp.u32 $0, 1, 0, p; }}"
    return ptx(builder, text, builder.trunc(barrier, I32), gives=I32)


@device
def await_mail(barrier: int) -> None:
    """Wait for all the bytes that the mailbox expects."""
    while not _mail_is_in(barrier):
        pass


@primitive(types.int64)
def _grid_counter(builder: Builder) -> Value:
    """Return the address of the word that the driver sets aside for a cooperative launch's sync."""
    high, low = (ptx(builder, f"mov.u32 $0, %envreg{i};", gives=I32, pure=True) for i in (1, 2))
    workspace = builder.or_(builder.shl(builder.zext(high, I64), I64(32)), builder.zext(low, I64))
    return builder.add(workspace, I64(4))


@primitive(types.uint32, types.int64, types.uint32)
def _add_and_release(builder: Builder, address: Value, amount: Value) -> Value:
    return ptx(builder, "atom.add.release.gpu.u32 $0, [$1], $2;", address, amount, gives=I32)


@primitive(types.uint32, types.int64)
def _acquire(builder: Builder, address: Value) -> Value:
    return ptx(builder, "ld.acquire.gpu.u32 $0, [$1];", address, gives=I32)


@device
def sync_grid() -> None:
    """Wait for every block, as `cuda.cg.this_grid().sync()` does but with no library to link."""
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        # Together the blocks add 2**31, so the last to arrive flips the counter's top bit.
        first = cuda.blockIdx.x + cuda.blockIdx.y == 0
        amount = 2**31 + 1 - cuda.gridDim.x * cuda.gridDim.y if first else 1
        before = _add_and_release(_grid_counter(), amount)
        while not (_acquire(_grid_counter()) ^ before) >> 31:
            pass
    cuda.syncthreads()

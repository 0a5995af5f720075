"""The shapes that are timed."""

import math
from typing import NamedTuple

import numba_softmax as ns
from numba_softmax._inspect.plan import ExplainedPlan
from numba_softmax._inspect.questions import Question
from numba_softmax._operations.fused import FusedOperation
from numba_softmax._problem.layout import dense_spec, layout_of
from numba_softmax._support.dtypes import SIZES

SHORT_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
F16, BF16, F32, F64 = SHORT_NAMES


class Case(NamedTuple):
    group: str
    dtype: str
    shape: tuple[int, ...]
    axis: int = -1
    operation: str = "softmax"
    options: tuple[str, ...] = ()

    def __str__(self):
        operation = "" if self.operation == "softmax" else f"{self.operation} "
        axis = "" if self.axis == -1 else f" axis {self.axis}"
        shape, options = "x".join(map(str, self.shape)), "".join(f" +{o}" for o in self.options)
        return f"{operation}{SHORT_NAMES[self.dtype]} {shape}{axis}{options}"

    @property
    def is_fused(self):
        """Whether it takes more than the arrays that every softmax library does."""
        return bool(self.options) or self.operation == "cross_entropy"

    @property
    def inputs(self):
        return len(FusedOperation(self.operation).inputs)

    @property
    def per_row(self):
        return FusedOperation(self.operation).is_read_only

    @property
    def row_shape(self):
        axis = self.axis % len(self.shape)
        return self.shape[:axis] + self.shape[axis + 1 :]

    @property
    def array_bytes(self):
        return math.prod(self.shape) * SIZES[self.dtype]

    @property
    def moved_bytes(self):
        """What the operation cannot avoid reading and writing."""
        return self.array_bytes * (self.inputs + (not self.per_row))

    def plan(self, gpu, kernel=None, **others):
        """Return the plan of a case with no options."""
        x = ns.placeholder(self.shape, self.dtype)
        if self.inputs == 2:
            others["y"] = x
        if self.operation == "cross_entropy":
            others["targets"] = ns.placeholder(self.row_shape, "int64")
        question = Question(kernel, gpu)
        getattr(ns, self.operation)(x, axis=self.axis, kernel=question, **others)
        return ExplainedPlan.of(question)

    @property
    def layout(self):
        axis, shape = self.axis % len(self.shape), list(self.shape)
        shape[axis] = 1 if self.per_row else shape[axis]
        specs = [dense_spec(self.shape, self.dtype)] * self.inputs
        return layout_of(
            FusedOperation(self.operation), [*specs, dense_spec(tuple(shape), self.dtype)], [axis]
        )


def of_length(group, dtype, length, size, inner=1, operation="softmax"):
    """Return the case with rows of `length` that comes nearest to `size` bytes."""
    outer = max(round(size / (length * inner * SIZES[dtype])), 1)
    if inner == 1:
        return Case(group, dtype, (outer, length), operation=operation)
    return Case(group, dtype, (outer, length, inner), 1, operation=operation)


SOFTMAX = [
    Case("aligned", F32, (32768, 128)),
    Case("aligned", F16, (4, 128, 2048)),
    Case("aligned", F32, (131072, 1024)),
    Case("aligned", F32, (32768, 4096)),
    Case("aligned", BF16, (32768, 4096)),
    Case("aligned", F64, (16384, 4096)),
    Case("long", BF16, (4096, 32768)),
    Case("long", F32, (1024, 131072)),
    Case("long", BF16, (1024, 131072)),
    Case("long", BF16, (512, 262144)),
    Case("odd", F32, (13421772, 10)),
    Case("odd", F16, (681308, 197)),
    Case("odd", F32, (2670, 50257)),
    Case("odd", BF16, (2670, 50257)),
    Case("few rows", F32, (1, 151936)),
    Case("few rows", F32, (8, 128256)),
    Case("few rows", F32, (64, 128256)),
    Case("few rows", F32, (1, 16777216)),
    Case("strided", F32, (24, 21, 512, 512), 1),
    Case("strided", F32, (64, 1024, 2048), 1),
    Case("strided", F32, (16384, 8192), 0),
    Case("strided", F32, (4194304, 8), 0),
]

OTHER_OPERATIONS = [
    Case("others", BF16, shape, operation=operation)
    for operation in ("log_softmax", "logsumexp", "softmax_backward")
    for shape in [(32768, 4096), (1024, 131072)]
]

_SCORES, _ATTENTION = (1, 32, 2048, 2048), ("scale", "causal", "sinks")
FUSED = [
    Case("fused", BF16, (32768, 4096), operation="cross_entropy"),
    Case("fused", BF16, (1024, 131072), operation="cross_entropy"),
    Case("fused", BF16, _SCORES, options=_ATTENTION),
    Case("fused", BF16, _SCORES, options=(*_ATTENTION, "where")),
    Case("fused", BF16, _SCORES, options=(*_ATTENTION, "bias")),
    Case("fused", BF16, _SCORES, options=("scale", "where")),
    Case("fused", BF16, _SCORES, options=("scale", "bias")),
    Case("fused", BF16, _SCORES, options=("scale", "softcap")),
    Case("fused", F32, (64, 128256), options=("temperature",)),
]

LADDER = Case("ladder", F32, (32768, 128))
LATER_STEPS = {  # Each on a shape of the kind that it is for.
    "block_in_registers": Case("ladder", F32, (32768, 4096)),
    "online": Case("ladder", F32, (1024, 131072)),
    "strided": Case("ladder", F32, (1024, 131072), 0),
}

# Each power of two, and an odd length between it and the next.
LENGTHS = sorted({2**n for n in range(1, 21)} | {int(1.45 * 2**n) | 1 for n in range(1, 20)})
SWEEP = [of_length("lengths", dtype, length, 2**28) for dtype in (F32, BF16) for length in LENGTHS]

HOST = [
    Case("host", F32, (8192, 4096)),
    Case("host", F32, (8192, 4096), 0),
    Case("host", F32, (3000000, 10)),
    Case("host", F32, (1, 2**25)),
    Case("host", F32, (8192, 4096), operation="logsumexp"),
    Case("host", F32, (8192, 4096), operation="log_softmax"),
    Case("host", F64, (8192, 4096)),
    Case("host", F16, (8192, 4096)),
]

# Where threads and the cost of a call count.
CPU = [
    Case("cpu", F32, (10,)),
    *(Case("cpu", F32, (rows, 4096)) for rows in (16, 256, 1638)),
    Case("cpu", F32, (512, 128)),
    Case("cpu", F32, (6554, 10)),
    Case("cpu", F32, (1, 151936)),
    Case("cpu", F32, (256, 256), 0),
    Case("cpu", F32, (1024, 1024), 0),
    Case("cpu", F64, (256, 4096)),
    Case("cpu", F16, (256, 4096)),
    Case("cpu", F32, (256, 4096), operation="log_softmax"),
    Case("cpu", F32, (256, 4096), operation="logsumexp"),
]

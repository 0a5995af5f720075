"""Plans for GPUs that need not be here."""

from numba_softmax._operations.fused import FusedOperation
from numba_softmax._operations.fusion import split
from numba_softmax._plan import plan_for
from numba_softmax._plan.gpus import GPUS
from numba_softmax._problem.layout import dense_spec
from numba_softmax._problem.request import make_request
from numba_softmax._problem.shapes import layout_for, operand_specs

TURING, AMPERE, HOPPER = GPUS["T4"], GPUS["A100"], GPUS["H100"]
BLACKWELL, DESKTOP = GPUS["B200"], GPUS["RTX 5090"]


def layout(
    shape,
    axis=-1,
    dtype="float32",
    operation="softmax",
    options=None,
    row_outputs=(),
    mode="full",
    **changes,
):
    """Of the `options`, those that are arrays are given as their specs. `changes` are to x's."""
    fusion, arrays, _ = split(options or {}, row_outputs)
    picks = int((options or {}).get("k", 0))
    request = make_request(
        operation,
        axis,
        fusion=fusion,
        mode=mode,
        keepdims=picks > 0 or fusion.has("offsets"),
        picks=picks,
    )
    x = dense_spec(shape, dtype)._replace(**changes)
    inputs = [x] * len(FusedOperation(operation, fusion, mode).inputs)
    return layout_for(request, operand_specs(request, (*inputs, None, *arrays)))


def plan(*arguments, kernel=None, gpu=HOPPER, **options):
    return plan_for(layout(*arguments, **options), gpu, kernel)

"""A summed or averaged loss takes two steps: one for each row's loss, and one for their total.

The public function asks for both in one request, whose `reduction` is "sum" or "mean". The runtime
splits that request here, and makes one runner that does both steps.
"""

from functools import lru_cache
from typing import NamedTuple

from .._operations.fusion import Fusion
from .._options.table import check_type
from .._support.dtypes import accumulator_type, result_type
from .layout import ArraySpec
from .request import Request, make_request
from .shapes import OperandSpecs, operand_specs, with_equal_ranks


class CheckedStep(NamedTuple):
    request: Request
    specs: OperandSpecs


class LossSteps(NamedTuple):
    rows: CheckedStep  # For a mean, its last output is each row's `target_weight`.
    total: CheckedStep  # Its inputs are the rows' losses and, for a mean, those weights.
    wanted_row_outputs: int  # How many of the first step's extra outputs go to the caller.

    @property
    def outputs(self) -> tuple[ArraySpec, ...]:
        """The specs of the loss, and then of the row outputs that the request asks for.

        If it asks for any, and the loss is a mean, the last spec is that of the mean's divisor.
        """
        of_rows = self.rows.specs.extra_outputs[: self.wanted_row_outputs]
        return self.total.specs.result, *of_rows, *self.total.specs.extra_outputs


@lru_cache(256)
def loss_steps(request: Request, given: tuple[ArraySpec | None, ...]) -> LossSteps:
    """Return both steps, checked together so that any error is raised before either has run."""
    x, out, *options = given
    assert x is not None
    check_type("x", x.dtype)
    dtypes = [x.dtype]
    if out:
        check_type("out", out.dtype)
        dtypes.append(out.dtype)
    if request.dtype:
        dtypes.append(request.dtype)
    fusion = request.operation.fusion
    is_mean = request.reduction == "mean"

    row_outputs = (*fusion.row_outputs, "target_weight") if is_mean else fusion.row_outputs
    rows = make_request(
        request.operation.name,
        request.axis,
        dtype=accumulator_type(dtypes),  # The losses are rounded once, after their sum.
        kernel=request.kernel,
        device=request.device,
        keepdims=request.keepdims,
        fusion=fusion._replace(row_outputs=row_outputs),
    )
    row_specs = operand_specs(rows, (x, None, *options))
    total = make_request(
        request.reduction,
        axis=None,
        dtype=result_type(dtypes[-1:]),  # The call's `dtype`, or else that of `out`, or of x.
        device=request.device,
        fusion=Fusion(row_outputs=("divisor",) if is_mean and fusion.row_outputs else ()),
    )
    weights = row_specs.extra_outputs[-1:] if is_mean else ()
    total_specs = operand_specs(total, (row_specs.result, *weights, out))
    return LossSteps(
        rows=CheckedStep(rows, row_specs),
        total=CheckedStep(total, total_specs),
        wanted_row_outputs=len(fusion.row_outputs),
    )


def output_specs(request: Request, given: tuple[ArraySpec | None, ...]) -> tuple[ArraySpec, ...]:
    """Check a call's arrays, and return the specs of all its outputs, without running anything."""
    if request.reduction != "none":
        steps = loss_steps(request, given)
        with_equal_ranks(*steps.rows)
        return steps.outputs
    specs = operand_specs(request, given)
    with_equal_ranks(request, specs)
    return specs.result, *specs.extra_outputs

"""How a public function runs operations, whichever array library it serves.

`numba_softmax`, `numba_softmax.torch` and `numba_softmax.jax` each have a subclass of `Caller`. So
the logic that their functions share is written once, in `functions.py` or an add-on's `steps.py`.
A variable that holds a caller is always named `on`, as in `on.run("softmax", options)`.
"""

from collections.abc import Sequence
from typing import Any

from .._options.table import NEVER_NONE, OPTIONS, Options
from .._options.values import checked_value
from .._support.dtypes import Array


class Caller:
    """Holds a call's input, axis and type, and runs operations on them.

    Each operation that a public function runs is one *step*. There are four ways to run a step:

    | Method | The outputs go to | Writes `out` | Has derivatives |
    |---|---|---|---|
    | `run` | the user | yes | yes |
    | `run_constant` | the user | yes | no |
    | `run_aside` | the user | no | yes |
    | `run_first` | the next step | no | no |

    Only the callers of PyTorch and JAX give derivatives, and only `ArrayCaller` takes an `out`.
    """

    axis: Any
    axis_name = "axis"  # What this library calls that argument, for error messages.

    def run(
        self,
        operation: str,
        options: Options,
        keepdims: bool = False,
        row_outputs: tuple[str, ...] = (),
        reduction: str = "none",
    ) -> Sequence[Array]:
        """Run the step that gives the result. Return that, and then the `row_outputs`."""
        raise NotImplementedError

    def run_aside(self, operation: str, options: Options, **fields: Any) -> Sequence[Array]:
        """Run a step whose outputs go to the user as well, but never into `out`."""
        return self.run(operation, options, **fields)

    def run_constant(self, operation: str, options: Options, **fields: Any) -> Sequence[Array]:
        """`run` for an operation that has no derivatives, and whose outputs count as constants."""
        return self.run_first(operation, options, **fields)

    def run_first(self, operation: str, options: Options, **fields: Any) -> Sequence[Array]:
        """Run a step whose outputs only become options of the next step, with no derivatives."""
        raise NotImplementedError

    def with_derivatives_of(self, value: Array, close_value: Array) -> Array:
        """Return the bits of `value`, with the derivatives of `close_value` if there are any."""
        return value

    def holds_floats(self, name: str, array: Array) -> bool:
        """Return whether the argument called `name` is an array of floats."""
        raise NotImplementedError

    def check_labels_of_groups(self, options: Options, labels: Any) -> None:
        """Refuse pandas or xarray operands whose labels along the axis differ from `labels`."""

    def value(self, name: str, value: Any, *, draws: bool = False) -> Array | float:
        """Check one option, and return it as a call's dict of options holds it."""
        return checked_value(name, value, draws=draws)

    def options(self, **given: Any) -> Options:
        """Check the options, and return those that are in use."""
        options = {}
        for name, value in given.items():
            if value is None and name not in NEVER_NONE:
                continue
            off = OPTIONS[name].off
            # The usual ways to write "off" skip the check. Others, such as `np.float32(0)`, are
            # recognised after it.
            if value is off or (type(value) is float and value == off):
                continue
            value = self.value(name, value)
            if off is None or not (isinstance(value, (bool, float)) and value == off):
                options[name] = value
        return options

    def logit_options(
        self,
        scale: Any = None,
        softcap: Any = None,
        bias: Any = None,
        where: Any = None,
        causal: bool = False,
        temperature: Any = None,
        sinks: Any = None,
        batch_invariant: bool = False,
    ) -> Options:
        """As `options`, for the options that most functions take. It is quick if none is given."""
        no_flags = causal is batch_invariant is False
        if scale is softcap is bias is where is temperature is sinks is None and no_flags:
            return {}
        return self.options(
            scale=scale,
            softcap=softcap,
            bias=bias,
            where=where,
            causal=causal,
            temperature=temperature,
            sinks=sinks,
            batch_invariant=batch_invariant,
        )

    def check_one_axis(self) -> None:
        axis = self.axis
        if axis is None or isinstance(axis, (tuple, list)):  # PyTorch 2.9 cannot trace `A | B`.
            raise TypeError(f"{self.axis_name} must be one integer; got {axis!r}")

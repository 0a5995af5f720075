"""Every option of the table, with every function that has derivatives, in PyTorch and in JAX.

The cases come from the signatures and the table, so a new option or function is checked without
being listed here. Values are compared with the main functions', and derivatives with finite
differences of those.
"""

import inspect
import os
from importlib import import_module

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._autodiff.calls import Call
from numba_softmax._autodiff.records import RECORDS, derivatives_of
from numba_softmax._options.table import COUNTS, OPTIONS
from numba_softmax._runtime.dispatch import call

from ..targets import needs_gpu
from ..tiers import case

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
nt, nj = import_module("numba_softmax.torch"), import_module("numba_softmax.jax")

SHAPE = ROWS, LENGTH = 3, 6
OFFSETS = [0, 2, 2, LENGTH]
FUNCTIONS = [name for name in nj.__all__ if name != "sample"]
STEP = 1e-5


def value_for(name, function):
    """Make up a value from the option's row of the table. It is never the one that is off."""
    row = OPTIONS[name]
    numbers = np.random.default_rng(list(name.encode())).uniform(0.3, 0.9, SHAPE)
    if row.shape == "flag" or name in ("log", "renormalize"):
        return True
    if row.shape == "number":
        return {"ignore_index": 1}.get(name, 3) if row.accepts is COUNTS else float(numbers[0, 0])
    if row.shape == "offsets":
        return np.array(OFFSETS)
    if row.accepts.dtypes == ("bool",):
        return np.arange(ROWS * LENGTH).reshape(SHAPE) % 5 != 3
    if row.shape == "rows":
        return np.array([0, 1, LENGTH - 2])
    if row.shape == "per row":
        return numbers[:, : len(OFFSETS) - 1 if function.startswith("segment") else 1]
    return numbers[0] if row.shape == "classes" else numbers


def options_of(function, *, required):
    parameters = inspect.signature(getattr(nj, function)).parameters.values()
    names = [p.name for p in parameters if (p.default is p.empty) == required]
    return [name for name in names if name in OPTIONS]


def cases():
    for function in FUNCTIONS:
        options = options_of(function, required=False)
        for names in dict.fromkeys([(), *((name,) for name in options), tuple(options)]):
            is_quick = (function, names) in (("softmax", ("scale",)), ("segment_softmax", ()))
            label = names[0] if len(names) == 1 else "all" if names else "none"
            yield case(function, names, quick=is_quick, id=f"{function}-{label}")


class Torch:
    module, axis = nt, "dim"

    def __init__(self, device):
        self.device = "cuda" if device == "gpu" else device

    def array(self, value):
        return torch.tensor(value, device=self.device)

    def numpy(self, array):
        return array.detach().cpu().numpy()

    def gradients(self, function, arrays):
        leaves = [each.clone().requires_grad_() for each in arrays]
        return torch.autograd.grad(function(*leaves), leaves, materialize_grads=True)

    def composed_gradients(self, function, arrays):
        return torch.func.grad(function, tuple(range(len(arrays))))(*arrays)

    def jvp(self, function, arrays, tangents):
        return torch.func.jvp(function, tuple(arrays), tuple(tangents))[1]


class Jax:
    module, axis = nj, "axis"

    def __init__(self, device):
        self.device = jax.devices(device)[0]

    def array(self, value):
        return jax.device_put(value, self.device)

    numpy = staticmethod(np.asarray)

    def gradients(self, function, arrays):
        return jax.jit(jax.grad(function, range(len(arrays))))(*arrays)

    composed_gradients = gradients

    def jvp(self, function, arrays, tangents):
        return jax.jit(lambda *both: jax.jvp(function, *both)[1])(tuple(arrays), tuple(tangents))


def score(function, module, axis, operands, to_array):
    """Return one number that depends on every finite result, each in its own way."""
    first = ["x", *options_of(function, required=True)]
    keywords = {name: value for name, value in operands.items() if name not in first}
    result = getattr(module, function)(*map(operands.get, first), **{axis: -1}, **keywords)
    result = result[0] if isinstance(result, tuple) else result
    weights = np.cos(np.arange(int(np.prod(result.shape)))).reshape(result.shape)
    xp = {ns: np, nt: torch, nj: jax.numpy}[module]
    return (xp.where(xp.isfinite(result), result, 0) * to_array(weights)).sum()


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=needs_gpu)])
@pytest.mark.parametrize("kind", [Torch, Jax])
@pytest.mark.parametrize(("function", "names"), list(cases()))
@jax.enable_x64(True)
def test_values_and_derivatives(function, names, kind, device):
    library = kind(device)
    generator = np.random.default_rng(0)
    given = {"x": generator.normal(size=SHAPE)}
    given |= {
        name: value_for(name, function) for name in (*options_of(function, required=True), *names)
    }
    moving = ["x", *(name for name in [*given][1:] if OPTIONS[name].has_gradient)]
    directions = [generator.normal(size=given[name].shape) for name in moving]
    constants = {k: library.array(v) if isinstance(v, np.ndarray) else v for k, v in given.items()}

    def expected(**changes):
        return score(function, ns, "axis", given | changes, np.asarray)

    def ours(wanted):
        def of(*arrays):
            operands = constants | dict(zip(wanted, arrays, strict=True))
            return score(function, library.module, library.axis, operands, library.array)

        return of

    def slope(f, name, direction):
        ahead, behind = (f(**{name: given[name] + s * direction}) for s in (STEP, -STEP))
        return (ahead - behind) / (2 * STEP)

    def assert_close(got, wanted):
        np.testing.assert_allclose(library.numpy(got), wanted, rtol=1e-6, atol=1e-7)

    arrays = [constants[name] for name in moving]
    tangents = [library.array(direction) for direction in directions]
    slopes = [slope(expected, *pair) for pair in zip(moving, directions, strict=True)]
    assert_close(ours(moving)(*arrays), expected())
    # One at a time, since a composed gradient in any operand would take all off the kernels.
    for name, array, tangent, wanted in zip(moving, arrays, tangents, slopes, strict=True):
        assert_close((library.gradients(ours([name]), [array])[0] * tangent).sum(), wanted)
    assert_close(library.jvp(ours(moving), arrays, tangents), sum(slopes))
    if len(names) == 1:  # Second derivatives are tried with no option, and with all at once.
        return

    def along_directions(*arrays):
        gradients = library.composed_gradients(ours(moving), arrays)
        return sum((g * t).sum() for g, t in zip(gradients, tangents, strict=True))

    assert_close(along_directions(*arrays), sum(slopes))
    ahead, behind = (
        along_directions(*(a + s * t for a, t in zip(arrays, tangents, strict=True)))
        for s in (STEP, -STEP)
    )
    curvature = library.numpy(ahead - behind) / (2 * STEP)
    assert_close(library.jvp(along_directions, arrays, tangents), curvature)


@pytest.mark.exhaustive
def test_every_option_of_a_signature_has_an_effect():
    """So none is taken and then dropped, which the comparison of libraries would not notice."""
    x = np.random.default_rng(0).normal(size=SHAPE)
    for name in set(options_of("softmax", required=False)) - {"batch_invariant"}:
        assert not np.allclose(
            ns.softmax(x, **{name: value_for(name, "softmax")}), ns.softmax(x)
        ), name


def test_the_libraries_take_the_same_options():
    only_of_arrays = {"alpha", "beta", "top_k", "top_p", "min_p", "first_class", "targets"}
    for function in nj.__all__:
        main, *others = (
            set(inspect.signature(getattr(module, function)).parameters) & set(OPTIONS)
            for module in (ns, nt, nj)
        )
        assert all(main ^ other <= only_of_arrays for other in others), function


def test_jax_has_the_main_functions_signatures():
    only_of_arrays = {"out", "kernel", "device", "stream"}
    for function in nj.__all__:
        main, ours = (inspect.signature(getattr(m, function)).parameters for m in (ns, nj))
        assert all(main[name].default == each.default for name, each in ours.items())
        assert set(main) - set(ours) <= only_of_arrays | {
            "alpha",
            "beta",
            "top_k",
            "top_p",
            "min_p",
        }


def test_an_unknown_option_and_a_missing_record_are_errors():
    with pytest.raises(ValueError, match="no option named 'gian'"):
        call("softmax", (np.zeros(3), None), -1, {"gian": 3.0})
    assert "sum" not in RECORDS
    with pytest.raises(TypeError, match="'sum' has no derivatives"):
        derivatives_of(Call("sum", -1))

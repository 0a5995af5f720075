"""Infinite slopes, huge losses and empty batches under the transforms of PyTorch and JAX."""

import numpy as np
import pytest

import numba_softmax as ns

from ..targets import needs_gpu
from ..tiers import case
from .test_derivatives import SHAPE, Jax, Torch, jax, nj, options_of, torch, value_for

INF = np.inf
LOWEST = np.finfo(np.float32).min


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(params=[Torch, Jax])
def library(request, device):
    return request.param(device)


def vmap_of(library):
    return torch.vmap if isinstance(library, Torch) else jax.vmap


def float32(library, *rows):
    return [library.array(np.float32([row])) for row in rows]


@pytest.mark.parametrize(
    ("function", "x", "second"),
    [
        case("cross_entropy", [-INF, 0, 1], [0, 0.25, 0.75], quick=True),
        case("cross_entropy", [-INF, 0, 1], [0.5, 0.25, 0.25], quick=False),
        case("cross_entropy", [np.nan, 0, 1], [0, 0.25, 0.75], quick=False),
        case("kl_divergence", [0, 0, 1], [-INF, 0, 1], quick=False),
        case("js_divergence", [-INF, -INF, -INF], [-INF, 0, 1], quick=False),
    ],
)
def test_tangents_of_0_give_0(library, function, x, second):
    arrays, zeros = float32(library, x, second), float32(library, [0] * 3, [0] * 3)
    assert library.numpy(library.jvp(getattr(library.module, function), arrays, zeros)) == 0


def test_an_infinite_slope_counts_only_if_its_probability_moves(library):
    arrays = float32(library, [-INF, 0, 1], [0, 0.25, 0.75])
    for direction, expected in (([0, 1, -1], 1), ([1, 0, -1], INF)):
        tangents = float32(library, [0] * 3, direction)
        tangent = library.jvp(library.module.cross_entropy, arrays, tangents)
        np.testing.assert_allclose(library.numpy(tangent), expected, rtol=2e-5)


@pytest.mark.exhaustive
def test_a_weight_of_0_that_would_have_an_infinite_slope(library):
    def function(x, b):
        return library.module.logsumexp(x, -1, b=b)

    arrays, tangents = float32(library, [0, 200], [1, 0]), float32(library, [1, 1], [0, 0])
    assert library.numpy(library.jvp(function, arrays, tangents)) == 1


@pytest.mark.exhaustive
def test_the_tangent_of_a_row_whose_target_is_a_number(library):
    x, direction = library.array(np.float32([0, 0])), library.array(np.float32([1, 3]))
    tangent = library.jvp(lambda x: library.module.cross_entropy(x, 0), [x], [direction])
    np.testing.assert_allclose(library.numpy(tangent), 1, rtol=2e-5)


@pytest.mark.exhaustive
def test_jax_gives_a_padding_row_second_derivatives_of_0():
    x = np.float32([[0.5, 2, -1], [np.nan] * 3])
    for inner in (jax.jacrev, jax.jacfwd):
        hessian = jax.jit(jax.jacrev(inner(lambda x: nj.entropy(x)[0])))
        np.testing.assert_array_equal(hessian(x), hessian(np.nan_to_num(x)))


@pytest.mark.exhaustive
def test_a_mean_of_losses_whose_sum_overflows(library):
    def loss(x):
        return library.module.cross_entropy(x, targets, label_smoothing=0.2)

    targets = library.array(np.zeros(20, np.int32))
    x = library.array(np.tile(np.float32([0, LOWEST, LOWEST, LOWEST]), (2, 20, 1)))
    np.testing.assert_allclose(library.numpy(vmap_of(library)(loss)(x)), -0.15 * LOWEST, rtol=2e-5)


@pytest.mark.parametrize("function", nj.__all__)
@pytest.mark.parametrize("is_x_batched", [True, False])
def test_vmap_over_an_empty_batch(library, function, is_x_batched):
    """Every array among the options has the batch's axis."""
    positional = ["x", *options_of(function, required=True)]
    names = [*positional[1:], *options_of(function, required=False)]
    names = [name for name in names if name not in ("top_k", "batch_invariant")]
    given = {name: value_for(name, function) for name in names} | {"x": np.zeros(SHAPE)}
    if function == "sample":
        given["uniform"] = np.zeros(SHAPE[0])
    arrays = {name: each for name, each in given.items() if isinstance(each, np.ndarray)}
    batch = {name: library.array(each[None][:0]) for name, each in arrays.items()}
    constants = given | ({} if is_x_batched else {"x": batch.pop("x").sum(0)})

    def of_member(member):
        operands = constants | member
        first = [operands.pop(name) for name in positional]
        result = getattr(library.module, function)(*first, **{library.axis: -1}, **operands)
        return result[0] if isinstance(result, tuple) else result

    shape = {"cross_entropy": (), "softmax_top_k": (3, 3), "segment_logsumexp": (3, 3)}.get(
        function, SHAPE if function.endswith("softmax") else SHAPE[:1]
    )
    assert vmap_of(library)(of_member)(batch).shape == (0, *shape)


@pytest.mark.exhaustive
def test_a_gradient_through_an_empty_batch_of_groups(library):
    def total(x):
        def of_member(x, offsets, order):
            return library.module.segment_softmax(x, type(groups)(offsets, order))

        return vmap_of(library)(of_member)(x, *empty).sum()

    groups = ns.groups_of([1, 0, 1])
    empty = [library.array(each[None][:0]) for each in groups]
    (gradient,) = library.gradients(total, [library.array(np.zeros((0, 3), np.float32))])
    assert gradient.shape == (0, 3)

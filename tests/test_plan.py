"""Plans are pure, so those of any GPU can be checked here."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numba_softmax import KERNELS, _arguments, _forms, _options
from numba_softmax._layout import dense_form
from numba_softmax._operations import OPERATIONS
from numba_softmax._plan import Gpu, plan_for
from numba_softmax._types import FLOATS, SIZES

TURING = Gpu("T4", (7, 5), processors=40, shared_bytes=64 * 1024, cluster=1)
AMPERE = Gpu("A100", (8, 0), processors=108, shared_bytes=163 * 1024, cluster=1)
HOPPER = Gpu("H100", (9, 0), processors=132, shared_bytes=227 * 1024, cluster=16)
BLACKWELL = Gpu("B200", (10, 0), processors=148, shared_bytes=227 * 1024, cluster=16)
DESKTOP = Gpu("RTX 5090", (12, 0), processors=170, shared_bytes=99 * 1024, cluster=8)


def plan(
    shape,
    axis=-1,
    dtype="float32",
    operation="softmax",
    kernel=None,
    gpu=HOPPER,
    options=None,
    reports=(),
    **changes,
):
    """Return a plan. Of the `options`, those that are arrays are given as their forms."""
    fusion, arrays, _ = _options.split(options or {}, reports)
    request = _arguments.request(operation, axis, None, kernel, None, fusion=fusion)
    inputs = [dense_form(shape, dtype)._replace(**changes)] * len(OPERATIONS[operation].inputs)
    return plan_for(
        _forms.layout(request, _forms.operands(request, (*inputs, None, *arrays))), gpu, kernel
    )


@pytest.mark.parametrize(
    ("shape", "axis", "kernel"),
    [
        ((99999, 10), -1, "warp"),
        ((9999, 1000), -1, "warp"),
        ((9999, 8000), -1, "block"),
        ((999, 50257), -1, "cluster"),
        ((999, 2**23), -1, "online"),
        ((1, 2**24), -1, "cooperative"),
        ((8, 21, 64, 64), 1, "strided"),
    ],
)
def test_the_choice_of_kernel(shape, axis, kernel):
    chosen = plan(shape, axis)
    assert chosen.kernel == kernel
    assert f"of {shape[axis]} float32" in repr(chosen)


sizes = st.integers(0, 26).flatmap(
    lambda bits: st.integers(2**bits // 2 + 1, 2**bits) | st.just(2**bits)
)


@settings(max_examples=1500)
@given(
    shape=st.tuples(sizes, sizes, st.just(1) | sizes).filter(
        lambda shape: shape[0] * shape[1] * shape[2] < 2**35
    ),
    dtype=st.sampled_from([*FLOATS, "int8"]),
    operation=st.sampled_from(list(OPERATIONS)),
    kernel=st.sampled_from([None, None, *KERNELS]),
    gpu=st.sampled_from([TURING, AMPERE, HOPPER, DESKTOP]),
    skip=st.integers(0, 1),
    bias=st.sampled_from([None, None, *FLOATS[1:]]),
)
def test_every_shape_gets_a_plan_within_the_gpus_limits(
    shape, dtype, operation, kernel, gpu, skip, bias
):
    refusal, options = None, {}
    if bias:
        options = {
            "bias": dense_form(shape[1:], bias),
            OPERATIONS[operation].weighted_by or "scale": 0.5,
        }
    try:
        chosen = plan(shape, 1, dtype, operation, kernel, gpu, options, phase=skip * SIZES[dtype])
    except ValueError as error:
        refusal = str(error)
    if refusal:
        assert kernel in ("warp", "block", "cluster") or shape[0] * shape[2] >= 2**31
        assert refusal.startswith(f'kernel="{kernel}"')
        return
    assert chosen.kernel == (kernel or chosen.kernel)
    for launch in chosen.launches:
        assert 0 < launch.grid[0] < 2**31
        assert 0 < launch.grid[1] < 2**16


def test_a_kernel_that_cannot_serve_names_its_limit():
    with pytest.raises(ValueError, match="at most 1024 elements"):
        plan((2, 1025), kernel="warp")
    with pytest.raises(ValueError, match="at most 32768 elements"):
        plan((2, 32769), kernel="block")
    with pytest.raises(ValueError, match=r"need compute capability 9\.0; this GPU has 8\.0"):
        plan((2, 50257), kernel="cluster", gpu=AMPERE)


@pytest.mark.parametrize("rows", [1, 512, 50000])
@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_a_decoding_loop_compiles_few_kernels(rows, dtype):
    variants = {plan((rows, length), dtype=dtype).launches[0].variant for length in range(1, 4097)}
    assert len(variants) <= 32


@pytest.mark.parametrize(
    "changes",
    [{}, {"phase": 4}, {"strides": (4 * 50304, 4)}, {"strides": (4 * 7 * 50257, 4)}],
    ids=["odd", "misaligned", "cut from padded rows", "last of seven steps"],
)
def test_odd_rows_keep_full_width_accesses(changes):
    variant = plan((99, 50257), **changes).launches[0].variant
    assert variant.width == 4
    assert "scalar" not in variant.modes


def test_dimensions_merge_in_any_order():
    fortran = plan((128, 5, 7), axis=0, strides=(4, 512, 2560))
    assert fortran == plan((35, 128))

"""Plans are pure, so those of any GPU can be checked here."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_softmax as ns
from numba_softmax import KERNELS
from numba_softmax._operations.fused import FusedOperation
from numba_softmax._operations.registry import OPERATIONS
from numba_softmax._plan import plan_for
from numba_softmax._problem.layout import dense_spec
from numba_softmax._support.dtypes import FLOATS, SIZES

from ..operations.examples import MOMENTS, TOP_TWO
from ..plans import AMPERE, DESKTOP, HOPPER, TURING, layout, plan
from ..tiers import exhaustive


@pytest.mark.parametrize(
    ("shape", "axis", "kernel"),
    [
        ((99999, 10), -1, "warp"),
        ((9999, 200), -1, "warp"),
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


REDUCING = [name for name in OPERATIONS if not FusedOperation(name).selects]
sizes = st.integers(0, 26).flatmap(
    lambda bits: st.integers(2**bits // 2 + 1, 2**bits) | st.just(2**bits)
)


@pytest.mark.parametrize("examples", [600, exhaustive(3000)])
def test_every_shape_gets_a_plan_that_covers_it_within_the_gpus_limits(examples):
    @settings(max_examples=examples)
    @given(
        shape=st.tuples(sizes, sizes, st.just(1) | sizes).filter(
            lambda shape: shape[0] * shape[1] * shape[2] < 2**35
        ),
        dtype=st.sampled_from([*FLOATS, "int8"]),
        operation=st.sampled_from(sorted({*REDUCING, MOMENTS, TOP_TWO})),
        mode=st.sampled_from(["full", "full", "full", "partial", "merge", "apply"]),
        kernel=st.sampled_from([None, None, *KERNELS]),
        gpu=st.sampled_from([TURING, AMPERE, HOPPER, DESKTOP]),
        skip=st.integers(0, 1),
        bias=st.sampled_from([None, None, *FLOATS[1:]]),
    )
    def check(shape, dtype, operation, mode, kernel, gpu, skip, bias):
        options = {}
        mode = mode if FusedOperation(operation).reduces else "full"
        if bias:
            weights = {"logsumexp": "b", "cross_entropy": "label_smoothing"}.get(operation, "scale")
            options = {"bias": dense_spec(shape[1:], bias), weights: 0.5}
        rows = layout(
            shape, 1, dtype, operation, options, mode=mode, misalignment=skip * SIZES[dtype]
        )
        refusal = None
        try:
            chosen = plan_for(rows, gpu, kernel)
        except ValueError as error:
            refusal = str(error)
        if refusal:
            assert kernel in ("warp", "block", "cluster") or shape[0] * shape[2] >= 2**31
            assert refusal.startswith(f'kernel="{kernel}"' if kernel else "the GPU")
            return
        assert chosen.kernel == (kernel or chosen.kernel)
        assert_covers(chosen, rows)
        for launch in chosen.launches:
            assert_within_limits(launch, gpu)

    check()


def test_the_step_that_only_reads_targets_gets_a_thread_for_each_row():
    rows = layout((32768, 4096, 1), 1, "float32", "at_targets", {})
    (launch,) = plan_for(rows, HOPPER).launches
    assert launch.grid[0] * launch.block_size == 32768


@pytest.mark.parametrize("gpu", ["H100", "RTX 5090"])
@pytest.mark.parametrize("classes", [32000, 50257, 128256])
def test_a_loss_with_its_gradient_stages_a_whole_vocabulary(gpu, classes):
    x, function = np.empty((512, classes), np.float16), ns.cross_entropy_and_gradient
    options = {"targets": np.zeros(512, int), "reduction": "none"}
    assert ns.explain(x, function=function, gpu=gpu, **options)._launch.config.storage == "shared"


def assert_covers(chosen, rows):
    """The grid has a group for every row, and a group has room for every element."""
    config, (blocks, parts), block_size, *_ = chosen.launches[0]
    params = chosen.params
    if config.fold:
        fold = params.fold
        assert blocks * fold.waves >= fold.strips
        assert fold.strips * fold.strip_width >= rows.rows
        assert fold.parts * fold.part_length >= rows.length
        assert parts == fold.parts or config.which_launch == "second"
        assert params.fragments * config.vectors * fold.lap_length >= fold.part_length
        assert block_size >= fold.threads
        assert fold.threads * config.vector_size >= fold.lap_length * fold.strip_width
        assert params.fragments == 1 or config.storage != "registers"
        return
    threads_per_row = config.lanes_per_row
    if config.scope != "warp":
        threads_per_row = block_size // config.threads_across
    rows_per_block = block_size // threads_per_row * config.columns_per_thread
    assert blocks * (params.tile_rows or rows_per_block) >= params.rows >= rows.rows
    assert params.parts * params.part_length >= rows.length
    assert parts == params.parts or config.which_launch == "second"
    in_body = params.fragments * threads_per_row * config.body_size
    assert in_body + config.head_tail_size * config.lanes_per_row >= params.part_length
    if config.operation.goes_over_rows:  # Otherwise it holds only the target.
        assert params.fragments == 1 or config.storage not in ("registers", "tile")


def assert_within_limits(launch, gpu):
    """The limits are spelled out here, from the CUDA programming guide."""
    config, (blocks, parts), block_size, shared_bytes, pdl = launch
    assert 0 < blocks < 2**31
    assert 0 < parts < 2**16
    assert block_size in range(32, 1025, 32)
    assert config.registers <= 255
    assert -(-block_size // 128) * 32 * config.registers <= 16384  # For each of 4 schedulers.
    assert shared_bytes <= gpu.shared_bytes
    assert config.scope != "cluster" or parts <= gpu.max_cluster_size
    assert not pdl or gpu.capability >= (9, 0)
    if launch.config.is_cooperative:
        blocks_per_sm = -(-blocks * parts // gpu.sm_count)
        threads_per_sm = {(7, 5): 1024, (12, 0): 1536}.get(gpu.capability, 2048)
        assert blocks_per_sm * block_size <= min(threads_per_sm, 65536 // config.registers)
        assert blocks_per_sm * (shared_bytes + 1024) <= gpu.shared_bytes + 1024


@pytest.mark.parametrize("shape", [(1, 2**21, 1), (2, 35136, 272)])
def test_no_cooperative_launch_once_the_driver_has_refused_one(shape):
    assert plan(shape, 1).launches[0].config.is_cooperative
    without = HOPPER._replace(has_cooperative_launch=False)
    assert not any(launch.config.is_cooperative for launch in plan(shape, 1, gpu=without).launches)


def test_a_plan_in_waves_says_so_and_its_alternatives_can_be_told_apart():
    plans = ns.explain(np.empty((24, 100000, 21), np.float32), 1, gpu="H100").alternatives()
    in_waves = [each for each in plans if each._answer.plan.tiling.waves > 1]
    assert all(" waves;" in each.reason for each in in_waves)
    assert len({each.summary for each in in_waves}) == len(in_waves) > 1


def test_a_small_array_whose_elements_take_many_registers():
    options = {"label_smoothing": 0.5}
    (launch,) = plan((1, 131072), -1, "int8", "cross_entropy", options).launches[-1:]
    assert_within_limits(launch, HOPPER)


def test_a_kernel_that_cannot_serve_names_its_limit():
    with pytest.raises(ValueError, match="at most 1024 elements"):
        plan((2, 1025), kernel="warp")
    with pytest.raises(ValueError, match="at most 32768 elements"):
        plan((2, 32769), kernel="block")
    with pytest.raises(ValueError, match=r"need compute capability 9\.0; this GPU has 8\.0"):
        plan((2, 50257), kernel="cluster", gpu=AMPERE)


@pytest.mark.parametrize("rows", [1, exhaustive(32), 512, exhaustive(50000)])
@pytest.mark.parametrize("dtype", FLOATS[1:])
@pytest.mark.exhaustive
def test_a_decoding_loop_compiles_few_kernels(rows, dtype):
    configs = {plan((rows, length), dtype=dtype).launches[0].config for length in range(1, 4097)}
    assert len(configs) <= (10 if rows <= 1024 else 32)


@pytest.mark.parametrize("operation", ["softmax", "logsumexp", "softmax_backward"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_few_short_rows_share_one_kernel_at_any_length_and_address(operation, dtype):
    configs = {
        plan((rows, length), -1, dtype, operation, misalignment=skip * SIZES[dtype])
        .launches[0]
        .config
        for rows in (1, 1024)
        for length in (1, 2, 7, 8, 64, 127, 128)
        for skip in (0, 1)
    }
    assert len(configs) == 1


def test_many_short_rows_and_a_forced_kernel_get_the_tuned_tiling():
    for chosen in (plan((2000, 10)), plan((2, 10), kernel="warp")):
        assert chosen.launches[0].config.lanes_per_row <= 4


@pytest.mark.parametrize(
    "changes",
    [{}, {"misalignment": 4}, {"strides": (4 * 50304, 4)}, {"strides": (4 * 7 * 50257, 4)}],
    ids=["odd", "misaligned", "cut from padded rows", "last of seven steps"],
)
def test_odd_rows_keep_full_width_accesses(changes):
    config = plan((99, 50257), **changes).launches[0].config
    assert config.vector_size == 4
    assert "scalar" not in config.accesses


def test_rows_that_share_a_permuted_bias_run_together():
    bias = dense_spec((12, 512, 512), "float32", like=(1, 12 * 512, 12))
    chosen = plan((16, 12, 512, 512), options={"bias": bias})
    assert chosen.params.kept.shape == (16, 12, 512)  # The batch, the heads, and then the queries.
    assert chosen.launches[0].config.vector_size == 1


def test_attention_of_changing_sizes_compiles_few_kernels():
    def configs(batch, n):
        forward = {"scale": 0.1, "causal": True, "where": dense_spec((batch, 1, 1, n), "bool")}
        for name, options in (("softmax", forward), ("softmax_backward", {"scale": 0.1})):
            yield plan((batch, 12, n, n), -1, "bfloat16", name, options).launches[0].config

    sizes = [(batch, n) for batch in (1, 2, 12) for n in range(8, 1025)]
    assert len({config for size in sizes for config in configs(*size)}) <= 18


@pytest.mark.parametrize(("heads", "rank"), [(2, 3), (64, 2)])
def test_only_a_small_batch_of_one_pays_for_sharing_its_kernel(heads, rank):
    options = {"causal": True, "where": dense_spec((1, 1, 1, 1024), "bool")}
    assert plan((1, heads, 1024, 1024), options=options).launches[0].config.kept_rank == rank


def test_top_p_keeps_only_a_few_long_rows_in_registers():
    def kernel(rows, **options):
        return plan((rows, 151936), -1, "bfloat16", "threshold", {"top_p": 0.5, **options}).kernel

    assert kernel(1) == "cluster"
    assert kernel(256) == kernel(1, top_k=50.0) == kernel(1, batch_invariant=True) == "selection"


def test_dimensions_merge_in_any_order():
    fortran = plan((128, 5, 7), axis=0, strides=(4, 512, 2560))
    assert fortran == plan((35, 128))


@settings(max_examples=200)
@given(
    length=sizes,
    rows=st.integers(2, 5000),
    dtype=st.sampled_from(FLOATS),
    operation=st.sampled_from(["softmax", "logsumexp", "entropy"]),
    gpu=st.sampled_from([TURING, AMPERE, HOPPER, DESKTOP]),
    skip=st.integers(0, 3),
)
def test_a_batch_invariant_plan_depends_on_the_length_alone(
    length, rows, dtype, operation, gpu, skip
):
    def order_of_sums(rows):
        chosen = plan_for(rows, gpu)
        (launch,) = chosen.launches
        assert_covers(chosen, rows)
        assert_within_limits(launch, gpu)
        config = launch.config
        threads = config.lanes_per_row if config.scope == "warp" else launch.block_size
        assert config.head_tail_size == 0
        return (
            config.storage,
            config.vector_size,
            config.vectors,
            threads,
            chosen.params.part_length,
        )

    options = {"batch_invariant": True}
    alone = layout((1, length), -1, "float64" if dtype == "float64" else "float32", options=options)
    batch = layout(
        (rows, length), -1, dtype, operation, options, misalignment=skip * SIZES[dtype] % 16
    )
    assert order_of_sums(batch) == order_of_sums(alone)


@settings(max_examples=200)
@given(
    shape=st.tuples(st.integers(1, 5000), sizes, st.sampled_from([1, 3])),
    dtype=st.sampled_from([*FLOATS, "int8"]),
    operation=st.sampled_from(["threshold", "sample", "softmax_top_k"]),
    gpu=st.sampled_from([TURING, AMPERE, HOPPER, DESKTOP]),
)
def test_every_row_can_be_selected_from_on_every_gpu(shape, dtype, operation, gpu):
    picks = operation == "softmax_top_k"
    options = ({"k": 1.0}, ("picked_indices",)) if picks else ({"top_p": 0.5}, ())
    rows = layout(shape, 1, dtype, operation, *options)
    chosen = plan_for(rows, gpu)
    if chosen.kernel == "selection":
        assert chosen.params.parts * chosen.params.part_length >= rows.length
    else:
        assert_covers(chosen, rows)
    for launch in chosen.launches:
        assert_within_limits(launch, gpu)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_short_columns_in_pairs_arrive_in_tiles(dtype):
    """Without a tile, each lane of a load would touch a cache line of its own."""
    for length in range(9, 65, 5):
        assert plan((10**6, length, 2), 1, dtype).tiling.storage == "tile", length


def test_a_tile_is_not_chosen_where_shared_memory_cannot_hold_it():
    chosen = plan((9999, 3, 1365), 1, "float64", "softmax_backward", gpu=TURING)
    assert chosen.launches[0].shared_bytes <= TURING.shared_bytes


@pytest.mark.parametrize("length", [4, 13, 16, 48])
def test_short_rows_that_are_widened_to_float64_share_a_warp(length):
    for dtype, options in (("int8", {}), ("float32", {"dtype": "float64"})):
        x = ns.placeholder((2**22, length), dtype)
        config = ns.explain(x, gpu="A100", function=ns.logsumexp, **options)._launch.config
        assert (config.scope, config.lanes_per_row <= 8) == ("warp", True)


def test_a_forced_kernel_is_refused_and_not_replaced():
    with pytest.raises(ValueError, match='kernel="warp" cannot serve'):
        plan((2**35, 256), kernel="warp")

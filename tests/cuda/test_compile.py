"""The kernels compile for each generation of GPU, to the instructions that they are meant to."""

import importlib
import inspect
import re
from collections import Counter

import numpy as np
import pytest

from numba_softmax._losses.divergences import NORMALISERS
from numba_softmax._problem.layout import dense_spec

from ..operations.examples import MOMENTS, TOP_TWO
from ..plans import AMPERE, BLACKWELL, HOPPER, TURING, plan
from ..targets import SIMULATED
from ..tiers import case, exhaustive
from .reductions import REDUCTIONS, reduction_kernel

pytestmark = pytest.mark.skipif(SIMULATED, reason="the simulator's process cannot compile")
pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")
compiler = None if SIMULATED else importlib.import_module("numba_softmax._cuda.compile")
lean = None if SIMULATED else importlib.import_module("numba_softmax._cuda.arch.ptx.lean")
ladder = importlib.import_module("numba_softmax.ladder")


def ptx_of(config):
    """Return a kernel's PTX, which must wait for the previous kernel before it touches memory."""
    ptx = compiler.to_ptx(config)
    first = re.search(r"griddepcontrol\.wait|(ld|st|cp|prefetch)\S*\.global", ptx)[0]
    assert (first == "griddepcontrol.wait") == (config.capability >= (9, 0))
    assert "launch_dependents" not in ptx  # The next kernel must not start before this has ended.
    return ptx


GPUS = (HOPPER, TURING, BLACKWELL, AMPERE)
CALLS = {
    "warp": {"shape": (99999, 197), "dtype": "float16"},
    "tile": {"shape": (9999999, 7), "dtype": "float16"},
    "long": {"shape": (999, 50257), "dtype": "bfloat16"},
    "block": {"shape": (9999, 4096), "dtype": "bfloat16", "operation": "log_softmax"},
    "strided": {"shape": (64, 1024, 2048), "axis": 1},
    "cooperative": {"shape": (1, 2**24)},
    "shifted": {"shape": (999, 50257), "misalignment": 4, "operation": "softmax_backward"},
    "online": {"shape": (999, 2**17), "operation": "logsumexp"},
    "two launches": {"shape": (3, 2**26)},
    "attention": {
        "shape": (32, 2048, 2048),
        "dtype": "bfloat16",
        "options": {
            "softcap": 30.0,
            "where": dense_spec((2048,), "bool"),
            "causal": True,
            "sinks": dense_spec((32, 1, 1), "float32"),
        },
    },
}
FLOAT64 = r"(add|sub|mul|fma|div|max|setp)[.a-z]*\.f64"


@pytest.mark.parametrize(
    ("call", "gpu"),
    [
        case(call, gpu, quick=gpu == GPUS[n % 4], id=f"{name}-{gpu.name}")
        for n, (name, call) in enumerate(CALLS.items())
        for gpu in GPUS
    ],
)
def test_wide_accesses_registers_only_and_no_float64(gpu, call):
    launches = plan(**call, gpu=gpu).launches
    assert call is not CALLS["two launches"] or len(launches) == 2
    for config, *_ in launches:
        ptx = ptx_of(config)
        assert re.search(r"ld\.global[.:\w]*\.v4|cp\.async", ptx)
        stores = config.which_launch != "first" and not config.operation.is_read_only
        assert bool(re.search(r"st\.global[.a-z]*\.v4", ptx)) == stores
        assert ".local" not in ptx
        assert not re.search(FLOAT64, ptx)
        assert compiler.assemble(ptx, config).startswith(b"\x7fELF")


@pytest.mark.parametrize("shape", [(9999, 1024), exhaustive((999, 4096)), exhaustive((99, 2**17))])
def test_one_exponential_for_each_element_and_it_has_base_e(shape):
    config = plan(shape).launches[0].config
    ptx = ptx_of(config)
    exponents = re.findall(r"ex2\.approx\.ftz\.f32 \S+, (\S+);", ptx)
    elements = config.fragment_shape[-1]
    assert elements < len(exponents) <= elements + 4  # One for each rescaling of a sum.
    log2_e = f"0f{np.float32(np.log2(np.e)).view(np.uint32):08X}"
    products = re.findall(rf"mul\.(?:rn\.)?f32\s+(\S+), \S+, {log2_e};", ptx)
    assert set(exponents) <= set(products)


@pytest.mark.parametrize("dtype", ["float64", exhaustive("int8")])
def test_float64_stays_in_registers(dtype):
    ptx = ptx_of(plan((999, 4096), dtype=dtype).launches[0].config)
    assert "fma.rn.f64" in ptx
    assert ".local" not in ptx


VOCABULARY = (999, 50257)
LIKE_X = dense_spec(VOCABULARY, "bfloat16")
TARGETS = {"targets": dense_spec(VOCABULARY[:1], "int64"), "ignore_index": -100.0}


def per_row(*names):
    return dict.fromkeys(names, dense_spec((VOCABULARY[0], 1), "float32"))


OF_PAIR = {"y": LIKE_X, **per_row(*NORMALISERS), "x_share": 0.5, "y_share": 0.5}
TRAINING = {  # Each operation's options and row outputs.
    "cross_entropy": (TARGETS | {"z_loss": 0.1}, ("target_weight", "label_sum")),
    "soft_cross_entropy": ({"probabilities": LIKE_X, "label_smoothing": 0.1}, ("label_sum",)),
    "cross_entropy_backward": (TARGETS | per_row("upstream", "label_sum", "target_gradient"), ()),
    "cross_entropy_and_gradient": (
        TARGETS | per_row("logit_at_target", "weight_at_target", "divisor") | {"upstream": 1.0},
        ("loss", "target_weight"),
    ),
    "entropy": ({}, ("log_sum",)),
    "log_prob": (TARGETS, ("entropy", "target_gradient")),
    "log_prob_backward": (
        TARGETS
        | per_row("upstream", "entropy_upstream", "target_gradient")
        | per_row("row_max", "log_sum", "mean_gap"),
        (),
    ),
    "kl_divergence": ({"y": LIKE_X}, NORMALISERS),
    "js_divergence": (OF_PAIR, ("x_part",)),
    "kl_gradient_in_y": (OF_PAIR | per_row("upstream"), ()),
    "js_gradient_in_x": (OF_PAIR | per_row("upstream", "x_part"), ()),
}


@pytest.mark.parametrize("name", [case(name, quick=name == "log_prob") for name in TRAINING])
def test_training_operations_stay_in_registers(name):
    for config, *_ in plan(VOCABULARY, -1, "bfloat16", name, *TRAINING[name]).launches:
        ptx = ptx_of(config)
        assert re.search(r"ld\.global[.:\w]*\.v4|cp\.async", ptx)
        assert ".local" not in ptx
        assert not re.search(r"(add|sub|mul|fma|div|max)[.a-z]*\.f64", ptx)  # Targets are compared.
        assert config.operation.reduces or "mbarrier" not in ptx
        assert compiler.assemble(ptx, config).startswith(b"\x7fELF")


SELECTIONS = {
    "sample": (
        per_row("temperature", "top_p", "min_p") | {"top_k": 9.0, "uniform": 0.5},
        ("log_prob",),
    ),
    "threshold": ({"top_p": 0.9}, ()),
    "softmax_top_k": ({"k": 8.0, "renormalize": 1.0}, ("picked_indices",)),
}


@pytest.mark.parametrize(
    ("name", "shape", "gpu", "kernel"),
    [
        ("softmax_top_k", (999, 128), HOPPER, "warp"),
        exhaustive("softmax_top_k", (9, 128), TURING, "warp"),
        exhaustive("sample", (999, 100), TURING, "warp"),
        exhaustive("threshold", (9, 151936), HOPPER, "cluster"),
        exhaustive("threshold", (9, 5000), AMPERE, "block"),
        exhaustive("sample", (999, 151936), HOPPER, "selection"),
        exhaustive("softmax_top_k", (9, 5001), BLACKWELL, "selection"),
        *(exhaustive(name, (999, 50257), TURING, "selection") for name in SELECTIONS),
    ],
)
def test_selections_keep_their_logits_in_registers(name, shape, gpu, kernel):
    chosen = plan(shape, -1, "bfloat16", name, *SELECTIONS[name], gpu=gpu)
    assert chosen.kernel == kernel
    for config, *_ in chosen.launches:
        ptx = ptx_of(config)
        is_router = name == "softmax_top_k" and kernel == "warp"  # Its picks are in local memory.
        assert ("__local_depot" in ptx) == is_router
        assert compiler.assemble(ptx, config).startswith(b"\x7fELF")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "entropy"])
def test_batch_invariant_kernels_do_the_same_arithmetic_at_any_address(name):
    def arithmetic(**changes):
        options = {"temperature": 0.5, "batch_invariant": True}
        (launch,) = plan(dtype="bfloat16", operation=name, options=options, **changes).launches
        ptx = ptx_of(launch.config)
        assert compiler.assemble(ptx, launch.config).startswith(b"\x7fELF")
        return Counter(re.findall(r"\b(?:add|sub|mul|fma|ex2|rcp|div)[.a-z]*\.f32", ptx))

    assert arithmetic(shape=(1, 151936)) == arithmetic(shape=(999, 151936), misalignment=2)


@pytest.mark.parametrize(
    ("operation", "mode", "shape", "axis"),
    [
        case(operation, mode, shape, axis, quick=(operation, mode, axis) == (MOMENTS, "full", 1))
        for operation in (MOMENTS, TOP_TWO)
        for mode in ("full", "partial", "merge", "apply")
        for shape, axis in (((9, 50000), 1), ((2000, 512), 0))
    ],
)
def test_other_states_stay_in_registers(operation, mode, shape, axis):
    for config, *_ in plan(
        shape, axis, operation=operation, mode=mode, options=_state(operation, mode)
    ).launches:
        ptx = ptx_of(config)
        assert ".local" not in ptx
        assert compiler.assemble(ptx, config).startswith(b"\x7fELF")


def _state(operation, mode):
    size = {MOMENTS: 5, TOP_TWO: 2, "softmax": 2}[operation] if mode == "apply" else 0
    return {f"state_{k}": dense_spec((1, 1), "float64") for k in range(size)}


def test_a_given_state_spares_the_reduction():
    chosen = plan((9999, 4096), mode="apply", options=_state("softmax", "apply"))
    ptx = ptx_of(chosen.launches[0].config)
    assert "shfl" not in ptx
    assert "max.f32" not in ptx


@pytest.mark.parametrize("capability", [(7, 0), (7, 5)])
def test_strips_ask_for_whole_cache_lines_where_the_gpu_can(capability):
    config = plan((4096, 4096), 0, gpu=TURING).launches[0].config
    source = importlib.import_module("numba_softmax._cuda.io.load")._with_cache_hints
    hinted = source(config._replace(capability=capability), "global")
    assert hinted == ("global.L2::128B" if capability >= (7, 5) else "global")


@pytest.mark.parametrize("gpu", [TURING, AMPERE], ids=lambda gpu: gpu.name)
def test_a_whole_warp_finds_its_maximum_by_redux_where_the_gpu_has_it(gpu):
    ptx = ptx_of(plan((9999, 2048), dtype="float64", gpu=gpu).launches[0].config)
    assert ("redux.sync.max" in ptx) == (gpu is AMPERE)
    assert "max.f64" not in ptx  # It would take several instructions.


@pytest.mark.parametrize("scope", [exhaustive("warp"), exhaustive("block"), "cluster"])
def test_repeated_reductions_stay_in_registers(monkeypatch, scope):
    kernel = reduction_kernel(scope, [REDUCTIONS["arg-max"], REDUCTIONS["counts"]])
    monkeypatch.setattr(compiler, "kernel_for", lambda config: kernel)
    config = plan((9, 9)).launches[0].config
    ptx = compiler.to_ptx(config)
    assert ".local" not in ptx
    assert compiler.assemble(ptx, config).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("module", "right", "wrong"),
    [
        ("reduce.warp", "larger(own, other)", "larger(own, othr)"),
        (
            "reduce.warp",
            "cuda.shfl_xor_sync(FULL_MASK, own",
            "cuda.shfl_xor(FULL_MASK, own",
        ),
        ("io.view", "view.first_vector +", "view.first +"),
        exhaustive("io.store", "locate(params, view, fragment, v)", "locate(params, view, v)"),
        exhaustive("kernels.warp", "udivmod(cuda.grid(1),", "udivmod(cuda.grid(1), 0,"),
    ],
)
def test_a_typo_in_device_code_is_traced_to_its_line(monkeypatch, module, right, wrong):
    module = importlib.import_module(f"numba_softmax._cuda.{module}")
    source = inspect.getsource(module)
    line = source[: source.index(right)].count("\n") + 1
    edited = {"__name__": module.__name__, "__package__": module.__package__}
    exec(compile(source.replace(right, wrong), "edited.py", "exec"), edited)
    for user in ("factories", "kernels.warp", "io.load"):
        user = importlib.import_module(f"numba_softmax._cuda.{user}")
        for name, value in list(vars(user).items()):
            if getattr(value, "__module__", None) == module.__name__ and name.islower():
                monkeypatch.setattr(user, name, edited[name])
    with pytest.raises(Exception, match=rf'edited\.py", line {line}\b'):
        ptx_of(plan((9999, 128)).launches[0].config)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        exhaustive("softmax", (10**6, 8)),
        exhaustive("logsumexp", (10**6,)),
        exhaustive("softmax_backward", (10**6,)),
    ],
)
@pytest.mark.parametrize("is_sorted", [True, False])
def test_ragged_groups_stay_in_registers(name, shape, is_sorted):
    options = {"offsets": dense_spec((99,), "int64")}
    options |= {} if is_sorted else {"order": dense_spec(shape[:1], "int64")}
    launches = plan(shape, 0, "bfloat16", name, options).launches
    assert len(launches) == 3
    for config, *_ in launches:
        ptx = ptx_of(config)
        assert ".local" not in ptx
        assert compiler.assemble(ptx, config).startswith(b"\x7fELF")


@pytest.mark.parametrize("holder", [exhaustive("thread"), exhaustive("warp"), "block"])
def test_a_users_kernel_keeps_its_values_in_registers(holder):
    from numba import float32

    from ..device.device_kernels import kernel_for

    matrix = float32[:, ::1]
    ptx = lean.stock_ptx(kernel_for(holder, "float32"), (matrix, matrix), (9, 0))
    assert ".f64" not in ptx
    assert ".local" not in ptx
    assert (".shared .align 16" in ptx) == (holder == "block")
    assert compiler.assemble(ptx, plan((9, 9)).launches[0].config).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    "name",
    [
        exhaustive("shared_memory"),
        exhaustive("warps_per_block"),
        exhaustive("rows_per_warp"),
        "block_in_registers",
        exhaustive("online"),
        exhaustive("strided"),
    ],
)
def test_the_ladder_is_in_float32_and_in_registers(name):
    from numba import float32

    kernel = getattr(importlib.import_module(f"numba_softmax.ladder.{name}"), name)
    kernel = kernel(16) if name == "rows_per_warp" else kernel
    fastmath = kernel.targetoptions["fastmath"]
    for matrix in (float32[:, ::1], float32[::1, :]):  # The second is for the other axis.
        ptx = lean.stock_ptx(kernel, (matrix, matrix), (9, 0), fastmath=fastmath)
        assert not re.search(r"\.f64|\.local|(div|rem)\.[su]64", ptx)
        assert "0fFF800000" in ptx  # Fast maths has not done away with -inf.


class Launches:
    """Stands in for a step's kernel, and notes each launch with the threads of its block."""

    def __init__(self, kernel, seen):
        self.kernel, self.seen = kernel, seen

    def __getitem__(self, geometry):
        return lambda x, y: self.seen.append((self.kernel, np.prod(geometry[1]), x, y))


@pytest.mark.parametrize(
    ("name", "layouts"),
    [
        case(name, x + y, quick=name in ("block_in_registers", "online") and x + y == "AF")
        for name in ladder.STEPS
        for x in "CFA"
        for y in "CF"
    ],
)
def test_a_ladder_steps_largest_block_fits_the_registers_of_an_sm(name, layouts, monkeypatch):
    from numba_softmax import device

    step, seen = importlib.import_module(f"numba_softmax.ladder.{name}"), []
    length = getattr(step, "LONGEST", 99)
    if name == "rows_per_warp":
        kernel = step.rows_per_warp(length // 32)
        monkeypatch.setattr(step, name, lambda per_lane: Launches(kernel, seen))
    else:
        for each in {name, "for_any_layout"} & vars(step).keys():
            monkeypatch.setattr(step, each, Launches(getattr(step, each), seen))
    matrix = np.zeros((4, length), np.float32)
    matrices = {"C": matrix, "F": np.asfortranarray(matrix), "A": matrix[::2]}
    step.launch(*(matrices[layout] for layout in layouts))
    [(kernel, threads, x, y)] = seen
    registers = device.compile_for(kernel, x, y).registers()
    assert -(-registers // 8) * 8 * threads <= 65536  # A thread gets its registers in eights.


def test_every_instruction_has_a_twin_in_the_simulator():
    from numba_softmax._cuda.arch import ptx, simulator

    assert ptx.__all__ == simulator.__all__


def test_numpy_is_left_as_it_was_found():
    assert hasattr(np, "row_stack") == (np.lib.NumpyVersion(np.__version__) < "2.5.0")

"""The GPU's call path, down to the driver's launch call, on a driver that only records.

The arrays are host tensors that claim to be on a GPU. Nothing computes their results.
"""

import ctypes
import threading
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import numba_softmax as ns
from numba_softmax._runtime import prepared, replay

from ..plans import HOPPER

torch = pytest.importorskip("torch")
cu = pytest.importorskip("cuda.bindings.driver", reason="needs the cu12 or cu13 extra")

CONTEXT = 0xC0
STREAM = 0x51
GREEN_STREAM = 0x61


class RecordingDriver:
    """Stands in for the two functions of the driver's library that a launch calls."""

    def __init__(self):
        self.configs = []  # A kernel's handle is its place in this list, plus 1.
        self.launch_configs = {}  # By their addresses.
        self.launches = []
        self.current_context = CONTEXT
        self.recorded = []  # Each tensor's address, and the stream that it was recorded on.
        self.status = 0
        self.fits = lambda launch: True
        self.refusals = 0

    def load(self, config, device):
        self.configs.append(config)
        return len(self.configs)

    def note(self, launch_config):
        self.launch_configs[launch_config.getPtr()] = launch_config
        return launch_config

    def record_stream(self, tensor, device, stream):
        self.recorded.append((tensor.data_ptr(), stream))

    @contextmanager
    def using(self, device):
        outer, self.current_context = self.current_context, CONTEXT
        yield
        self.current_context = outer

    def cuCtxGetCurrent(self, context):
        context._obj.value = self.current_context

    def cuLaunchKernelEx(self, launch_config, function, pointers, extra):
        config = self.configs[function.value - 1]
        launch = self.launch_configs[launch_config.value]
        if int(launch.hStream) == GREEN_STREAM and (status := refusal_on_few_sms(config, launch)):
            self.refusals += 1
            return int(status)
        unread = iter(pointers)
        self.launches.append(
            SimpleNamespace(
                config=config,
                params=read_like(config.example_params, unread),
                grid=(launch.gridDimX, launch.gridDimY),
                block_size=launch.blockDimX,
                shared_bytes=launch.sharedMemBytes,
                stream=int(launch.hStream),
                attributes={
                    each.id.name.removeprefix("CU_LAUNCH_ATTRIBUTE_") for each in launch.attrs
                },
                context=self.current_context,
            )
        )
        assert next(unread, None) is None, "more parameters than the kernel takes"
        return self.status


def refusal_on_few_sms(config, launch):
    if config.is_cooperative:
        return cu.CUresult.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
    if config.scope == "cluster" and launch.gridDimY > 2:
        return cu.CUresult.CUDA_ERROR_INVALID_CLUSTER_SIZE
    return None


def read_like(example, pointers):
    """Read the parameters as a kernel does that was compiled for `example`."""
    if not isinstance(example, tuple):
        number = ctypes.c_double if isinstance(example, float) else ctypes.c_int64
        return number.from_address(next(pointers)).value
    fields = [read_like(each, pointers) for each in example]
    return getattr(example, "_make", tuple)(fields)


@pytest.fixture
def driver(monkeypatch):
    from numba_softmax._arrays.torch import Torch
    from numba_softmax._cuda import driver, launch
    from numba_softmax.torch import _direct

    recorder = RecordingDriver()
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr("numba_softmax._arrays.torch._current_device", lambda: 0)  # Not theirs.
    monkeypatch.setattr(Torch, "stream", lambda self, array: STREAM)
    own_empty = Torch.empty  # PyTorch can allocate on no other stream without a GPU.
    monkeypatch.setattr(Torch, "empty", lambda *given, **_: own_empty(*given[:4], True))
    monkeypatch.setattr(Torch, "record_stream", recorder.record_stream)
    monkeypatch.setattr(driver, "gpu_of", lambda device: HOPPER)
    monkeypatch.setattr(driver, "using", recorder.using)
    monkeypatch.setattr(driver, "green_context_of", lambda stream: stream == GREEN_STREAM)
    # Only the launcher may see this context: on a GPU, other tests' buffers are still being freed.
    seen_by_launcher = SimpleNamespace(**vars(driver) | {"context": lambda device: CONTEXT})
    seen_by_launcher.Buffer = lambda size, device, stream: SimpleNamespace(address=0xB0)
    monkeypatch.setattr(launch, "driver", seen_by_launcher)
    monkeypatch.setattr(launch, "_function", recorder.load)
    monkeypatch.setattr(launch, "driver_library", lambda: recorder)
    launch_config = launch._launch_config
    monkeypatch.setattr(launch, "_launch_config", lambda each: recorder.note(launch_config(each)))
    monkeypatch.setattr(launch, "_fits", lambda each, device: recorder.fits(each))
    yield recorder
    _direct._runners.clear()
    prepared.prepare.cache_clear()


def addresses(*tensors):
    return tuple(tensor.data_ptr() for tensor in tensors)


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((99, 128), {"PROGRAMMATIC_STREAM_SERIALIZATION"}),
        ((9, 50257), {"PROGRAMMATIC_STREAM_SERIALIZATION", "CLUSTER_DIMENSION"}),
        ((1, 2**21), {"COOPERATIVE"}),
    ],
)
def test_the_launch_is_the_plans(driver, shape, attributes):
    x = torch.empty(shape)
    y = ns.softmax(x)
    plan = ns.explain(x)._answer.plan
    (made,), (planned,) = driver.launches, plan.launches
    assert (made.config, made.grid, made.block_size, made.shared_bytes) == planned[:4]
    assert made.params == plan.params._replace(
        addresses=addresses(x, y), scratch=made.params.scratch
    )
    assert bool(made.params.scratch) == bool(plan.scratch_bytes)
    assert (made.stream, made.attributes) == (STREAM, attributes)
    assert (y.shape, y.dtype) == (x.shape, x.dtype)


def test_two_launches_share_their_scratch(driver):
    ns.logsumexp(torch.empty(1, 2**22))
    first, second = driver.launches
    assert (first.config.which_launch, second.config.which_launch) == ("first", "second")
    assert first.params == second.params
    assert first.params.scratch
    assert (first.grid[1], second.grid[1]) == (first.params.parts, 1)


def test_a_plain_call_with_scratch_is_prepared_once(driver):
    prepared.prepare.cache_clear()
    ns.logsumexp(torch.empty(1, 2**22))
    assert prepared.prepare.cache_info().misses == 1


def test_each_call_brings_its_own_values_to_one_prepared_kernel(driver):
    for scale in (0.5, -2.0):
        x, out = torch.empty(2, 6, 64)
        bias = torch.empty(64)
        result = ns.softmax(
            x, scale=scale, bias=bias, temperature=3, causal=True, out=out, stream=7
        )
        made = driver.launches[-1]
        assert result is out
        assert made.params.addresses == addresses(x, out, bias)
        assert (made.params.scalars, made.stream) == ((scale, 3.0), 7)
        assert (made.params.valid_length, made.params.valid_length_growths) == (59, (1,))
    assert len(driver.configs) == 1


def test_a_mean_loss_takes_the_rows_losses_and_weights(driver):
    x = torch.empty(8, 100, dtype=torch.bfloat16)
    loss = ns.cross_entropy(x, torch.zeros(8, dtype=torch.int64))
    rows, mean = driver.launches
    _, losses, _, weights = rows.params.addresses
    assert mean.params.addresses == (losses, weights, loss.data_ptr())
    assert mean.config.dtypes == ("float32", "float32", "bfloat16")


def test_a_training_step_is_three_launches_on_autograds_own_tensors(driver):
    from numba_softmax import torch as nt

    x, targets = torch.empty(8, 100, requires_grad=True), torch.zeros(8, dtype=torch.int64)
    loss = nt.cross_entropy(x, targets)
    (gradient,) = torch.autograd.grad(loss, x)
    rows, mean, backward = driver.launches
    assert (rows.params.addresses[0], mean.params.addresses[2]) == addresses(x, loss)
    assert backward.params.addresses[:2] == addresses(x, gradient)
    assert {each.stream for each in driver.launches} == {STREAM}


def test_log_prob_and_entropy_take_one_launch_in_each_pass(driver):
    from numba_softmax import torch as nt

    x, indices = torch.empty(8, 50257, requires_grad=True), torch.zeros(8, dtype=torch.int64)
    results = nt.log_prob(x, indices, return_entropy=True)
    (gradient,) = torch.autograd.grad(results, x, [torch.empty(8)] * 2)
    forward, backward = driver.launches
    assert set(addresses(x, *results)) < set(forward.params.addresses)
    assert backward.params.addresses[:2] == addresses(x, gradient)
    assert not {"CLUSTER_DIMENSION", "COOPERATIVE"} & backward.attributes


def test_js_divergence_hands_its_normalisers_from_one_launch_to_the_next(driver):
    x, y = torch.empty(2, 8, 100)
    result = ns.js_divergence(x, y)
    first, second = driver.launches
    assert second.params.addresses == (*addresses(x, result, y), *first.params.addresses[3:])


def test_sampling_writes_only_each_runs_summary_and_each_rows_results(driver):
    x, uniform, top_p = torch.empty(8, 50257, dtype=torch.bfloat16), *torch.empty(2, 8)
    tokens, log_p = ns.sample(x, uniform, top_k=50, top_p=top_p[:, None], return_log_prob=True)
    summarise, select = driver.launches
    assert summarise.params == select.params
    assert select.params.addresses == addresses(x, tokens, uniform, top_p, log_p)
    assert (select.params.scalars, select.config.acc_dtype) == ((50,), "float32")
    assert select.params.scratch
    assert (tokens.dtype, log_p.dtype) == (torch.int64, torch.float32)


def test_a_replayed_call_launches_on_its_own_addresses_and_numbers(driver):
    from numba_softmax import torch as nt

    for softmax in (ns.softmax, nt.softmax):
        replay.recipes.clear()
        for temperature in (0.5, 0.25, 0.75):
            x, bias = torch.empty(2, 8, 64)
            y = softmax(x, -1, bias=bias, temperature=temperature)
            assert driver.launches[-1].params.addresses == addresses(x, y, bias)
            assert driver.launches[-1].params.scalars == (temperature,)
        assert len(replay.recipes) == 1
    assert nt.softmax(x, -1, bias=bias.requires_grad_(), temperature=0.5).requires_grad


def test_a_replayed_call_still_checks_and_marks_its_out(driver):
    x = torch.empty(16, 8)
    for version in (1, 2):
        assert ns.softmax(x[:4], out=x[8:12])._version == version
    with pytest.raises(ValueError, match="out overlaps x"):
        ns.softmax(x[:4], out=x[2:6])
    assert len(driver.launches) == 2


def test_another_context_is_left_as_it_was(driver):
    driver.current_context = 0xBAD
    ns.softmax(torch.empty(3, 5))
    assert (driver.launches[0].context, driver.current_context) == (CONTEXT, 0xBAD)


def test_out_is_marked_as_written(driver):
    x = torch.empty(3, 5)
    ns.softmax(x, out=x)
    assert x._version == 1


def test_refusals_and_empty_arrays_launch_nothing(driver):
    x = torch.empty(4, 8)
    assert ns.softmax(x[:0]).shape == (0, 8)
    with pytest.raises(ValueError, match="out overlaps x"):
        ns.softmax(x[1:], out=x[:-1])
    with pytest.raises(ValueError, match="bias is not on a GPU, but x is"):
        ns.softmax(x, bias=x.numpy())
    with pytest.raises(ValueError, match='device is "cpu", but x is on a GPU'):
        ns.softmax(x, device="cpu")
    assert not driver.launches


def test_a_failed_launch_is_an_error(driver):
    driver.status = int(cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY)
    with pytest.raises(MemoryError, match="the GPU is out of memory"):
        ns.softmax(torch.empty(3, 5))


def test_a_wrapper_tensor_launches_nothing(driver):
    with torch._subclasses.FakeTensorMode():
        fake = torch.empty(3, 5)
    with pytest.raises(TypeError, match="x is a FakeTensor"):
        ns.softmax(fake)
    with pytest.raises(TypeError, match="bias is a FakeTensor"):
        ns.softmax(torch.empty(3, 5), bias=fake)
    assert not driver.launches


def test_operands_are_recorded_on_a_stream_that_is_not_their_own(driver):
    x, out = torch.empty(2, 3, 5)
    ns.softmax(x, out=out)
    assert not driver.recorded
    ns.softmax(x, out=out, stream=7)
    assert driver.recorded == [(x.data_ptr(), 7), (out.data_ptr(), 7)]


def test_a_gpu_with_smaller_clusters_and_no_room_for_a_cooperative_grid(driver):
    driver.fits = lambda launch: (
        not launch.config.is_cooperative
        and (launch.config.scope != "cluster" or launch.grid[1] <= 4)
    )
    for shape in ((4, 128256), (1, 2**21)):
        assert not driver.fits(ns.explain(torch.empty(shape))._launch)
        ns.softmax(torch.empty(shape))
    for made in driver.launches:
        assert "COOPERATIVE" not in made.attributes
        assert "CLUSTER_DIMENSION" not in made.attributes or made.grid[1] <= 4


@pytest.mark.parametrize("shape", [(8, 151936), (1, 2**22)])
def test_a_refused_launch_is_planned_again_for_that_green_context_alone(driver, shape):
    x, out = torch.empty(2, *shape)
    ns.softmax(x, out=out)
    ns.softmax(x, out=out, stream=GREEN_STREAM)
    refusals = driver.refusals
    ns.softmax(x, out=out, stream=GREEN_STREAM)
    ns.softmax(x, out=out)
    before, *on_few_sms, after = driver.launches
    assert driver.refusals == refusals > 0
    assert (before.config, before.grid) == (after.config, after.grid)
    assert {each.stream for each in on_few_sms} == {GREEN_STREAM}
    assert all(each.params.scratch for each in on_few_sms if each.config.scope == "grid")


def test_a_current_green_context_keeps_its_own_default_stream(driver, monkeypatch):
    monkeypatch.setattr("numba_softmax._cuda.driver.green_context_of", lambda stream: 0x6C)
    monkeypatch.setattr("numba_softmax._cuda.driver.current_device", lambda: -1)  # As the tensor's.
    driver.current_context = 0x6C
    ns.softmax(torch.empty(3, 5))
    assert driver.launches[0].context == 0x6C


@pytest.fixture
def driver_calls(monkeypatch):
    """Every other call of the driver, by name and with its arguments. Each succeeds."""
    from numba_softmax._cuda import driver

    calls = []

    class Bindings:
        CUresult = cu.CUresult

        def __getattr__(self, name):
            return lambda *arguments: calls.append((name, *arguments)) or (0, 0xA0)

    monkeypatch.setattr(driver, "cu", Bindings())
    monkeypatch.setattr(driver, "context", lambda device: CONTEXT)
    monkeypatch.setattr(driver, "device_of", lambda address: 0)
    return calls


def test_memory_on_a_gpu_without_pools(driver_calls, monkeypatch):
    from numba_softmax._cuda import driver

    monkeypatch.setattr(driver, "attribute", lambda device, name: name != "MEMORY_POOLS_SUPPORTED")
    driver.Buffer(64, 0, STREAM)
    of_memory = [call for call in driver_calls if call[0].startswith("cuMem")]
    assert of_memory == [("cuMemAlloc", 64), ("cuMemFree", 0xA0)]


def test_a_given_stream_waits_for_a_numba_arrays_own(driver_calls):
    from numba_softmax._arrays.numba import LIBRARY

    memory = SimpleNamespace(device_pointer=256)
    x = SimpleNamespace(gpu_data=memory, stream=STREAM, shape=(3,), strides=(4,), dtype="float32")
    LIBRARY.describe("x", x, 7)
    assert ("cuEventRecord", 0xA0, STREAM) in driver_calls
    assert ("cuStreamWaitEvent", 7, 0xA0, 0) in driver_calls


def test_memory_is_held_until_the_stream_is_done_with_it(monkeypatch):
    from numba_softmax._cuda import in_flight

    done, freed, memory = threading.Event(), threading.Event(), torch.empty(1)
    monkeypatch.setattr(in_flight, "Event", lambda device, stream: done)
    monkeypatch.setattr(in_flight, "is_capturing", lambda stream: False)
    monkeypatch.setattr(in_flight.cu, "cuThreadExchangeStreamCaptureMode", lambda mode: None)
    weakref.finalize(memory, freed.set)
    in_flight.hold(memory, 0, STREAM)
    del memory
    assert not freed.is_set()
    done.set()
    assert freed.wait(10)

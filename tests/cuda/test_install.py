"""Installs that cannot serve a GPU say what to run. The driver and the packages are stand-ins."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from numba_softmax._cuda import presence, toolkit

from ..plans import TURING, plan
from ..targets import SIMULATED

pytestmark = pytest.mark.skipif(SIMULATED, reason="the simulator needs no CUDA")
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
EXTRAS = PROJECT["project"]["optional-dependencies"]


@pytest.fixture
def machine(monkeypatch):
    """Return a function that describes the machine, which is sound but for what is passed."""

    def describe(driver=13000, major=9, toolkit_major=13, numba_cuda="0.30.4"):
        class Driver:
            def cuInit(self, flags):
                return 0

            def cuDriverGetVersion(self, version):
                version._obj.value = driver

            def cuCtxGetDevice(self, device):
                return 201  # There is no context.

            def cuDeviceComputeCapability(self, its_major, its_minor, device):
                its_major._obj.value = major

        versions = {"numba-cuda": numba_cuda, "cuda-bindings": f"{toolkit_major}.0.1"}
        monkeypatch.setattr(presence, "driver_library", Driver)
        monkeypatch.setattr(presence, "version", versions.get)
        monkeypatch.setattr(presence, "find_spec", lambda name: numba_cuda)
        monkeypatch.setattr(toolkit, "linker_release", lambda: (toolkit_major, 0))
        monkeypatch.setattr(toolkit, "nvvm_release", lambda: (toolkit_major, 0))

    return describe


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"numba_cuda": None, "driver": 12080}, r'without its \[cu12\] extra \(run `pip install "'),
        ({"driver": 12080}, r"driver is for CUDA 12, and the toolkit for CUDA 13 .*\[cu12\]"),
        ({"driver": 11080, "toolkit_major": 12}, "update the driver"),
        (
            {"numba_cuda": "0.28.2", "toolkit_major": 12},
            r"numba-cuda 0.28.2 is installed.*\[cu12\]",
        ),
    ],
)
def test_host_arrays_fall_back_and_gpu_arrays_name_the_remedy(machine, fault, message):
    machine(**fault)
    with pytest.warns(RuntimeWarning, match=f"{message}.*so host arrays run on the CPU"):
        assert re.search(message, presence.obstacle.__wrapped__())
    with pytest.raises(RuntimeError, match=f"{message}.*copy the arrays to the host"):
        presence.check_install()


def test_a_gpu_that_the_toolkit_cannot_compile_for(machine):
    pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")
    from numba_softmax._cuda.cache import cubin_for

    machine(major=3)
    with pytest.warns(RuntimeWarning, match=r"capability 3\.0.*so host arrays run on the CPU"):
        assert presence.obstacle.__wrapped__()
    config = plan((9, 9), gpu=TURING._replace(capability=(3, 0))).launches[0].config
    with pytest.raises(RuntimeError, match=r"install .*\[cu12\].*copy the arrays to the host"):
        cubin_for(config)


def test_a_gpu_that_only_the_linker_does_not_know(monkeypatch):
    nvjitlink = pytest.importorskip("cuda.bindings.nvjitlink", reason="needs a CUDA extra")
    assert toolkit.capability_fault((9, 0)) is None
    create = nvjitlink.create
    monkeypatch.setattr(nvjitlink, "create", lambda *_: create(1, ["-arch=sm_999"]))
    with pytest.raises(RuntimeError, match=r"cannot compile for this GPU.* 9\.0 \(run `pip"):
        presence.check_capability((9, 0))


@pytest.mark.parametrize(
    ("capability", "nvvm", "linker", "command"),
    [
        ((10, 7), (13, 5), (13, 0), 'pip install "numba_softmax[cu13-latest]"'),
        ((10, 7), (13, 0), (13, 5), 'pip install "numba_softmax[cu13-latest]"'),
        ((10, 7), (12, 8), (12, 8), 'pip install "numba_softmax[cu13-latest]"'),
        ((10, 3), (12, 8), (12, 8), 'pip install "numba_softmax[cu13]"'),
        ((13, 0), (13, 5), (13, 5), 'pip install --upgrade "nvidia-nvvm==13.*"'),
    ],
)
def test_the_remedy_for_a_new_gpu(monkeypatch, capability, nvvm, linker, command):
    monkeypatch.setattr(toolkit, "_compiles_for", lambda capability: False)
    monkeypatch.setattr(toolkit, "nvvm_release", lambda: nvvm)
    monkeypatch.setattr(toolkit, "linker_release", lambda: linker)
    monkeypatch.setattr(toolkit, "_nvrtc_release", lambda: max(nvvm, linker))
    assert f"(run `{command}" in toolkit.capability_fault(capability)


def test_ptx_from_an_nvvm_that_is_newer_than_the_linker():
    pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")
    from numba_softmax._cuda.compile import assemble, to_ptx

    config = plan((9, 50257)).launches[0].config
    newer = re.sub(r"(?m)^\.version (\d+).*", r".version \1.9", to_ptx(config))
    assert assemble(newer, config).startswith(b"\x7fELF")


@pytest.mark.parametrize("linker", [(13, 0), (13, 2)])
def test_a_users_kernel_is_told_which_nvvm_its_linker_reads(machine, monkeypatch, linker):
    machine()
    monkeypatch.setattr(toolkit, "linker_release", lambda: linker)
    monkeypatch.setattr(toolkit, "nvvm_release", lambda: (13, 5))
    with pytest.raises(ImportError, match=r'pip install "nvidia-nvvm==13\.0\.\*"'):
        presence.require_numba_cuda("numba_softmax.device")


@pytest.mark.parametrize("module", ["device", "ladder"])
def test_a_module_that_needs_the_extra_names_it_and_the_simulator(module):
    script = f"import sys; sys.modules['numba_cuda'] = None; from numba_softmax import {module}"
    complaint = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stderr
    assert re.search(r"ImportError: .*\[cu1\d\] extra.*NUMBA_ENABLE_CUDASIM=1", complaint)


def test_the_check_and_the_extras_take_the_same_numba_cuda():
    least, too_new = (".".join(map(str, each)) for each in presence.NUMBA_CUDA_RANGE)
    for extra in ("cu12", "cu13", "cu13-latest"):
        assert f"numba-cuda>={least},<{too_new}" in EXTRAS[extra]


def test_the_remedies_and_the_extras_name_the_same_releases():
    assert "nvidia-nvvm==13.0.*" in EXTRAS["cu13"]
    for wheel in ("nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvrtc"):
        assert "{}>={}.{},<14".format(wheel, *toolkit.FIRST_OF_CU13_LATEST) in EXTRAS["cu13-latest"]

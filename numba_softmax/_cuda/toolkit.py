"""NVIDIA's compiler (NVVM) and linker: their releases, and the commands that install others.

The releases come from the libraries themselves, and not from pip. Several can be installed side by
side, and the linker in use is the one that was loaded first, which may be PyTorch's.
"""

import re
from functools import cache

Release = tuple[int, int]

# LLVM IR with no function. Compiling it shows NVVM's release, and whether it knows a GPU.
_EMPTY_MODULE = b"""
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-\
f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}
"""
# CUDA 13's wheels are found before CUDA 12's, so installing the cu12 extra over them is not enough.
SWITCH_TO_CU12 = (
    "pip uninstall -y nvidia-nvvm nvidia-nvjitlink nvidia-cuda-nvrtc nvidia-cuda-runtime "
    'nvidia-cuda-cccl && pip install "numba_softmax[cu12]"'
)
# The compute capabilities that CUDA 13.0 knows, whose NVVM the cu13 extra pins.
_GPUS_OF_CU13 = {divmod(sm, 10) for sm in (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)}
# The oldest release that the cu13-latest extra accepts, as in pyproject.toml.
FIRST_OF_CU13_LATEST = (13, 5)


def install_extra(major: int) -> str:
    """Return the command that installs the package's extra for a major release of CUDA."""
    return f'pip install "numba_softmax[cu{major}]"'


@cache
def linker_release() -> Release:
    from cuda.bindings import nvjitlink

    major, minor = nvjitlink.version()
    return major, minor


@cache
def nvvm_release() -> Release:
    """Return NVVM's CUDA release, which it tells only in a comment at the head of its PTX."""
    major, minor = re.findall(r"release (\d+)\.(\d+)", _empty_ptx())[0]
    return int(major), int(minor)


def capability_fault(capability: tuple[int, int]) -> str | None:
    """Return what is wrong, and the remedy, if the toolkit cannot compile for a GPU."""
    if _compiles_for(capability):
        return None
    major, minor = capability
    return (
        f"the installed CUDA toolkit cannot compile for this GPU, of compute capability "
        f"{major}.{minor} (run `{_command_to_support(capability)}`)"
    )


def _compiles_for(capability: tuple[int, int]) -> bool:
    """Ask NVVM, the linker and NVRTC, since each may be of another release."""
    from cuda.bindings import nvjitlink, nvrtc, nvvm

    major, minor = capability
    try:
        _empty_ptx(f"-arch=compute_{major}{minor}")
        nvjitlink.destroy(nvjitlink.create(1, [f"-arch=sm_{major}{minor}"]))
    except (nvvm.nvvmError, nvjitlink.nvJitLinkError):
        return False
    return 10 * major + minor in nvrtc.nvrtcGetSupportedArchs()[1]


def _command_to_support(capability: tuple[int, int]) -> str:
    """Return the command that installs a toolkit for a GPU, within the pins of an extra."""
    if capability < min(_GPUS_OF_CU13):
        return SWITCH_TO_CU12
    if capability in _GPUS_OF_CU13:
        return install_extra(13)
    if min(nvvm_release(), linker_release(), _nvrtc_release()) < FIRST_OF_CU13_LATEST:
        return 'pip install "numba_softmax[cu13-latest]"'
    return (
        'pip install --upgrade "nvidia-nvvm==13.*" "nvidia-nvjitlink==13.*" '
        '"nvidia-cuda-nvrtc==13.*"'
    )


def _nvrtc_release() -> Release:
    from cuda.bindings import nvrtc

    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def link_fault() -> str | None:
    """Return what is wrong, and the remedy, if NVVM is newer than the linker."""
    compiler, linker = nvvm_release(), linker_release()
    if compiler <= linker:
        return None
    wheel = "nvidia-cuda-nvcc-cu12" if linker[0] == 12 else "nvidia-nvvm"
    # Suggest the NVVM of the linker's release. No extra accepts one between 13.0 and
    # FIRST_OF_CU13_LATEST, so there suggest 13.0, whose code a newer linker reads too.
    readable = (13, 0) if (13, 0) < linker < FIRST_OF_CU13_LATEST else linker
    matching = 'pip install "{}=={}.{}.*"'.format(wheel, *readable)
    command = matching if compiler[0] == linker[0] else SWITCH_TO_CU12
    return (
        f"the linker of CUDA {linker[0]}.{linker[1]} cannot read code from the NVVM of CUDA "
        f"{compiler[0]}.{compiler[1]} (run `{command}`)"
    )


def _empty_ptx(*options: str) -> str:
    from cuda.bindings import nvvm

    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, _EMPTY_MODULE, len(_EMPTY_MODULE), "empty")
        nvvm.compile_program(program, len(options), options)
        ptx = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, ptx)
        return ptx.decode()
    finally:
        nvvm.destroy_program(program)

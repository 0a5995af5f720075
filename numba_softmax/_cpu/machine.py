"""The processor that the CPU's code is compiled for, which is always this machine's own."""

from functools import cache

from llvmlite import binding as llvm

ENTRY_POINT = "numba_softmax_unit"  # The one symbol in a unit's object file.


@cache
def processor() -> tuple[str, str]:
    """Return the host processor's name and features, as LLVM spells them."""
    features = llvm.get_host_cpu_features()
    # For Intel's AVX-512, LLVM would use only half of each vector, which takes a third longer.
    full_vectors = ",-prefer-256-bit" if features.get("avx512f") else ""
    return llvm.get_host_cpu_name(), features.flatten() + full_vectors


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*processor(), opt=2, codemodel="jitdefault", jit=True)

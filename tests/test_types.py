"""What mypy makes of a user's program, and that `__init__.pyi` agrees with the real signatures."""

import inspect
import os
import subprocess
import sys
import typing
from pathlib import Path
from types import SimpleNamespace

import pytest

import numba_softmax as ns
from numba_softmax._api.types import GpuName, KernelName

STUB = Path(ns.__file__).with_suffix(".pyi")

# mypy checks each `assert_type`. In strict mode it also reports a `type: ignore` that is not
# needed, so each of those marks a call that it must refuse.
IMPORTS = """
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import numba_softmax as ns
from numba_softmax import special

Floats = NDArray[Any]
PerRow = NDArray[Any] | Any
x: NDArray[np.float32] = np.zeros((2, 3), np.float32)
flag = bool(input())
"""
ON_NUMPY = """
class Frame:  # Like pandas' DataFrame.
    def __array__(self) -> NDArray[Any]: return x
    def squeeze(self) -> "Frame": return self

class Foreign:  # A GPU array of a library that has no adapter.
    __cuda_array_interface__: dict[str, object]

assert_type(ns.softmax(x), Floats)
assert_type(ns.softmax(x=x, axis=(0, 1), scale=np.float32(2), dtype=np.float16, out=None), Floats)
assert_type(ns.softmax(np.arange(3), where=[True, False, True], temperature=2), Floats)
assert_type(ns.log_softmax([[1.0, 2.0]], top_k=1, kernel="warp", device="cuda"), Floats)
assert_type(ns.softmax(Frame()), Floats)
assert_type(ns.softmax(Foreign()), Floats)
assert_type(ns.softmax(3.0), np.floating[Any])
assert_type(ns.softmax([1.0], out=x), NDArray[np.float32])
assert_type(ns.softmax_backward(x, x), Floats)
assert_type(ns.logsumexp(x), PerRow)
assert_type(ns.logsumexp(x, return_sign=True), tuple[PerRow, PerRow])
assert_type(ns.logsumexp(x, return_sign=flag), Any)
assert_type(ns.cross_entropy(x, [0, 1]), np.floating[Any])
assert_type(ns.cross_entropy(x, [0, 1], reduction="none"), PerRow)
assert_type(ns.cross_entropy_and_gradient(x, [0, 1]), tuple[np.floating[Any], Floats])
assert_type(ns.log_prob(x, [0, 1], return_entropy=True), tuple[PerRow, PerRow])
assert_type(ns.js_divergence(x, x, beta=0.1), PerRow)
assert_type(ns.sample(x, 0.5), NDArray[np.int64] | Any)
assert_type(ns.softmax_top_k(x, 2), tuple[Floats, NDArray[np.int64]])
assert_type(ns.segment_logsumexp(x, ns.groups_of([0, 1])), Floats)
assert_type(special.softmax(x), Floats)
assert_type(special.logsumexp(x, return_sign=True), tuple[PerRow, PerRow])

print(ns.logsumexp(x)[0] + float(ns.logsumexp(x[0])) + float(ns.cross_entropy(x, [0, 1])))
ns.softmax(x, out=x if flag else None, device="cuda" if ns.has_gpu() else "cpu")
for gpu in ns.GPUS:
    for kernel in ns.KERNELS:
        ns.softmax(x, kernel=ns.explain(ns.placeholder((2, 3)), gpu=gpu, kernel=kernel))

ns.softmax(x, kernel="wrap")  # type: ignore[call-overload]
ns.softmax(x, device="gpu")  # type: ignore[call-overload]
ns.softmax(x, temprature=2.0)  # type: ignore[call-overload]
ns.cross_entropy(x, [0, 1], reduction="avg")  # type: ignore[call-overload]
ns.explain(x, gpu="H1000")  # type: ignore[arg-type]
ns.softmax(x).no_such_method()  # type: ignore[attr-defined]
"""
LIKE_PYTORCH = """
class Tensor:
    def __array__(self) -> NDArray[Any]: return x
    def contiguous(self) -> "Tensor": return self

class Parameter(Tensor): ...

t, parameter = Tensor(), Parameter()
"""
ON_TENSORS = """
assert_type(ns.softmax(t), Tensor)
assert_type(ns.softmax(parameter, bias=t), Tensor)
assert_type(ns.softmax(x, out=t), Tensor)
assert_type(ns.logsumexp(t, return_sign=True), tuple[Tensor, Tensor])
assert_type(ns.cross_entropy(t, t), Tensor)
assert_type(ns.softmax_top_k(t, 2), tuple[Tensor, Tensor])
assert_type(special.log_softmax(t), Tensor)
"""
WITH_PYTORCH = """
import torch
from torch import Tensor

import numba_softmax.torch as nt

t, parameter = torch.zeros(2, 3), torch.nn.Parameter()
assert_type(ns.softmax(t, dtype=torch.float16), Tensor)
assert_type(nt.softmax(t, -1), Tensor)
assert_type(nt.logsumexp(t, -1, True), Tensor)
assert_type(nt.logsumexp(t, -1, return_sign=True), tuple[Tensor, Tensor])
assert_type(nt.log_prob(t, t, return_entropy=flag), Tensor | tuple[Tensor, Tensor])
assert_type(nt.linear_log_prob(t, t, t, temperature=2.0), Tensor)
assert_type(nt.sample(t, t, top_k=5), Tensor)
nt.cross_entropy(t, t, reduction="avg")  # type: ignore[arg-type]
nt.linear_cross_entropy(t, t, t, reduction="avg")  # type: ignore[arg-type]
nt.CrossEntropyLoss(reduction="avg")  # type: ignore[arg-type]
"""
WITH_JAX = """
import jax

import numba_softmax.jax as nj

a = jax.numpy.zeros((2, 3))
assert_type(ns.softmax(a, dtype=jax.numpy.float16), jax.Array)
assert_type(nj.logsumexp(a), jax.Array)
assert_type(nj.sample(a, a, return_log_prob=True), tuple[jax.Array, jax.Array])
nj.cross_entropy(a, a, reduction="avg")  # type: ignore[arg-type]
"""
PROGRAMS = {
    "numpy": ON_NUMPY + LIKE_PYTORCH + ON_TENSORS,
    "torch": WITH_PYTORCH + ON_TENSORS,
    "jax": WITH_JAX,
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("library", PROGRAMS)
def test_mypy_knows_the_results_and_refuses_typos(library, tmp_path):
    """Every library but the one named is hidden from mypy, as if it were not installed."""
    pytest.importorskip("mypy")
    pytest.importorskip(library)
    hidden = {"cuda", "cupy", "dask", "jax", "matplotlib", "numba", "torch"} - {library}
    (tmp_path / "program.py").write_text(IMPORTS + PROGRAMS[library])
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\nfollow_imports = silent\n"
        f"[mypy-{','.join(f'{name}.*' for name in hidden)}]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = True\n"
    )
    process = subprocess.run(
        [sys.executable, "-m", "mypy", "program.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(STUB.parent.parent)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr


def test_the_types_have_the_names_that_exist():
    assert typing.get_args(KernelName) == ns.KERNELS
    assert typing.get_args(GpuName) == ns.GPUS


def test_the_stub_has_the_real_parameters():
    stub = {"__name__": "numba_softmax.stub", "__package__": "numba_softmax"}
    exec(STUB.read_text(), stub)
    assert stub["__all__"] == ns.__all__
    for name in set(ns.__all__) - {"GPUS", "KERNELS"}:
        real = inspect.signature(getattr(ns, name)).parameters
        key = SimpleNamespace(__module__=stub["__name__"], __qualname__=name)
        for overload in typing.get_overloads(key) or [stub[name]]:
            declared = dict(inspect.signature(overload).parameters)
            options = declared.pop("options", None)
            keywords = typing.get_args(options.annotation)[0].__optional_keys__ if options else ()
            assert sorted([*declared, *keywords]) == sorted(real), name
            assert positional(declared) == positional(real), name
            for each in declared.values():
                assert each.kind == real[each.name].kind, (name, each)
                assert each.default in (each.empty, real[each.name].default), (name, each)


def positional(parameters):
    return [
        (each.name, each.default) for each in parameters.values() if each.kind != each.KEYWORD_ONLY
    ]

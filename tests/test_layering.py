"""Imports point one way, those inside functions too."""

import ast
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import numba_softmax

from .targets import SIMULATOR

ROOT = Path(numba_softmax.__file__).parent
# Each layer may import from itself and from those before it.
LAYERS = ["_support", "_options", "_operations", "_problem", "_plan", "_cpu", "_cuda", "_arrays"]
LAYERS += ["_runtime", "_inspect", "_api"]  # That was the core.
ADD_ONS = ["_losses", "_selection", "_ragged"]
LAYERS += [*ADD_ONS, "_autodiff", "_cli"]
CUDA_LAYERS = ["arch", "io", "reduce", "kernels"]


def module_name(path):
    parts = path.relative_to(ROOT.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


FILES = {module_name(path): path for path in ROOT.rglob("*.py")}


def imports_of(module):
    path = FILES[module]
    package = module_name(path.with_name("__init__.py"))
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            submodules = {f"{source}.{alias.name}" for alias in node.names}
            found |= {name if name in FILES else source for name in submodules}
    return found & set(FILES)


IMPORTS = {module: imports_of(module) for module in FILES}


def upward_imports(layers, prefix):
    def level(module):
        folder = module.removeprefix(prefix).partition(".")[0]
        return layers.index(folder) if folder in layers else None

    return [
        (module, imported)
        for module, all_imported in IMPORTS.items()
        for imported in all_imported
        if None not in (level(module), level(imported)) and level(imported) > level(module)
    ]


def test_no_cycles():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def test_layers():
    private = {name.split(".")[1] for name in FILES if re.match(r"\w+\._[a-z]", name)}
    assert private == set(LAYERS)
    assert not upward_imports(LAYERS, "numba_softmax.")
    assert not upward_imports(CUDA_LAYERS, "numba_softmax._cuda.")


def test_no_layer_imports_a_public_module():
    def is_private(module):
        return module.partition(".")[2].partition(".")[0] in LAYERS[:-1]

    for module in filter(is_private, FILES):  # The command, at the top, uses `bench`.
        assert all(map(is_private, IMPORTS[module])), module


def test_inline_ptx_is_in_one_folder():
    users = [module for module, imported in IMPORTS.items() if any(".emit" in i for i in imported)]
    assert users
    assert all(module.startswith("numba_softmax._cuda.arch.ptx.") for module in users)


def test_the_cores_kernels_are_the_named_ones():
    files = {path.stem for path in (ROOT / "_cuda" / "kernels").glob("[a-z]*")}
    assert files == set(numba_softmax.KERNELS)


@pytest.mark.exhaustive
def test_softmax_runs_with_the_add_ons_deleted(tmp_path):
    core = tmp_path / ROOT.name
    shutil.copytree(ROOT, core, ignore=shutil.ignore_patterns(*ADD_ONS))
    exports = core / "__init__.py"
    exports.write_text(
        re.sub(rf"from \.({'|'.join(ADD_ONS)})\.api import (\([^)]*\)|.*)", "", exports.read_text())
    )
    script = f"""
import numpy as np, numba_softmax as ns
assert ns.__file__ == {str(exports)!r} and not hasattr(ns, "sample")
x = np.log(np.arange(1, 81, dtype=np.float32).reshape(2, 40))
for where in [{{"device": "cpu"}}, *({{"kernel": name}} for name in ns.KERNELS)]:
    assert np.allclose(ns.softmax(x, **where), np.exp(x) / np.exp(x).sum(1, keepdims=True)), where
"""
    environment = SIMULATOR | {"NUMBA_SOFTMAX_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)

"""The disk cache never gives a wrong kernel and never raises."""

import gc
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from numba_softmax._cpu import code
from numba_softmax._cuda import cache, toolkit
from numba_softmax._support import disk_cache
from numba_softmax._support.compiling import compiling
from numba_softmax._support.memo import Memo

from ..operations.examples import MAXIMUM
from ..plans import HOPPER, plan

pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")

ONE, OTHER = (plan((9, length), gpu=HOPPER).launches[0].config for length in (128, 4096))


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Stand in for the compiler, and return the list of what it has been asked for."""
    configs = []
    monkeypatch.setenv("NUMBA_SOFTMAX_CACHE_DIR", str(tmp_path / "cache"))
    compiler = SimpleNamespace(to_cubin=lambda v: configs.append(v) or repr(v).encode())
    monkeypatch.setitem(sys.modules, "numba_softmax._cuda.compile", compiler)
    return configs


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_each_config_is_compiled_once(compiled):
    assert [cache.cubin_for(v) for v in (ONE, OTHER) * 2] == [
        repr(v).encode() for v in (ONE, OTHER) * 2
    ]
    assert compiled == [ONE, OTHER]


def test_a_users_own_operation_is_never_kept(compiled, tmp_path):
    config = plan((9, 128), operation=MAXIMUM).launches[0].config
    assert cache.cubin_for(config) == cache.cubin_for(config)
    assert (compiled, entries(tmp_path)) == ([config] * 2, [])


def test_each_compile_is_logged_and_a_load_is_not(compiled, caplog):
    with caplog.at_level(logging.INFO, "numba_softmax"):
        cache.cubin_for(ONE)
        cache.cubin_for(ONE)
    (message,) = caplog.messages
    assert re.fullmatch(
        r"Compiled softmax of float32 \(.*warp.*sm_90\) for the GPU in [\d.]+ s", message
    )


@pytest.mark.parametrize("was_collecting", [True, False])
def test_a_failed_compile_leaves_the_garbage_collector_as_it_was(was_collecting):
    gc.enable() if was_collecting else gc.disable()
    try:
        with pytest.raises(ZeroDivisionError), compiling("nothing", "CPU"):
            raise ZeroDivisionError
        assert gc.isenabled() == was_collecting
    finally:
        gc.enable()


@pytest.mark.exhaustive
def test_a_warmed_cache_serves_a_copy_of_the_package_elsewhere(tmp_path):
    script = """
import logging, sys, numba_softmax as ns
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("numba_softmax").setLevel(logging.INFO)
ns.softmax([0, 0.], temperature=2, device="cpu")
print(ns.__file__, "numba" in sys.modules)
"""

    def run(home):
        environment = {**os.environ, "NUMBA_SOFTMAX_CACHE_DIR": str(home / "cache")}
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=environment, cwd=home, text=True)

    built, shipped = tmp_path / "built", tmp_path / "shipped"
    shutil.copytree(Path(cache.__file__).parents[1], built / "numba_softmax")
    assert "Compiled softmax with temperature in float64, along rows for the CPU in" in run(built)
    shutil.copytree(built, shipped)
    assert run(shipped) == f"{shipped / 'numba_softmax' / '__init__.py'} False\n"


def test_a_memo_is_bounded_and_mostly_hits_in_a_cycle_that_is_a_little_too_long():
    misses = []
    memo = Memo(lambda n: misses.append(n) or n * n, capacity=100)
    for _ in range(20):
        assert [memo[n,] for n in range(110)] == [n * n for n in range(110)]
    assert len(memo) == 100
    assert len(misses) < 0.3 * 20 * 110


def test_a_change_of_source_or_tools_compiles_again(compiled, monkeypatch):
    cache.cubin_for(ONE)
    monkeypatch.setattr(cache, "_fingerprint", lambda: b"edited")
    cache.cubin_for(ONE)
    assert compiled == [ONE, ONE]


def test_the_key_is_the_same_whichever_linker_was_loaded_first(monkeypatch):
    usual = cache._fingerprint()
    monkeypatch.setattr("cuda.bindings.nvjitlink.version", lambda: (12, 1))
    toolkit.linker_release.cache_clear()
    try:
        assert toolkit.linker_release() == (12, 1)
        assert cache._fingerprint.__wrapped__() == usual
    finally:
        toolkit.linker_release.cache_clear()


def test_an_edit_in_any_folder_changes_the_keys_of_gpu_and_cpu_code(monkeypatch):
    def digests():
        return cache._fingerprint.__wrapped__(), code._fingerprint.__wrapped__()

    usual, read = digests(), Path.read_bytes
    package = Path(cache.__file__).parents[1]
    one_file_of_each_folder = {path.parent: path for path in package.rglob("*.py")}.values()
    assert len(one_file_of_each_folder) > 20
    for edited in one_file_of_each_folder:
        monkeypatch.setattr(Path, "read_bytes", lambda p, e=edited: read(p) + b"#" * (p == e))
        assert set(digests()).isdisjoint(usual), edited


def test_a_run_for_debugging_has_entries_of_its_own(monkeypatch):
    usual = disk_cache.fingerprint(())
    monkeypatch.setenv("NUMBA_OPT", "0")
    assert disk_cache.fingerprint(()) != usual


@pytest.mark.parametrize(
    "damage", [lambda a, b: b"", lambda a, b: a[:-1], lambda a, b: a[:-1] + b"?", lambda a, b: b]
)
def test_a_damaged_entry_is_replaced(compiled, tmp_path, damage):
    cache.cubin_for(ONE)
    (path,) = entries(tmp_path)
    cache.cubin_for(OTHER)
    (other,) = set(entries(tmp_path)) - {path}
    path.write_bytes(damage(path.read_bytes(), other.read_bytes()))
    assert [cache.cubin_for(ONE), cache.cubin_for(ONE)] == [repr(ONE).encode()] * 2
    assert compiled == [ONE, OTHER, ONE]


def test_a_folder_that_cannot_be_written(compiled, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert cache.cubin_for(ONE) == repr(ONE).encode()


def test_the_oldest_entries_make_room(compiled, tmp_path, monkeypatch):
    cache.cubin_for(ONE)
    (oldest,) = entries(tmp_path)
    os.utime(oldest, (0, 0))
    (notes := oldest.with_name("notes.code")).write_bytes(bytes(10**4))
    monkeypatch.setattr(disk_cache, "MAX_BYTES", oldest.stat().st_size * 3 // 2)
    assert cache.cubin_for(OTHER) == cache.cubin_for(OTHER)
    assert (compiled, oldest.exists(), notes.exists()) == ([ONE, OTHER], False, True)


def test_processes_that_share_it(tmp_path):
    script = """
from numba_softmax._support.disk_cache import cached
for n in list(range(60)) * 2:
    assert cached(bytes([n]), lambda: bytes([n]) * 10**5) == bytes([n]) * 10**5
"""
    environment = {**os.environ, "NUMBA_SOFTMAX_CACHE_DIR": str(tmp_path)}
    processes = [
        subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(3)
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]


@pytest.mark.exhaustive
def test_a_compile_does_not_keep_the_callers_arrays_alive(tmp_path):
    pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")
    script = """
import gc, weakref, numpy as np, numba_softmax as ns
gc.set_threshold(10**9)
def compile_for(length):
    x = np.empty((9999, length), np.float32)
    ns.explain(x, gpu="H100").registers()
    return weakref.ref(x)
assert [compile_for(length)() for length in (128, 1024)] == [None, None]
"""
    environment = {**os.environ, "NUMBA_SOFTMAX_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0

import io
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from numba_softmax._cli import accuracy, command

from ..reference import assert_right, exact, logits
from ..targets import SIMULATOR, extra_memory


def run(capsys, *arguments):
    try:
        status = command.main(list(map(str, arguments)))
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()


def test_no_arguments(capsys):
    status, printed, _ = run(capsys)
    assert status == 0
    assert [line.split()[0] for line in printed.splitlines()[:5]] == [
        "device",
        "input",
        "plan",
        "error",
        "time",
    ]
    assert "GB/s" in printed


def test_a_file_in_and_a_file_out(capsys, tmp_path):
    x = logits((7, 30))
    np.save(tmp_path / "x.npy", x)
    assert (
        run(capsys, tmp_path / "x.npy", "--axis", 0, "--dtype", "float16", "-o", tmp_path / "y")[0]
        == 0
    )
    y = np.load(tmp_path / "y")
    assert y.dtype == np.float16
    assert_right(y, "softmax", x, axis=0)


def test_a_forced_kernel_in_the_simulator():
    arguments = [
        "-m",
        "numba_softmax",
        "--shape",
        "2,300",
        "--dtype",
        "bfloat16",
        "--kernel",
        "block",
    ]
    printed = subprocess.check_output([sys.executable, *arguments], env=SIMULATOR, text=True)
    assert "CUDA simulator" in printed
    assert "plan    block" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.npy"], "No such file"),
        (["text.npy"], "text.npy is not a .npy file"),
        (["empty.npy"], "empty.npy is not a .npy file"),
        (["unclosed.npy"], "unclosed.npy is not a .npy file"),
        (["--shape", "4", "--axis", "9" * 30], "is out of bounds"),
        (["complex.npy"], "complex128"),
        (["complex.npy", "--shape", "2"], "not allowed with"),
        (["--shape", "4,-1"], "expected sizes such as"),
        (["--shape", "4", "--axis", "3"], "axis 3 is out of bounds"),
        (["--shape", "4", "-o", "nowhere/y.npy"], "nowhere/y.npy"),
        (["--shape", "4", "-o", "folder/"], "Is a directory"),
        (["--gpu", "H900"], "invalid choice"),
        (["--gpu", "T4", "-o", "y.npy"], "--gpu runs nothing"),
        (["--tune", "--device", "cpu"], "--tune times a GPU's plans"),
        (["--shape", "2,2", "--compare", "--axis", "2"], "axis 2 is out of bounds"),
        (["--kernel", "fast"], "invalid choice"),
        (["--kernel", "warp", "--device", "cpu"], "device cannot be"),
    ],
)
def test_bad_input_gets_one_line(capsys, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.npy").write_text("1,2,3\n4,5,6\n")
    (tmp_path / "empty.npy").touch()
    np.save("complex.npy", np.zeros(3, complex))
    Path("unclosed.npy").write_bytes(Path("complex.npy").read_bytes().replace(b"}", b" "))
    status, _, complaint = run(capsys, *arguments)
    assert status != 0
    assert complaint.count("\n") == 1
    assert message in complaint


@pytest.mark.parametrize(("shape", "axis"), [((900, 500), 1), ((3, 150000), 0), ((450000,), 0)])
def test_the_check_goes_through_all_of_an_array_in_pieces(monkeypatch, shape, axis):
    monkeypatch.setattr(accuracy, "PIECE_ELEMENTS", 2000)
    x = logits(shape)
    y = exact("softmax", x, axis=axis).astype(np.float32)
    assert accuracy.worst_error(x, y, axis)[0] < 1e-7
    y.flat[-1] *= 1.01
    assert accuracy.worst_error(x, y, axis)[0] == pytest.approx(0.01, rel=1e-3)
    assert extra_memory(lambda: accuracy.worst_error(x, y, axis)) < x.nbytes / 4


def test_a_wrong_result_fails_the_check(capsys, monkeypatch):
    monkeypatch.setattr(command, "softmax", lambda x, *_, **__: np.full_like(x, 0.25))
    status, _, complaint = run(capsys, "--shape", "4", "--device", "cpu")
    assert status == 1
    assert "outside the promised accuracy" in complaint


def test_an_archive_is_named_as_one(capsys, tmp_path):
    np.savez(tmp_path / "x.npz", logits(3))
    status, _, complaint = run(capsys, tmp_path / "x.npz")
    assert status == 1
    assert "is a zip archive, such as an .npz" in complaint


def test_a_bfloat16_file(capsys, tmp_path):
    x, path = logits((3, 9), ml_dtypes.bfloat16), tmp_path / "x.npy"
    np.save(path, x)
    assert "pass --dtype bfloat16" in run(capsys, path)[2]
    assert run(capsys, path, "--dtype", "bfloat16", "-o", path)[0] == 0
    assert_right(np.load(path).astype(x.dtype), "softmax", x)


def test_a_write_that_fails_part_way_leaves_the_file_as_it_was(tmp_path):
    resource = pytest.importorskip("resource")
    x, path = logits((64, 4096)), tmp_path / "x.npy"
    np.save(path, x)
    process = subprocess.run(
        [sys.executable, "-m", "numba_softmax", path, "-o", path, "--device", "cpu"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (x.nbytes // 2,) * 2),
        capture_output=True,
        text=True,
    )
    assert process.stderr == f"numba-softmax: cannot write {path}: File too large\n"
    np.testing.assert_array_equal(np.load(path), x)
    assert list(tmp_path.iterdir()) == [path]


needs_dev_fd = pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
COMMAND = [sys.executable, "-m", "numba_softmax", "--device", "cpu"]


def npy_bytes(x):
    np.save(file := io.BytesIO(), x)
    return file.getvalue()


@needs_dev_fd
def test_from_a_pipe_into_a_pipe_with_the_report_on_stderr():
    x = logits((40, 1000))  # More than a pipe holds at once.
    arguments = [*COMMAND, "/dev/stdin", "-o", "/dev/stdout"]
    process = subprocess.run(arguments, input=npy_bytes(x), capture_output=True, check=True)
    y = np.load(io.BytesIO(process.stdout))
    assert_right(y, "softmax", x)
    assert process.stdout == npy_bytes(y)
    assert process.stderr.startswith(b"device  CPU")


@needs_dev_fd
def test_stdout_that_appends_to_a_log(tmp_path):
    (log := tmp_path / "log").write_bytes(b"earlier\n")
    with open(log, "ab") as file:
        subprocess.run([*COMMAND, "--shape", "2,1", "-o", "/dev/stdout"], stdout=file, check=True)
    assert log.read_bytes() == b"earlier\n" + npy_bytes(np.ones((2, 1), np.float32))


@needs_dev_fd
@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_another_descriptor_is_written_where_it_stands_and_stays_open(capsys, tmp_path, mode):
    with open(log := tmp_path / "log", mode, buffering=0) as file:
        (link := tmp_path / "link").symlink_to(f"/dev/fd/{file.fileno()}")
        file.write(b"earlier")
        status, printed, _ = run(capsys, "--shape", "1", "--device", "cpu", "-o", link)
        file.write(b"later")
    assert (status, printed.split()[0]) == (0, "device")
    assert log.read_bytes() == b"earlier" + npy_bytes(np.ones(1, np.float32)) + b"later"


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': (), 'fortran_order': False, 'shape': (1,)}",
        "{'descr': [1], 'fortran_order': False, 'shape': (1,)}",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (9,)}",  # The data is too short.
        f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**70},)}}",
        f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**58},)}}",
        "{[]: 1}",
    ],
)
def test_a_bad_header_gets_one_line_that_names_the_file(capsys, tmp_path, header):
    start = np.lib.format.magic(1, 0) + len(header).to_bytes(2, "little")
    (path := tmp_path / "x.npy").write_bytes(start + header.encode() + bytes(4))
    status, _, complaint = run(capsys, path)
    assert (status, complaint.count("\n")) == (1, 1)
    assert str(path) in complaint


def test_a_plan_for_a_named_gpu_takes_no_memory(capsys):
    status, printed, _ = run(capsys, "--shape", "99999999,50257", "--gpu", "H100")
    assert (status, printed.splitlines()[2].split()[1]) == (0, "cluster:")


@pytest.mark.exhaustive
@pytest.mark.parametrize("axis", ["-1", "0"])
def test_compare(capsys, axis):
    arguments = "--shape", "64,1000", "--axis", axis, "--compare", "--device", "cpu"
    status, printed, _ = run(capsys, *arguments)
    assert status == 0
    assert "differs" not in printed
    assert "raised" not in printed
    assert {"numba_softmax", "SciPy"} <= {line.partition(" ")[0] for line in printed.splitlines()}


@pytest.mark.exhaustive
def test_tune_in_the_simulator():
    command = [sys.executable, "-m", "numba_softmax", "--shape", "1,8", "--tune"]
    assert "(the default)" in subprocess.check_output(command, env=SIMULATOR, text=True)

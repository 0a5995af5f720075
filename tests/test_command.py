import subprocess
import sys

import numpy as np
import pytest

from numba_softmax._cli import command

from .reference import assert_right, logits
from .targets import SIMULATOR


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
        (["complex.npy"], "complex128"),
        (["complex.npy", "--shape", "2"], "not allowed with"),
        (["--shape", "4,-1"], "expected sizes such as"),
        (["--shape", "4", "--axis", "3"], "axis 3 is out of bounds"),
        (["--shape", "4", "-o", "nowhere/y.npy"], "nowhere/y.npy"),
        (["--kernel", "fast"], "invalid choice"),
        (["--kernel", "warp", "--device", "cpu"], "device cannot be"),
    ],
)
def test_bad_input_gets_one_line(capsys, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.npy").write_text("1,2,3\n4,5,6\n")
    (tmp_path / "empty.npy").touch()
    np.save("complex.npy", np.zeros(3, complex))
    status, _, complaint = run(capsys, *arguments)
    assert status != 0
    assert complaint.count("\n") == 1
    assert message in complaint


def test_a_wrong_result_fails_the_check(capsys, monkeypatch):
    monkeypatch.setattr(command, "softmax", lambda x, *_, **__: np.full_like(x, 0.25))
    status, _, complaint = run(capsys, "--shape", "4", "--device", "cpu")
    assert status == 1
    assert "outside the promised accuracy" in complaint

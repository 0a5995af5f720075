"""The examples of the README and the manual run and print what they show, and their links work.

A page's fenced blocks are treated by their kind:

- `pycon` is a session at Python's prompt, whose shown output is checked.
- `python` is run, and shares its variables with the page's other examples. If it starts with a
  comment such as `# model.py`, it is instead a file that the pages' commands can use.
- `console` is a shell command after `$`, and then its output.
"""

import doctest
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from numba_softmax._autodiff.records import RECORDS
from numba_softmax._operations.registry import OPERATIONS

from .reference import assert_right
from .tiers import case

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
QUOTED_KERNEL = "def warp_kernel("
NUMBER = r"-?\d+\.\d*(?:e[-+]\d+)?"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def blocks(page, kind):
    return re.findall(rf"^```(?:{kind})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def file_name(block):
    """Return the name of the file that a block holds, or None if it is an example to run."""
    match = re.match(r"# (\w+\.py)\n", block)
    return match and match[1]


def examples(page):
    return [
        block
        for block in blocks(page, "python|pycon")
        if not file_name(block) and not block.startswith(QUOTED_KERNEL)
    ]


class UpToRounding(doctest.OutputChecker):
    """Ignores where lines are broken, and the last digits, which differ between processors."""

    def check_output(self, want, got, optionflags):
        shown, printed = (re.split(f"({NUMBER})", "".join(each.split())) for each in (want, got))
        return shown[::2] == printed[::2] and all(
            math.isclose(float(a), float(b), rel_tol=1e-6)
            for a, b in zip(shown[1::2], printed[1::2], strict=True)
        )


def run_examples(page):
    """Run a page's examples in order, and return their variables."""
    variables = {"__name__": "example"}
    for example in examples(page):
        for optional in re.findall(r"^(?:>>> )?import (torch|dask|jax)", example, re.MULTILINE):
            pytest.importorskip(optional)
        if "precompile(" in example:
            pytest.importorskip("numba_cuda")
        if example.startswith(">>>"):
            session = doctest.DocTestParser().get_doctest(example, {}, page.name, str(page), 0)
            session.globs = variables
            runner = doctest.DocTestRunner(UpToRounding(), verbose=False)
            assert not runner.run(session, clear_globs=False).failed
        else:
            exec(example, variables)
    return variables


@pytest.mark.parametrize(
    "page",
    [
        case(page, quick=page.name != "compiling.md", id=name_of(page))
        for page in PAGES
        if examples(page) and page.name != "recipes.md"  # The recipes have a test file.
    ],
)
def test_examples_give_the_results_that_they_show(page, request):
    known = set(OPERATIONS)
    request.addfinalizer(lambda: [OPERATIONS.pop(name) for name in set(OPERATIONS) - known])
    request.addfinalizer(lambda: [RECORDS.pop(name) for name in set(RECORDS) - known])
    assert re.search(r"^ *(>>>|assert) ", "".join(examples(page)), re.MULTILINE)
    made = run_examples(page)
    if page.name == "numpy.md" and made["ns"].has_gpu():
        assert_right(made["probabilities"], "softmax", made["logits"])


def test_the_readme_quotes_the_warp_kernel_as_it_is():
    (quoted,) = (block for block in blocks(README, "python") if block.startswith(QUOTED_KERNEL))
    assert quoted.endswith("    return kernel\n")
    assert quoted in (ROOT / "numba_softmax/_cuda/kernels/warp.py").read_text()


# The packages that a page's commands need in order to print what the page shows.
NEEDED = {"compare.py": ["torch", "jax"], "test_types.py": ["numba_cuda"]}
# What differs from run to run, or between machines, in a command's output.
MEASURED = [
    r" in [\d.]+s( \([\d:]+\))?$",
    r"\d+ warnings",
    r"\d+ \w+ CPU threads",
    r"time in \w+",
    r"[\d.]+ (µs|ms|s|GB/s)\b( +[\d.]+$)?",  # A time, and the efficiency beside it.
    r"[\d,.]+ \([\d.]+\)",  # A time in pytest-benchmark's table.
    r"(?<=^error) +\S+",
    r"-{3,}",
]


def without_measurements(line):
    return " ".join(re.sub("|".join(MEASURED), " ", line).split())


def run_command(command, folder):
    """Run a page's shell command in `folder`, with this Python and this checkout."""
    programs = {"python": "", "pytest": "-m pytest", "numba-softmax": "-m numba_softmax"}
    command = re.sub(
        rf"(?<!\S)({'|'.join(programs)}) ",
        lambda match: f'"{sys.executable}" {programs[match[1]]} ',
        command,
        count=1,
    )
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    environment["PYTHONPATH"] = str(ROOT)
    process = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=name_of)
def test_commands_print_what_they_show(page, tmp_path):
    """The lines may come in any order, since tables are sorted by time. `...` is any text."""
    for block in (block for each in PAGES for block in blocks(each, "python")):
        if name := file_name(block):
            (tmp_path / name).write_text(block)
    for block in blocks(page, "console"):
        command, *shown = block.removeprefix("$ ").splitlines()
        for package in NEEDED.get(command.split()[-1], []):
            pytest.importorskip(package)
        printed = list(map(without_measurements, run_command(command, tmp_path).splitlines()))
        for line in map(without_measurements, shown):
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert any(re.fullmatch(pattern, each) for each in printed), (line, printed)


@each_page
def test_the_files_that_are_named_exist(page):
    for path in re.findall(r"`([\w/]+(?:/|\.py))`", page.read_text()):
        assert any(ROOT.glob(f"[nbt]*/**/{path}")) or (ROOT / path).exists(), path


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s:```.*?```)|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]

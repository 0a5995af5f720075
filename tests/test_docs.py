"""The examples of the README and the manual run, and their links and signatures are true."""

import doctest
import importlib
import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special

from numba_softmax._autodiff.records import RECORDS
from numba_softmax._operations.registry import OPERATIONS

from .reference import assert_right

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
EXAMPLES = {page: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES}
MODULES = {
    "ns": "numba_softmax",
    "nt": "numba_softmax.torch",
    "nd": "numba_softmax.dask",
}


def check_readme(made, printed):
    assert_right(made["probabilities"], "softmax", made["logits"], temperature=0.7)
    assert_right(made["loss"], "cross_entropy", made["logits"], np.arange(8))


def check_host(made, printed):
    x = [[1, 2], [3, 4]]
    special = scipy.special
    results = special.softmax(x), special.log_softmax([1, 2]), special.logsumexp([1, 2], b=[1, 0.5])
    numbers = [float(each) for each in re.findall(r"-?\d+\.\d*", printed)]
    expected = [
        *np.concatenate(results, axis=None),
        1,
        1,
        1,
        special.logsumexp(made["x"].compute()),
    ]
    np.testing.assert_allclose(numbers, expected, rtol=1e-6)


# The other pages' examples end in assertions, except the recipes, which have a test file.
CHECKS = {"README.md": check_readme, "host.md": check_host}


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if EXAMPLES[page] and page.name not in ("recipes.md", "your_project.md")
    ],
    ids=lambda page: page.name,
)
def test_examples_give_right_results(page, request, capsys):
    known = set(OPERATIONS)
    request.addfinalizer(lambda: [OPERATIONS.pop(name) for name in set(OPERATIONS) - known])
    request.addfinalizer(lambda: [RECORDS.pop(name) for name in set(RECORDS) - known])
    made = {"__name__": "example"}
    for example in EXAMPLES[page]:
        for optional in re.findall(r"^import (torch|dask|jax)", example, re.MULTILINE):
            pytest.importorskip(optional)
        exec(example, made)
    if page.name in CHECKS:
        CHECKS[page.name](made, capsys.readouterr().out)
    else:
        assert EXAMPLES[page][-1].splitlines()[-1].startswith("assert ")


@pytest.mark.exhaustive
@pytest.mark.parametrize("number", [0, 1, 2, 3])
def test_the_downstream_projects_commands(number, tmp_path):
    page = ROOT / "docs" / "your_project.md"
    for example in EXAMPLES[page]:
        (tmp_path / example.split()[1]).write_text(example)
    command = re.findall(r"```sh\n(.*)\n```", page.read_text())[number]
    if "test_types" in command:
        pytest.importorskip("numba_cuda")
    printed = ("2 passed", "1 passed", "test_softmax[(4096, 128)]", "timed nothing")[number]
    assert printed in run_pytest(command, tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize("number", [0, 1])
def test_the_readmes_test_commands(number, tmp_path):
    example = EXAMPLES[ROOT / "README.md"][-1]
    imports = "import numpy as np\nimport numba_softmax as ns\n"
    (tmp_path / "test_it.py").write_text(imports + example)
    command = re.findall(r"# (.*pytest.*)", example)[number]
    assert "1 passed" in run_pytest(command, tmp_path)


def run_pytest(command, folder):
    """Run a page's pytest command in `folder`, and return what it prints."""
    command = command.replace(
        "pytest", f"PYTHONPATH={shlex.quote(str(ROOT))} {shlex.quote(sys.executable)} -m pytest"
    )
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    process = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout
    return process.stdout


@each_page
def test_the_files_that_are_named_exist(page):
    for path in re.findall(r"`([\w/]+(?:/|\.py))`", page.read_text()):
        assert any(ROOT.glob(f"[nbt]*/**/{path}")) or (ROOT / path).exists(), path


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s:```.*?```)|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(("prefix", "name"), [("ns", "api"), ("nt", "torch"), ("nd", "host")])
def test_signatures(prefix, name):
    pytest.importorskip({"nt": "torch", "nd": "dask"}.get(prefix, "numpy"))
    module, text = importlib.import_module(MODULES[prefix]), (ROOT / f"docs/{name}.md").read_text()
    for group, arguments in re.findall(r"# (\w+): +(.*)", (ROOT / "docs/api.md").read_text()):
        text = text.replace(group, arguments)
    calls = re.findall(rf"^{prefix}\.(\w+)\(([^)]*)\)", text, re.MULTILINE)
    assert len(calls) >= 3
    for function, arguments in calls:
        documented = eval(f"(lambda {arguments}: 0)", {prefix: module})
        assert parameters(documented) == parameters(getattr(module, function))


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    positional = [each.name for each in listed if each.kind != each.KEYWORD_ONLY]
    return positional, {each.name: each.default for each in listed}


PUBLIC = {
    "": {"ns": "numba_softmax"},
    ".torch": {"torch": "torch", "nt": "numba_softmax.torch"},
    ".jax": {"jax": "jax", "nj": "numba_softmax.jax"},
    ".dask": {"da": "dask.array", "nd": "numba_softmax.dask"},
    ".special": {"special": "numba_softmax.special"},
    ".bench": {"bench": "numba_softmax.bench"},
    ".testing": {},
    ".ladder": {"": "numba_cuda"},
    ".device": {"": "numba_cuda"},
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("suffix", PUBLIC)
def test_each_public_function_has_an_example_that_runs(suffix):
    names = {"np": "numpy", "ns": "numba_softmax"} | PUBLIC[suffix]
    variables = {name: pytest.importorskip(module) for name, module in names.items()}
    module = importlib.import_module(f"numba_softmax{suffix}")
    functions = [each for name in module.__all__ if callable(each := getattr(module, name))]
    assert [each for each in functions if not re.search(">>> |::\n", each.__doc__)] == []
    runner = doctest.DocTestRunner()
    for each in (*functions, type(variables["ns"].explain([0.0]))):
        for example in doctest.DocTestFinder().find(each, module=False, globs=variables):
            runner.run(example)
    assert not runner.failures

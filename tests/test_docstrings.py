"""Every public name is in the reference, with its arguments described and an example that runs."""

import ast
import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import numba_softmax as ns
from numba_softmax._cli.command import main

from .tiers import case

PACKAGE = Path(ns.__file__).parent
REFERENCE = Path(__file__).parent.parent / "docs" / "reference"
# Each public module's source, by the name of its page in the reference.
SOURCES = {"main": PACKAGE / "__init__.py"} | {
    path.stem: path if path.is_file() else path / "__init__.py"
    for path in sorted(PACKAGE.glob("[a-z]*"))
    if path.suffix == ".py" or path.is_dir()
}
NEEDS = {"torch": "torch", "jax": "jax", "dask": "dask.array"}
NEEDS |= dict.fromkeys(("device", "ladder"), "numba_cuda")


def imported(page):
    pytest.importorskip(NEEDS.get(page, "numpy"))
    return ns if page == "main" else importlib.import_module(f"numba_softmax.{page}")


def callables_of(module):
    return [each for name in module.__all__ if callable(each := getattr(module, name))]


@pytest.mark.parametrize("page", SOURCES)
def test_the_reference_lists_exactly_the_public_names(page):
    public = re.search(r"^__all__ = (\[.*?\])", SOURCES[page].read_text(), re.DOTALL | re.MULTILINE)
    text = (REFERENCE / f"{page}.md").read_text()
    listed = re.findall(r"^(?:   |\.\. data:: )([A-Za-z]\w*)$", text, re.MULTILINE)
    assert sorted(listed) == sorted(ast.literal_eval(public[1]))
    assert f"]({page}.md)" in (REFERENCE / "index.md").read_text()


def test_the_packages_docstring_names_all_that_is_public():
    assert {*ns.__all__, *SOURCES} - {"main"} <= set(re.findall(r"\w+", ns.__doc__))


def test_the_constants_are_as_their_page_shows():
    shown = re.findall(r">>> ns\.(\w+)\n +(.*)", (REFERENCE / "main.md").read_text())
    assert dict(shown) == {"KERNELS": repr(ns.KERNELS), "GPUS": repr(ns.GPUS)}


def test_the_reference_lists_exactly_the_commands_flags(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    flag = r"(?<![\w-])--?[a-z]+"
    first_cells = re.findall(r"^\|([^|]*)", (REFERENCE / "flags.md").read_text(), re.MULTILINE)
    listed = re.findall(flag, "".join(first_cells))
    assert set(listed) == set(re.findall(flag, capsys.readouterr().out))


@pytest.mark.parametrize("page", [case(page, quick=page not in NEEDS) for page in SOURCES])
def test_each_docstring_describes_exactly_its_parameters(page):
    for function in callables_of(imported(page)):
        sections = re.split(r"^(.+)\n-{3,}\n", inspect.getdoc(function), flags=re.MULTILINE)
        described = [
            name.strip("* ")
            for title, text in zip(sections[1::2], sections[2::2], strict=True)
            if title in ("Parameters", "Other Parameters", "Attributes")
            for line in re.findall(r"^\S.*", text, re.MULTILINE)
            for name in line.partition(" : ")[0].split(",")
        ]
        parameters = inspect.signature(function).parameters.keys() - {"_"}
        assert sorted(described) == sorted(parameters), function


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", SOURCES)
def test_each_docstring_has_an_example_that_runs(page):
    """An example may use `np`, `ns`, and what the example of its module's docstring imports."""
    module = imported(page)
    functions = callables_of(module)
    assert [each for each in functions if not re.search(">>> |::\n", each.__doc__)] == []
    runner = doctest.DocTestRunner(verbose=False)
    variables = {"np": importlib.import_module("numpy"), "ns": ns}
    of_module = doctest.DocTestParser().get_doctest(module.__doc__, variables, page, None, 0)
    runner.run(of_module, clear_globs=False)
    variables = {name: each for name, each in of_module.globs.items() if inspect.ismodule(each)}
    for each in (*functions, *([type(ns.explain([0.0]))] if module is ns else [])):
        for example in doctest.DocTestFinder().find(each, module=False, globs=variables):
            runner.run(example)
    assert not runner.failures

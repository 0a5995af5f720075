"""The examples of the README and the manual run, and their links and signatures are true."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from numba_softmax._operations import OPERATIONS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
EXAMPLES = {page: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES}
MODULES = {"ns": "numba_softmax", "nt": "numba_softmax.torch", "nd": "numba_softmax.dask"}


@pytest.mark.parametrize("page", [*filter(EXAMPLES.get, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, request):
    known, variables = set(OPERATIONS), {}
    request.addfinalizer(lambda: [OPERATIONS.pop(name) for name in set(OPERATIONS) - known])
    for example in EXAMPLES[page]:
        for optional in re.findall(r"^import (torch|dask)", example, re.MULTILINE):
            pytest.importorskip(optional)
        exec(example, variables)
    assert any(hasattr(value, "shape") or callable(value) for value in variables.values())


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", page.read_text())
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
        documented = eval(f"(lambda {arguments}: 0)")
        assert parameters(documented) == parameters(getattr(module, function))


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    positional = [each.name for each in listed if each.kind != each.KEYWORD_ONLY]
    return positional, {each.name: each.default for each in listed}

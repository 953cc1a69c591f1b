"""The manual's code runs, and every public name has a docstring."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

import canter as ct

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)  # a sketch has a title, so it does not match
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text("utf-8"))
]
NESTED = """nn.initializers numpy.fft numpy.linalg scipy.linalg scipy.optimize scipy.signal scipy.sparse.linalg
    scipy.special scipy.stats"""
MODULES = ["canter", *(f"canter.{name}" for name in (*ct._MODULES, *NESTED.split()))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        above = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback shows the page's own lines
        exec(compile(above + block[1], page, "exec"), namespace)


def public_names(module):
    """A package offers all that it gathers. A single file offers what it defines, and not what it imports."""
    for name in getattr(module, "__all__", None) or dir(module):
        item = getattr(module, name)
        home = getattr(item, "__module__", None) or ""
        gathers = hasattr(module, "__all__") or hasattr(module, "__path__")
        if name[0] != "_" and callable(item) and home.startswith("canter" if gathers else module.__name__):
            yield name, item
            for member, value in vars(item).items() if inspect.isclass(item) else ():
                if member[0] != "_" and inspect.isroutine(value) | isinstance(value, property):
                    yield f"{name}.{member}", getattr(item, member)


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_docstring(name):
    module = importlib.import_module(name)
    assert module.__doc__
    assert [name for name, item in public_names(module) if not inspect.getdoc(item)] == []

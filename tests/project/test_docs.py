"""Every example in the manual and in the docstrings runs, and every link leads somewhere."""

import doctest
import importlib
import inspect
import pkgutil
import re

import numpy as np
import pytest
from doc_pages import PAGES, ROOT, assert_passes, blocks_of, pages_that_need, run_page

import pyconvops as co

SUBMODULES = [module.name for module in pkgutil.walk_packages(co.__path__, "pyconvops.")]
NEED_CUPY = ("pyconvops._cuda", "pyconvops._arrays.gpu")
MODULES = ["pyconvops", *(name for name in SUBMODULES if name not in NEED_CUPY)]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.parametrize("page", pages_that_need("torch"), ids=lambda page: page.name)
def test_a_page_runs_with_pytorch(page, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    run_page(page, "torch")


@each_page
def test_some_test_runs_each_block(page):
    """The two above do, or tests/cuda/test_cupy_docs.py. None has both PyTorch and CuPy."""
    blocks = blocks_of(page)
    assert [block.line for block in blocks if len(block.needs) > 1] == []
    fences = re.findall(r"^.*(?:```|~~~) *py.*", page.read_text(), re.MULTILINE | re.IGNORECASE)
    assert fences == ["```python"] * len(blocks), "only a plain, unindented `python` block is run"


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if name.startswith("pyconvops.torch"):
        pytest.importorskip("torch")
    module = importlib.import_module(name)
    inspect.getmembers(module)  # doctest sees only the names that have been loaded
    for test in doctest.DocTestFinder().find(module, extraglobs={"np": np, "co": co}):
        assert_passes(test)


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []
